"""Nearest words: exact, within subspaces, or approximate."""

from bvwc_jax.neighbors.result import Neighbors  # Pickles of format 1 name it here.
