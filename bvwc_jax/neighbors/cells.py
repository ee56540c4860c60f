"""Faster searches that look only at the words of a descriptor's nearest cell."""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from bvwc_jax.core.arguments import checked
from bvwc_jax.core.numerics import as_float, map_tiles
from bvwc_jax.neighbors.exact import CPU_TILE, exhaustive, nearest_words, search_lists
from bvwc_jax.neighbors.result import Neighbors

_LEAST_TILE = 16


class Shortlists(NamedTuple):
    """[cells, d] centers, and [cells, size] indices of words, the likeliest first."""

    centers: Array
    members: Array


@checked
@jax.jit(static_argnames="k")
def nearest_words_hierarchical(
    descriptors: Array,
    centers: Array,
    words: Array,
    k: int,
    *,
    count: Array | None = None,
) -> Neighbors:
    """LLC's section 3: picks the nearest of L subspaces, then searches only it.

    Args:
      descriptors: [n, d].
      centers: [L, d], one per subspace.
      words: [L × M, d]; subspace l owns rows l M to (l + 1) M.
      k: Number of neighbours, at most M. Static.
      count: If given, only the first `count` rows of the result are meaningful.

    Returns:
      As `nearest_words`, with indices into all the words.

    Examples:
      >>> centers = np.array([[0.0], [10.0]])
      >>> words = np.array([[0.0], [1.0], [9.0], [10.0]])
      >>> bv.nearest_words_hierarchical(np.array([[8.0]]), centers, words, k=1).indices
      Array([[2]], dtype=int32)
    """
    chex.assert_is_divisible(len(words), len(centers))
    members = jnp.arange(len(words)).reshape(len(centers), -1)
    return _nearest_in_cell(descriptors, centers, members, words, k, count)


@checked
@jax.jit(static_argnames="k")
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

    Examples:
      >>> descriptors = jax.random.normal(jax.random.key(0), (100, 4))
      >>> words = descriptors[:16]
      >>> lists = bv.fit_shortlists(jax.random.key(1), descriptors, words, size=6)
      >>> bv.nearest_words_approximate(descriptors, words, lists, k=2).indices.shape
      (100, 2)
    """
    return _nearest_in_cell(descriptors, *shortlists, words, k, count)


def _nearest_in_cell(
    descriptors: Array,
    centers: Array,
    members: Array,
    words: Array,
    k: int,
    count: Array | None,
) -> Neighbors:
    """Searches the [L, M] `members` of each descriptor's nearest of [L, d] centers."""
    chex.assert_shape(members, (len(centers), None))
    chex.assert_type(members, int)
    chex.assert_shape(words, (None, centers.shape[1]))
    chex.assert_scalar_in(k, 1, members.shape[1])
    descriptors, words = as_float(descriptors), as_float(words)
    owners = nearest_words(descriptors, centers, 1, count=count).indices[:, 0]
    reference = functools.partial(_by_sorting, k=k)
    return search_lists(reference, descriptors, words, members, owners, k, count)


def _by_sorting(
    descriptors: Array, words: Array, members: Array, owner: Array, count: Array, k: int
) -> Neighbors:
    length, subspaces = len(descriptors), len(members)
    tile = min(CPU_TILE, max(_LEAST_TILE, length // subspaces))
    real = jnp.arange(length) < count

    # Lay the descriptors out so that each tile holds a single subspace.
    member = (owner[:, None] == jnp.arange(subspaces)) & real[:, None]
    tiles = (member.sum(0) + tile - 1) // tile
    ends = jnp.cumsum(tiles)
    rank = jnp.take_along_axis(jnp.cumsum(member, 0), owner[:, None], 1)[:, 0] - 1
    capacity = (length // tile + subspaces) * tile
    slot = jnp.where(real, (ends - tiles)[owner] * tile + rank, capacity)
    source = jnp.zeros(capacity, jnp.int32)
    source = source.at[slot].set(jnp.arange(length, dtype=jnp.int32), mode="drop")

    def search(rows: Array) -> Neighbors:
        shortlist = members[owner[rows[0]]]
        local = exhaustive(descriptors[rows], words[shortlist], k)
        return local._replace(indices=shortlist[local.indices])

    by_slot = map_tiles(search, source, tile, ends[-1] * tile)
    return jax.tree.map(lambda x: x.at[slot].get(mode="clip"), by_slot)
