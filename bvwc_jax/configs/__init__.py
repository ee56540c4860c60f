"""The presets, and the building and checking of configs."""
