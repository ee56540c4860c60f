"""Spatial pyramid pooling."""

import functools
from collections.abc import Sequence

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.coding.codes import Codes
from bvwc_jax.numerics import TINY, as_float

METHODS = ("max", "sum")
NORMALIZATIONS = ("l2", "sum", "none")

Grid = int | Sequence[int]


def grid_shapes(grids: Sequence[Grid]) -> tuple[tuple[int, int], ...]:
    """Writes each grid as (rows, columns); a single number is a square."""
    return tuple((g, g) if isinstance(g, int) else (g[0], g[1]) for g in grids)


def spatial_pyramid(
    codes: Codes,
    positions: Array,
    size: Array | Sequence[int],
    num_words: int,
    *,
    grids: Sequence[Grid] = (1, 2, 4),
    method: str = "max",
    normalization: str = "l2",
    mask: Array | None = None,
) -> Array:
    """Pools one image's codes over grids of cells (LLC's section 5).

    Args:
      codes: [n, k] sparse codes.
      positions: [n, 2] patch centres (row, column) in pixels.
      size: The image's (height, width).
      num_words: Size of the codebook. Static.
      grids: Each a number, or (rows, columns). Static.
      method: "max" over the signed codes, their zeros included, or "sum". Static.
      normalization: "l2", "sum" or "none", over the whole feature. Static.
      mask: [n], False for rows to leave out.

    Returns:
      [cells × num_words]: grids in order, cells by rows, the word running fastest.
      An empty cell is 0.
    """
    chex.assert_rank(codes.indices, 2)
    chex.assert_equal_shape(codes)
    chex.assert_shape(positions, (len(codes.indices), 2))
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}: {method!r}")
    mask = jnp.ones(len(positions), bool) if mask is None else mask
    pooled = _pool(
        codes, positions, as_float(size), mask, num_words, grid_shapes(grids), method
    )
    return pooled / feature_norm(pooled, normalization)


def feature_norm(pooled: Array, normalization: str) -> Array:
    """What a pooled feature is divided by; 1 where that would be 0."""
    if normalization not in NORMALIZATIONS:
        raise ValueError(
            f"normalization must be one of {NORMALIZATIONS}: {normalization!r}"
        )
    if normalization == "l2":
        total = jnp.sum(pooled * pooled)
        return jnp.sqrt(jnp.where(total > TINY, total, 1))
    total = pooled.sum() if normalization == "sum" else jnp.ones((), pooled.dtype)
    return jnp.where(jnp.abs(total) > 1e-12, total, 1)


def _cell(position: Array, side: Array, cells: int) -> Array:
    # ⌈position · cells / side⌉ - 1, without a division that could round across.
    return jnp.sum(position * cells > side * np.arange(1, cells)[:, None], 0)


def cell_of(positions: Array, size: Array, rows: int, columns: int) -> Array:
    """The cell of a grid that each of [n, 2] positions lies in, counting by rows."""
    row = _cell(positions[:, 0], size[0], rows)
    return row * columns + _cell(positions[:, 1], size[1], columns)


@functools.partial(jax.jit, static_argnums=(4, 5, 6))
def _pool(
    codes: Codes,
    positions: Array,
    size: Array,
    mask: Array,
    num_words: int,
    grids: tuple[tuple[int, int], ...],
    method: str,
) -> Array:
    weights = as_float(codes.weights)

    @functools.cache
    def scatter(rows: int, columns: int) -> Array:
        cell = jnp.where(mask, cell_of(positions, size, rows, columns), rows * columns)
        slots = cell[:, None] * num_words + codes.indices
        zeros = jnp.zeros(rows * columns * num_words, weights.dtype)
        shape = (rows * columns, num_words)
        if method == "sum":
            return zeros.at[slots].add(weights, mode="drop").reshape(shape)
        largest = (zeros - jnp.inf).at[slots].max(weights, mode="drop").reshape(shape)
        # A maximum is negative only if every patch of the cell uses the word.
        uses = jnp.zeros(len(zeros), jnp.int32).at[slots].add(1, mode="drop")
        members = jnp.sum(cell == jnp.arange(rows * columns)[:, None], 1)[:, None]
        return jnp.where((uses.reshape(shape) < members) & (largest < 0), 0, largest)

    levels = []
    for rows, columns in grids:
        # A grid that a finer one divides is pooled from that one's cells.
        fine = max(g for g in grids if g[0] % rows == 0 and g[1] % columns == 0)
        cells = scatter(*fine).reshape(
            rows, fine[0] // rows, columns, fine[1] // columns, num_words
        )
        level = cells.sum((1, 3)) if method == "sum" else cells.max((1, 3))
        levels.append(jnp.where(level == -jnp.inf, 0, level).ravel())
    return jnp.concatenate(levels)
