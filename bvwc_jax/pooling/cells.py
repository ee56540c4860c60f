"""Finds which cell of a spatial pyramid each patch lies in."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.core.numerics import as_float

Grid = int | Sequence[int]


def grid_shapes(grids: Sequence[Grid]) -> tuple[tuple[int, int], ...]:
    """Writes each grid as (rows, columns); a single number is a square."""
    return tuple((g, g) if isinstance(g, int) else (g[0], g[1]) for g in grids)


def _cell(position: Array, side: Array, cells: int) -> Array:
    # ⌈position · cells / side⌉ - 1, without a division that could round across.
    return jnp.sum(position * cells > side * np.arange(1, cells)[:, None], 0)


def cell_of(positions: Array, size: Array, rows: int, columns: int) -> Array:
    """The cell of a grid that each of [n, 2] positions lies in, counting by rows."""
    size = as_float(size)
    row = _cell(positions[:, 0], size[0], rows)
    return row * columns + _cell(positions[:, 1], size[1], columns)
