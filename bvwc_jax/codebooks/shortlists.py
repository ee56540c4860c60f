"""Learns the shortlists of the approximate search."""

import math

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.codebooks.kmeans import kmeans
from bvwc_jax.core.arguments import checked
from bvwc_jax.core.numerics import TINY, as_float, matmul, same_space, squared_norm
from bvwc_jax.neighbors.cells import Shortlists
from bvwc_jax.neighbors.exact import nearest_words

# A cell has too few descriptors to name every word that its region needs. So they
# also vote, more weakly, for runners-up, and cast a weak vote in neighbouring cells.
_VOTES = 16
_CELL_SHARES = (1.0, 0.25, 0.1)
_POINTS_PER_CELL = 128


@checked
@jax.jit(static_argnames="size")
def fit_shortlists(
    key: Array, descriptors: Array, words: Array, size: int
) -> Shortlists:
    """Clusters descriptors into 2√m cells, and lists the words that each chooses most.

    Args:
      key: Random key for the clustering.
      descriptors: [n, d] like those that will be searched for.
      words: [m, d].
      size: Words on a list, at most m. More give better recall, more slowly. Static.

    Returns:
      The cells' `centers`, and their `members`, for `nearest_words_approximate`.

    Examples:
      >>> descriptors = jax.random.normal(jax.random.key(0), (100, 4))
      >>> words = descriptors[:16]
      >>> lists = bv.fit_shortlists(jax.random.key(1), descriptors, words, size=6)
      >>> lists.centers.shape, lists.members.shape
      ((8, 4), (8, 6))
    """
    descriptors, words = same_space(descriptors, words)
    chex.assert_scalar_in(size, 1, len(words))
    cells = min(2 * math.isqrt(len(words)), len(descriptors))
    every = max(1, len(descriptors) // (_POINTS_PER_CELL * cells))
    centers = kmeans(key, descriptors[::every], cells, iterations=10).words

    chosen = nearest_words(descriptors, words, min(_VOTES, len(words))).indices
    near = nearest_words(descriptors, centers, min(len(_CELL_SHARES), cells)).indices
    shares = as_float(_CELL_SHARES[: near.shape[1]])[:, None]
    weights = shares / (1 + (as_float(jnp.arange(chosen.shape[1])) / 5) ** 3)
    # These starting values are smaller than any vote. They rank the words that get no
    # vote by their distance.
    apart = squared_norm(words) - 2 * matmul(centers, words.T)
    votes = -1e-3 * apart / (jnp.ptp(apart, axis=1, keepdims=True) + TINY)
    votes = votes.at[near[:, :, None], chosen[:, None]].add(weights)
    return Shortlists(centers, lax.top_k(votes, size)[1])
