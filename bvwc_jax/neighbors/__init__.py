"""Nearest words: exact, within subspaces, or approximate."""

from bvwc_jax.neighbors.result import Neighbors

__all__ = ["Neighbors"]
