"""The padded image that a descriptor is given."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.core.numerics import as_float, matmul

LUMA = np.array([0.299, 0.587, 0.114])
# From RGB to the planes grey, red - grey and blue - grey.
TO_PLANES = np.column_stack([LUMA, [1, 0, 0] - LUMA, [0, 0, 1] - LUMA])


class Canvas(NamedTuple):
    """An image in [0, 1], perhaps with zeros below it and to its right.

    Padding lets images of many sizes share one compilation.

    Attributes:
      grey: [rows, columns].
      chroma: [rows, columns, 2] red - grey and blue - grey, or None without colour.
      size: The image's own (height, width). It may be traced.
    """

    grey: Any
    chroma: Any
    size: Any

    @property
    def rgb(self) -> Array:
        """The [rows, columns, 3] image, for a descriptor that `needs_color`."""
        planes = jnp.dstack([self.grey, self.chroma])
        return matmul(planes, as_float(np.linalg.inv(TO_PLANES)))
