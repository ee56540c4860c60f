"""Local colour statistics, after Perronnin, Sánchez and Mensink (ECCV 2010)."""

from collections.abc import Sequence

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bvwc_jax.core.arguments import checked
from bvwc_jax.core.numerics import TINY, Scalar, as_float, matmul
from bvwc_jax.core.stages import register
from bvwc_jax.descriptors.canvas import TO_PLANES, Canvas
from bvwc_jax.descriptors.grid import MAPS, GridDescriptor, describe_grid
from bvwc_jax.descriptors.patches import Patches

# Colours differ less than grey values do, and would otherwise hardly count.
_GAINS = np.array([1, 3, 3], np.float32)
# Without this, the root would blow up the rounding in a flat cell's variance.
_LEAST_VARIANCE = 1e-5


@checked
def dense_color(
    image: Array,
    *,
    patch_sizes: Sequence[int] = (16, 25, 31),
    stride: int = 8,
    size: Array | None = None,
) -> Patches:
    """Describes every patch of a regular grid by its colours.

    Each of a patch's 16 cells gives the mean and the standard deviation of three
    planes: grey - ½, 3 (red - grey) and 3 (blue - grey).

    Args:
      image: [height, width, 3] RGB in [0, 1].
      patch_sizes: Sides of the patches in pixels. Static.
      stride: Pixels between patches. Static.
      size: The true (height, width) if `image` is padded, as in `dense_hog`.

    Returns:
      `Patches` of 96 values.

    Examples:
      >>> bv.dense_color(jnp.zeros((32, 32, 3)), patch_sizes=[16]).descriptors.shape
      (9, 96)
    """
    chex.assert_shape(image, (None, None, 3))
    chex.assert_type(image, float)
    planes = matmul(as_float(image), as_float(TO_PLANES))
    return describe_grid(Color, planes, patch_sizes, stride, 0.0, size)


def _moment_maps(image: Array, size: Array, height: int) -> Array:
    values = (image - np.array([0.5, 0, 0], np.float32)) * _GAINS
    maps = jnp.concatenate([values, values**2, jnp.ones_like(values[..., :2])], -1)
    return jnp.pad(maps, ((0, max(0, height - len(maps))), (0, 0), (0, 0)))


def _statistics(raw: Array, threshold: Scalar) -> Array:
    cells = raw.reshape(*raw.shape[:-1], -1, MAPS)
    moments = cells / (lax.stop_gradient(cells[..., -1:]) + TINY)  # A constant area.
    means = moments[..., :3]
    variances = jnp.maximum(moments[..., 3:6] - means**2, 0)
    both = jnp.concatenate([means, jnp.sqrt(variances + _LEAST_VARIANCE)], -1)
    return both.reshape(*raw.shape[:-1], -1)


@register("color")
class Color(GridDescriptor):
    """Describes by `dense_color`."""

    needs_color = True
    mirrored = transposed = tuple(range(6))
    native_kernel, constants = "color", _GAINS

    @staticmethod
    def planes(image: Canvas) -> Array:
        return jnp.dstack([image.grey, image.chroma])

    @staticmethod
    def maps(image: Array, size: Array, height: int) -> Array:
        return _moment_maps(image, size, height)

    @staticmethod
    def finish(raw: Array, threshold: Scalar) -> Array:
        return _statistics(raw, threshold)
