"""The patches of a mirrored or turned image, without describing it again."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.descriptors.grid import CELLS, Descriptor

# Each view is (transpose, then flip the rows, then flip the columns).
_TURNS = ((0, 0, 0), (1, 1, 0), (0, 1, 1), (1, 0, 1))
_MIRRORED_TURNS = ((0, 0, 1), (1, 1, 1), (0, 1, 0), (1, 0, 0))
VIEWS = {
    "one": _TURNS[:1],
    "mirror": (_TURNS[0], _MIRRORED_TURNS[0]),
    "turns": _TURNS,
    "all": _TURNS + _MIRRORED_TURNS,
}


class View(NamedTuple):
    """One of the eight ways to lay an image down, as arrays: one compilation for all.

    Attributes:
      elements: [d] for each element of a descriptor, where it comes from.
      transposed: Whether rows and columns are swapped.
      flipped: [2] whether the rows, and the columns, then run backwards.
    """

    elements: Any
    transposed: Any
    flipped: Any


def make_view(kind: Descriptor, moves: tuple[int, int, int]) -> View:
    """The view of an entry of `VIEWS`."""

    def transpose(cells: np.ndarray) -> np.ndarray:
        return cells.swapaxes(0, 1)[..., list(kind.transposed)]

    def mirror(cells: np.ndarray) -> np.ndarray:
        return cells[::-1, :, list(kind.mirrored)]

    cells = np.arange(kind.width, dtype=np.int32).reshape(CELLS, CELLS, -1)
    cells = transpose(cells) if moves[0] else cells
    cells = transpose(mirror(transpose(cells))) if moves[1] else cells
    cells = mirror(cells) if moves[2] else cells
    return View(cells.ravel(), np.bool_(moves[0]), np.array(moves[1:], bool))


def move(view: View, positions: Array, size: Array) -> tuple[Array, Array]:
    """The [n, 2] patch centres and the (height, width) in that view."""
    positions = jnp.where(view.transposed, positions[:, ::-1], positions)
    size = jnp.where(view.transposed, size[::-1], size)
    return jnp.where(view.flipped, size + 1 - positions, positions), size
