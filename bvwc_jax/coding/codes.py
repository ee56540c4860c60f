"""The sparse code that every coder returns."""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

from bvwc_jax.core.numerics import einsum, same_space
from bvwc_jax.neighbors.exact import nearest_words


class Codes(NamedTuple):
    """The sparse codes of n descriptors. A word that is not named has the weight 0.

    Attributes:
      indices: [n, k] the words that each descriptor uses.
      weights: [n, k] their weights.

    Examples:
      >>> bv.Codes(jnp.array([[2, 0]]), jnp.array([[0.75, 0.25]])).dense(3)
      Array([[0.25, 0.  , 0.75]], dtype=float32)
    """

    indices: Array
    weights: Array

    def dense(self, num_words: int) -> Array:
        """Expands to [n, num_words], for inspection."""
        rows = jnp.arange(len(self.indices))[:, None]
        zeros = jnp.zeros((len(rows), num_words), self.weights.dtype)
        return zeros.at[rows, self.indices].add(self.weights)

    def reconstruct(self, words: Array) -> Array:
        """The [n, d] weighted sums of words."""
        return einsum("nk,nkd->nd", self.weights, jnp.asarray(words)[self.indices])


def local_words(
    descriptors: Array, words: Array, neighbors: int, indices: Array | None
) -> Array:
    """The [n, k] indices of each descriptor's nearest words.

    `indices` is the result of an earlier search for at least k neighbours.
    """
    descriptors, words = same_space(descriptors, words)
    if indices is None:
        indices = nearest_words(descriptors, words, neighbors).indices
    chex.assert_type(indices, int)
    indices = indices[:, :neighbors]
    chex.assert_shape(indices, (len(descriptors), neighbors))
    return indices


def check_codes(codes: Codes) -> None:
    """Asserts [n, k] whole-number indices, and weights of the same shape."""
    chex.assert_rank(codes.indices, 2)
    chex.assert_equal_shape(codes)
    chex.assert_type(codes.indices, int)
