"""Where pickles of format version 1 look for a search's result."""

from bvwc_jax.search.neighbors import Neighbors as Neighbors
