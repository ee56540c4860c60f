"""Array helpers that every stage shares: exact products, safe roots, and tiling."""

import functools
import math
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bvwc_jax.core.meshes import varying
from bvwc_jax.core.types import AnyArray, PyTree

Scalar = float | Array

TINY = 1e-30
_ALIGNMENT = 64
_ROW_TILE = 256

# GPUs and TPUs round products to 10 or 7 bits by default, more than LLC's ridge.
matmul = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)
einsum = functools.partial(jnp.einsum, precision=lax.Precision.HIGHEST)


def as_float(array: PyTree) -> Array:
    """Converts real numbers of any type to float32, the one working precision."""
    if isinstance(array, np.ndarray | Array) and array.dtype.kind not in "biuOV":
        chex.assert_type(array, float)
    return jnp.asarray(array, jnp.float32)


def same_space(descriptors: AnyArray, words: AnyArray) -> tuple[Array, Array]:
    """[n, d] descriptors and [m, d] words, checked and as float32."""
    chex.assert_rank(words, 2)
    chex.assert_shape(descriptors, (None, words.shape[1]))
    return as_float(descriptors), as_float(words)


def same_arrays(first: PyTree, second: PyTree) -> bool:
    """Whether two pytrees of concrete arrays are equal."""
    (ours, structure), (theirs, other) = map(jax.tree.flatten, (first, second))
    return structure == other and all(  # type: ignore[operator]
        x is y or np.array_equal(x, y) for x, y in zip(ours, theirs, strict=True)
    )


def aligned_zeros(*shape: int) -> np.ndarray:
    """float32 zeros that JAX can use on a CPU without copying them."""
    raw = np.zeros(4 * math.prod(shape) + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start - _ALIGNMENT].view(np.float32).reshape(shape)


@jax.custom_jvp
def safe_sqrt(array: Array) -> Array:
    """The square root, with gradient 0 in place of ∞ at 0, as in a flat patch."""
    return jnp.sqrt(array)


@safe_sqrt.defjvp
def _sqrt_jvp(primals: PyTree, tangents: PyTree) -> tuple[Array, Array]:
    root = safe_sqrt(*primals)
    return root, tangents[0] * safe_divide(0.5, root)


def safe_divide(above: Scalar, below: Array) -> Array:
    """A ratio that is 0, with no gradient, where `below` is too small to be squared."""
    usable = jnp.abs(below) > 1e-18
    return jnp.where(usable, above / jnp.where(usable, below, 1), 0)


def squared_norm(array: Array, axis: int = -1, keepdims: bool = False) -> Array:
    """Sums squares along an axis."""
    return jnp.sum(array * array, axis=axis, keepdims=keepdims)


def centre_of(words: Array) -> tuple[Array, Array]:
    """The mean of the rows that lie closest together, and their variance about it.

    Distances that are computed relative to this point have the least rounding error.
    Unlike the plain mean, it is not moved by an outlier.
    """
    near = jnp.ones(len(words), words.dtype)
    for _ in range(3):
        centre = matmul(near, words) / near.sum()
        squares = squared_norm(words - centre)
        spread = matmul(near, squares) / near.sum()
        near = as_float(squares <= 1.01 * spread + TINY)
    return centre, spread


def into_unit_ball(rows: Array) -> Array:
    """Scales the rows that are longer than 1 down to length 1."""
    return rows * lax.rsqrt(jnp.maximum(squared_norm(rows, keepdims=True), 1.0))


def pad_rows(array: Array, length: int, value: float = 0) -> Array:
    """Pads the first axis to `length`."""
    widths = [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, widths, constant_values=value)


def _tiles(rows: PyTree, tile: int) -> tuple[PyTree, int, int]:
    """[n, ...] arrays as [tiles, tile, ...], padded with zeros, and those two sizes."""
    length = len(jax.tree.leaves(rows)[0])
    tile = max(1, min(tile, length))
    num_tiles = -(-length // tile)
    padded = jax.tree.map(lambda x: pad_rows(x, num_tiles * tile), rows)
    tiles = jax.tree.map(lambda x: x.reshape(num_tiles, tile, *x.shape[1:]), padded)
    return tiles, num_tiles, tile


def _at(tiles: PyTree, index: Array | int) -> PyTree:
    return jax.tree.map(lambda x: x[index], tiles)


def sum_tiles(
    add: Callable[[PyTree, PyTree], PyTree],
    total: PyTree,
    rows: PyTree,
    tile: int,
    count: Array | None = None,
) -> PyTree:
    """Like `map_tiles`, but accumulates: `total = add(total, tile)` for each tile.

    The last tile is padded with rows of zeros, which must add nothing.
    """
    tiles, num_tiles, tile = _tiles(rows, tile)
    total = varying(total, rows)
    used = num_tiles if count is None else jnp.minimum(-(-count // tile), num_tiles)
    return lax.fori_loop(0, used, lambda i, total: add(total, _at(tiles, i)), total)


def map_tiles(
    function: Callable[[PyTree], PyTree],
    rows: PyTree,
    tile: int,
    count: Array | None = None,
) -> PyTree:
    """Applies a row-wise function one tile at a time, which bounds its memory.

    Args:
      function: Maps a pytree of [tile, ...] arrays to another.
      rows: Pytree of [n, ...] arrays.
      tile: Rows per call.
      count: If given, tiles after the first `count` rows are skipped and give 0.
    """
    length = len(jax.tree.leaves(rows)[0])
    tiles, num_tiles, tile = _tiles(rows, tile)
    if count is None:
        results = lax.map(function, tiles)
    else:
        function = jax.jit(function)  # Traced once, for the shapes and for the loop.

        def fill(i: Array, results: PyTree) -> PyTree:
            put = functools.partial(lax.dynamic_update_index_in_dim, index=i, axis=0)
            return jax.tree.map(put, results, function(_at(tiles, i)))

        one = jax.eval_shape(function, _at(tiles, 0))
        zeros = jax.tree.map(lambda x: jnp.zeros((num_tiles, *x.shape), x.dtype), one)
        results = lax.fori_loop(
            0, (count + tile - 1) // tile, fill, varying(zeros, rows)
        )
    total = num_tiles * tile
    return jax.tree.map(lambda x: x.reshape(total, *x.shape[2:])[:length], results)


def map_rows(
    function: Callable[[PyTree], PyTree], rows: PyTree, count: Array | None
) -> PyTree:
    """Applies a row-wise function. With a `count`, tiles of padding are skipped."""
    if count is None:
        return function(rows)
    return map_tiles(function, rows, _ROW_TILE, count)
