"""Presets, overrides and their validation."""
