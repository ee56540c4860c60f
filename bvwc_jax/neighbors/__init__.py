"""Nearest words: exact, within subspaces, or approximate."""
