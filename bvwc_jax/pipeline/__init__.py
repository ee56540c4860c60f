"""Training and encoding on the host."""
