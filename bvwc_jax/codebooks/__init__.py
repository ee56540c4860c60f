"""Ways to learn visual words."""
