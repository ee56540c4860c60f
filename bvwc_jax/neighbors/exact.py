"""Exact k-nearest-word search."""

import functools
import math
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax import native
from bvwc_jax.core import numerics
from bvwc_jax.core.arguments import checked
from bvwc_jax.core.meshes import varying
from bvwc_jax.core.numerics import TINY, einsum, map_tiles, pad_rows, squared_norm
from bvwc_jax.core.platforms import by_platform, largest
from bvwc_jax.neighbors.result import Neighbors, differentiable

CPU_TILE = 128
ACCELERATOR_TILE = 4096
_WORD_BLOCK = 2048
_FAR = -1e30
# With more dimensions, rounding to bytes rules out too few words to beat the product.
_WIDEST_FILTERED = 320


@checked
@jax.jit(static_argnames="k")
def nearest_words(
    descriptors: Array, words: Array, k: int, *, count: Array | None = None
) -> Neighbors:
    """Finds the k nearest words of each descriptor, one tile at a time.

    The search is exact. Two words can swap only if their squared distances
    agree to about 2e-5 (relative, for k = 5) plus float32 rounding.

    Args:
      descriptors: [n, d].
      words: [m, d].
      k: Number of neighbours, at most m. Static.
      count: If given, only the first `count` rows of the result are meaningful.

    Returns:
      [n, k] `indices` and squared `distances`, nearest first. The distances can be
      differentiated.

    Examples:
      >>> words = np.array([[0.0], [1.0], [9.0]])
      >>> bv.nearest_words(np.array([[8.0]]), words, k=2).indices.tolist()
      [[2, 1]]
    """
    descriptors, words = numerics.same_space(descriptors, words)
    chex.assert_scalar_in(k, 1, len(words))

    def reference(descriptors: Array, words: Array, *rest: Array) -> Neighbors:
        return exhaustive(descriptors, words, k, rest[-1] if counted else None)

    counted = count is not None
    lists = jnp.arange(len(words))[None], jnp.zeros(len(descriptors), jnp.int32)
    return search_lists(reference, descriptors, words, *lists, k, count)


def search_lists(
    reference: Callable[..., Neighbors],
    descriptors: Array,
    words: Array,
    members: Array,
    owners: Array,
    k: int,
    count: Array | None,
) -> Neighbors:
    """Searches each descriptor i among the words that `members[owners[i]]` lists."""
    length = len(descriptors)
    arrays = *lax.stop_gradient((descriptors, words)), members, owners
    inputs = [*arrays, length if count is None else count]
    shapes = Neighbors(native.integers(length, k), native.floats(length, k))
    suits = words.shape[1] <= _WIDEST_FILTERED
    neighbors = native.call("nearest_words", reference, inputs, shapes, suits=suits)
    return differentiable(neighbors, descriptors, words)


def exhaustive(
    descriptors: Array, words: Array, k: int, count: Array | None = None
) -> Neighbors:
    """The search in pure JAX, without a derivative."""
    cpu = functools.partial(_search_by_blocks, k=k, count=count)
    accelerator = functools.partial(_search_on_accelerator, k=k)
    return by_platform(descriptors, words, cpu=cpu, accelerator=accelerator)


def _scorer(
    words: Array, length: int
) -> tuple[Array, Callable[[Array], tuple[Array, Array]]]:
    """Extends both sides so that one product gives -½ distance² - margin.

    Rounding is then relative to the distance. The margin keeps scores away from
    zero, where a packed index would make them denormal.
    """
    centre, spread = numerics.centre_of(words)
    words = words - centre
    norms = squared_norm(words)
    halves, ones = pad_rows(-0.5 * norms, length, _FAR), jnp.ones(length, words.dtype)
    extended = jnp.column_stack([pad_rows(words, length), halves, ones])

    def extend(descriptors: Array) -> tuple[Array, Array]:
        descriptors = descriptors - centre
        norms = squared_norm(descriptors)
        margin = 1e-4 * (norms + spread) + TINY
        columns = [descriptors, jnp.ones_like(norms), -0.5 * norms - margin]
        return jnp.column_stack(columns), margin[:, None]

    return extended, extend


