"""Histograms of oriented curvature: lines and spots, where HOG sees edges."""

from collections.abc import Sequence

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.core.arguments import checked
from bvwc_jax.core.numerics import Scalar
from bvwc_jax.core.stages import register
from bvwc_jax.descriptors import hog
from bvwc_jax.descriptors.grid import GridDescriptor, describe_grid
from bvwc_jax.descriptors.patches import Patches

_SIGMA = 1.2
_RADIUS = 4


@checked
def dense_curvature(
    image: Array,
    *,
    patch_sizes: Sequence[int] = (16, 25, 31),
    stride: int = 8,
    contrast_threshold: Scalar = 1.0,
    size: Array | None = None,
) -> Patches:
    """Describes every patch of a regular grid by its second derivatives.

    A cell's eight values are the positive parts of the second derivative along 0°,
    45°, 90° and 135°, then the negative parts. The image is smoothed by σ = 1.2.

    Args:
      image: [height, width] grey values in [0, 1].
      patch_sizes: Sides of the patches in pixels. Static.
      stride: Pixels between patches. Static.
      contrast_threshold: Weaker descriptors are not scaled to unit length.
      size: The true (height, width) if `image` is padded, as in `dense_hog`.

    Returns:
      `Patches` of 128 values.

    Examples:
      >>> bv.dense_curvature(jnp.eye(32), patch_sizes=[16]).descriptors.shape
      (9, 128)
    """
    chex.assert_rank(image, 2)
    chex.assert_type(image, float)
    grid = patch_sizes, stride
    return describe_grid(Curvature, image, *grid, contrast_threshold, size)


def _taps() -> np.ndarray:
    """A Gaussian, and its first and second derivatives."""
    steps = np.arange(-_RADIUS, _RADIUS + 1) / _SIGMA
    smooth = np.exp(-(steps**2) / 2)
    smooth /= smooth.sum()
    return np.stack([smooth, steps * smooth, (steps**2 - smooth @ steps**2) * smooth])


def _curvature_maps(image: Array, size: Array, height: int) -> Array:
    smooth, first, second = _taps()
    # Repeating the edge keeps the image's border from looking like a line.
    rows = jnp.arange(-_RADIUS, max(height, len(image)) + _RADIUS).clip(0, size[0] - 1)
    columns = jnp.arange(-_RADIUS, image.shape[1] + _RADIUS).clip(0, size[1] - 1)
    image = image[:, columns][rows]
    across, mixed, down = (
        hog.correlate(hog.correlate(image, vertical, 0), horizontal, 1)[..., None]
        for vertical, horizontal in ((smooth, second), (first, first), (second, smooth))
    )
    # A dark line is a positive curvature of about its depth in grey values.
    signs = np.repeat(np.array([4, -4], np.float32), 4)
    shares = np.array([[1, 0.5, 0, 0.5], [0, 1, 0, -1], [0, 0.5, 1, 0.5]], np.float32)
    gains = signs * np.tile(shares, 2)
    return jnp.maximum(across * gains[0] + mixed * gains[1] + down * gains[2], 0)


@register("curvature")
class Curvature(GridDescriptor):
    """Describes by `dense_curvature`."""

    mirrored = (0, 3, 2, 1, 4, 7, 6, 5)
    transposed = (2, 1, 0, 3, 6, 5, 4, 7)
    native_kernel, constants = "curvature", _taps()

    @staticmethod
    def maps(image: Array, size: Array, height: int) -> Array:
        return _curvature_maps(image, size, height)

    @staticmethod
    def finish(raw: Array, threshold: Scalar) -> Array:
        return hog.normalize(raw, threshold)
