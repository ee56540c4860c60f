"""Derives the patches of a mirrored or turned image from those of the image itself."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.descriptors.descriptor import Descriptor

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
    """One of the eight mirror images and quarter turns, held as arrays.

    As arrays, all eight share one compilation.

    Attributes:
      elements: [d] for each element of a descriptor, where it comes from.
      transposed: Whether rows and columns are swapped.
      flipped: [2] whether the rows, and the columns, then run backwards.
    """

    elements: Any
    transposed: Any
    flipped: Any


def make_view(descriptor: Descriptor, moves: tuple[int, int, int]) -> View:
    """Builds the `View` for one entry of `VIEWS`."""
    mirror, transpose = map(np.asarray, descriptor.symmetry or ())
    elements = np.arange(descriptor.width, dtype=np.int32)
    elements = elements[transpose] if moves[0] else elements
    elements = elements[transpose][mirror][transpose] if moves[1] else elements
    elements = elements[mirror] if moves[2] else elements
    return View(elements, np.bool_(moves[0]), np.array(moves[1:], bool))


def move(view: View, positions: Array, size: Array) -> tuple[Array, Array]:
    """The [n, 2] patch centres and the (height, width) in that view."""
    positions = jnp.where(view.transposed, positions[:, ::-1], positions)
    size = jnp.where(view.transposed, size[::-1], size)
    return jnp.where(view.flipped, size + 1 - positions, positions), size
