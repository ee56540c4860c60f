"""Search within the nearest of several subspaces."""

import functools

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.numerics import as_float, map_tiles
from bvwc_jax.search.exact import CPU_TILE, nearest_words
from bvwc_jax.search.neighbors import Neighbors, differentiable


@functools.partial(jax.jit, static_argnames="k")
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
    """
    chex.assert_is_divisible(len(words), len(centers))
    traced = as_float(descriptors), as_float(words)
    descriptors, words = lax.stop_gradient(traced)
    length, subspaces, tile = len(descriptors), len(centers), CPU_TILE
    books = words.reshape(subspaces, -1, words.shape[1])
    owner = nearest_words(descriptors, centers, 1, count=count).indices[:, 0]
    real = jnp.arange(length) < (length if count is None else count)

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
        subspace = owner[rows[0]]
        local = nearest_words(descriptors[rows], books[subspace], k)
        return local._replace(indices=local.indices + subspace * books.shape[1])

    by_slot = map_tiles(search, source, tile, ends[-1] * tile)
    neighbors = jax.tree.map(lambda x: x.at[slot].get(mode="clip"), by_slot)
    return differentiable(neighbors, *traced)
