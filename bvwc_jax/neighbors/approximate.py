"""Approximate search: only the words that a descriptor's region tends to choose."""

import functools
from typing import NamedTuple

import jax
from jax import Array

from bvwc_jax.neighbors.hierarchical import nearest_in_cell
from bvwc_jax.neighbors.result import Neighbors


class Shortlists(NamedTuple):
    """[cells, d] centers, and [cells, size] indices of words, the likeliest first."""

    centers: Array
    members: Array


@functools.partial(jax.jit, static_argnames="k")
def nearest_words_approximate(
    descriptors: Array,
    words: Array,
    shortlists: Shortlists,
    k: int,
    *,
    count: Array | None = None,
) -> Neighbors:
    """Searches the shortlist of each descriptor's nearest cell, exactly.

    Args:
      descriptors: [n, d].
      words: [m, d].
      shortlists: From `fit_shortlists`.
      k: Number of neighbours, at most the shortlists' size. Static.
      count: If given, only the first `count` rows of the result are meaningful.

    Returns:
      As `nearest_words`.
    """
    return nearest_in_cell(descriptors, *shortlists, words, k, count)
