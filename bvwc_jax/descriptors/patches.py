"""The containers for the local descriptors of one image."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from bvwc_jax.core.numerics import as_float


class Patches(NamedTuple):
    """The local descriptors of one image.

    Attributes:
      descriptors: [n, d]. For HOG, element = orientation + 8 (cell row + 4 cell
        column).
      positions: [n, 2] patch centres (row, column): corner + size / 2 + ½.
      sizes: [n] patch sides in pixels.
      mask: [n] False for the rows that are only padding.

    Examples:
      >>> grid = jnp.zeros((2, 3, 5))  # Two rows and three columns of 5 values.
      >>> patches = bv.Patches.on_grid(grid, size=(16, 20), side=8, stride=8)
      >>> patches.mask.tolist()
      [True, True, False, True, True, False]
    """

    descriptors: Array
    positions: Array
    sizes: Array
    mask: Array

    @classmethod
    def on_grid(
        cls, descriptors: Array, size: Array, *, side: int, stride: int
    ) -> "Patches":
        """Returns the patches of a grid that starts in the top left corner.

        Args:
          descriptors: [rows, columns, d], as a convolution without padding gives.
          size: The image's own (height, width). Patches that pass it are masked.
          side: Of a patch, in pixels.
          stride: Pixels between patches.
        """
        chex.assert_rank(descriptors, 3)
        corners = stride * jnp.indices(descriptors.shape[:2]).reshape(2, -1).T
        rows = as_float(descriptors).reshape(len(corners), -1)
        sides = jnp.full(len(corners), side, jnp.int32)
        inside = jnp.all(corners + side <= jnp.asarray(size), 1)
        return cls(rows, as_float(corners) + (side + 1) / 2, sides, inside)


class DescribedImage(NamedTuple):
    """An image's patches, the real ones first, and its (height, width).

    `count`, if given, is the number of real ones. The others are then skipped,
    which is faster on a CPU but rules out reverse-mode gradients.
    """

    patches: Patches
    size: Array
    count: Array | None = None  # type: ignore[assignment]

    def holding(self, descriptors: Array) -> "DescribedImage":
        """Returns a copy whose patches have these descriptors."""
        return self._replace(patches=self.patches._replace(descriptors=descriptors))


def real_first(patches: Patches, length: int) -> Patches:
    """Moves the real patches to the front, and cuts or pads to `length` rows."""
    (order,) = jnp.nonzero(patches.mask, size=length, fill_value=0)
    moved = jax.tree.map(
        lambda x: jnp.asarray(x).at[order].get(mode="promise_in_bounds"), patches
    )
    return moved._replace(mask=jnp.arange(length) < patches.mask.sum())