def _groups(num_words: int, k: int) -> tuple[int, int]:
    """Returns the number and size of the groups that make a two-pass search fastest."""
    groups = min(num_words, 1 << math.ceil(math.log2(num_words * k) / 2))
    return groups, -(-num_words // groups)


def _search_on_accelerator(descriptors: Array, words: Array, k: int) -> Neighbors:
    """As `_search_by_groups`. Only the groups' maxima need a pass over all scores."""
    groups, members = _groups(len(words), k) if k > 1 else (len(words), 1)
    extended, extend = _scorer(words, groups * members)

    def search(tile: Array) -> Neighbors:
        queries, margin = extend(tile)
        scores = einsum("nd,md->nm", queries, extended).reshape(-1, groups, members)
        best, indices = largest(scores.max(2) if members > 1 else scores[..., 0], k)
        if members > 1:
            picked = jnp.take_along_axis(scores, indices[..., None], 1, mode="clip")
            best, slots = largest(picked.reshape(len(tile), k * members), k)
            group = jnp.take_along_axis(indices, slots // members, 1, mode="clip")
            indices = jnp.minimum(group * members + slots % members, len(words) - 1)
        return Neighbors(indices, jnp.maximum(-2 * (best + margin), 0))

    return map_tiles(search, descriptors, ACCELERATOR_TILE)


def largest_by_packing(scores: Array, k: int) -> tuple[Array, Array]:
    """The k largest of each column, and their rows: both [k, columns].

    On CPU `top_k` and `argmax` are serial, but `max` is vectorised. With the row
    written into its low bits, a score is unique and `max` returns both at once.
    """
    low_bits = (1 << (len(scores) - 1).bit_length()) - 1
    rows = lax.broadcasted_iota(jnp.int32, scores.shape, 0)
    bits = lax.bitcast_convert_type(scores, jnp.int32)
    packed = lax.bitcast_convert_type(bits & ~low_bits | rows, jnp.float32)

    def next_largest(last: Array, _: None = None) -> tuple[Array, Array]:
        found = jnp.where(packed < last, packed, -jnp.inf).max(0)
        return found, found

    ranked = [packed.max(0)]
    if k <= 8:
        for _ in range(k - 1):
            ranked.append(next_largest(ranked[-1])[0])
    else:
        ranked.append(lax.scan(next_largest, ranked[0], length=k - 1)[1])
    best = jnp.vstack(ranked)
    return best, lax.bitcast_convert_type(best, jnp.int32) & low_bits


def _search_by_groups(
    descriptors: Array, words: Array, k: int, count: Array | None
) -> Neighbors:
    """The k best words always lie in the k groups with the best maxima."""
    groups, members = _groups(len(words), k)
    extended, extend = _scorer(words, groups * members)

    def search(tile: Array) -> Neighbors:
        queries, margin = extend(tile)
        scores = einsum("md,dn->mn", extended, queries.T)
        maxima = scores.reshape(groups, members, -1).max(1)
        _, best_groups = largest_by_packing(maxima, k)
        rows = best_groups[:, None] * members + jnp.arange(members)[:, None]
        flat = rows * len(tile) + jnp.arange(len(tile))
        picked = scores.ravel().at[flat].get(mode="clip", wrap_negative_indices=False)
        best, slots = largest_by_packing(picked.reshape(k * members, -1), k)
        size = jnp.int32(members)
        group = jnp.take_along_axis(best_groups, lax.div(slots, size), 0, mode="clip")
        indices = jnp.minimum(group * members + lax.rem(slots, size), len(words) - 1)
        return Neighbors(indices.T, jnp.maximum(-2 * (best.T + margin), 0))

    return map_tiles(search, descriptors, CPU_TILE, count)


def _search_by_blocks(
    descriptors: Array, words: Array, k: int, count: Array | None
) -> Neighbors:
    """Searches a large codebook in blocks whose scores fit in the cache."""
    if len(words) <= max(2 * _WORD_BLOCK, 4 * k):
        return _search_by_groups(descriptors, words, k, count)
    block = max(_WORD_BLOCK, k)

    def merge(best: Neighbors, start: Array, part: Array) -> Neighbors:
        local = _search_by_groups(descriptors, part, min(k, len(part)), count)
        indices = jnp.hstack([best.indices, local.indices + start])
        scores, slots = lax.top_k(-jnp.hstack([best.distances, local.distances]), k)
        return Neighbors(jnp.take_along_axis(indices, slots, 1), -scores)

    whole = len(words) // block * block
    shape = (len(descriptors), k)
    far = Neighbors(jnp.zeros(shape, jnp.int32), jnp.full(shape, jnp.inf, jnp.float32))
    far = varying(far, descriptors)
    starts = jnp.arange(0, whole, block, dtype=jnp.int32)
    blocks = starts, words[:whole].reshape(-1, block, words.shape[1])
    best, _ = lax.scan(lambda best, inputs: (merge(best, *inputs), None), far, blocks)
    return merge(best, jnp.int32(whole), words[whole:]) if whole < len(words) else best
