"""Searches for each descriptor's nearest words: exact, hierarchical or approximate."""

from bvwc_jax.neighbors.result import Neighbors  # Pickles of format 1 name it here.
