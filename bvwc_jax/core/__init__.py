"""Array helpers, small solvers, settings, the registry of stages, and errors."""
