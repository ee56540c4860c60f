"""Nearest words: exact, or within subspaces."""
