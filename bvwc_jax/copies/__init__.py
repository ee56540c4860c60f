"""Decides which images are the same picture, and groups them."""
