"""Dense 128-d HOG, in the conventions of the LLC authors' release."""

import functools
from collections.abc import Sequence

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bvwc_jax.core.arguments import checked
from bvwc_jax.core.numerics import TINY, Scalar, safe_sqrt, squared_norm
from bvwc_jax.core.stages import register
from bvwc_jax.descriptors.grid import MAPS, GridDescriptor, describe_grid
from bvwc_jax.descriptors.patches import Patches

_CLIP = 0.2


@checked
def dense_hog(
    image: Array,
    *,
    patch_sizes: Sequence[int] = (16, 25, 31),
    stride: int = 8,
    contrast_threshold: Scalar = 1.0,
    size: Array | None = None,
) -> Patches:
    """Describes every patch of a regular grid.

    Args:
      image: [height, width] grey values in [0, 1].
      patch_sizes: Sides of the patches in pixels. Static.
      stride: Pixels between patches. Static.
      contrast_threshold: Descriptors with a smaller raw norm are not scaled to
        unit length, so flat patches stay short.
      size: The true (height, width) where `image` is padded below and to the
        right. It may be traced, so one compilation serves many sizes.

    Returns:
      Without `size`, exactly the image's patches. With it, more rows than that,
      and a mask that tells which are real.

    Examples:
      >>> patches = bv.dense_hog(jnp.eye(32), patch_sizes=[16], stride=8)
      >>> patches.descriptors.shape, patches.positions[0].tolist()
      ((9, 128), [8.5, 8.5])
    """
    chex.assert_rank(image, 2)
    chex.assert_type(image, float)
    return describe_grid(Hog, image, patch_sizes, stride, contrast_threshold, size)


def correlate(array: Array, taps: np.ndarray, axis: int) -> Array:
    """Filters along one axis, wherever all the taps fit."""
    length = array.shape[axis] - len(taps) + 1
    terms = [
        float(tap) * lax.slice_in_dim(array, start, start + length, axis=axis)
        for start, tap in enumerate(taps)
        if tap
    ]
    return functools.reduce(lax.add, terms)


def _taps() -> np.ndarray:
    """A Gaussian, and its derivative."""
    gaussian = np.exp(-(np.arange(-2, 3) ** 2) / (2 * 0.8**2))
    gaussian /= gaussian.sum()
    derivative = np.gradient(gaussian)
    return np.stack([gaussian, derivative * (2 / np.abs(derivative).sum())])


def _orientation_maps(image: Array, size: Array, height: int) -> Array:
    """Spreads each pixel's gradient over the orientations: [≥ height, width, 8]."""
    gaussian, derivative = _taps()
    row, column = jnp.indices(image.shape, sparse=True)
    image = jnp.where((row < size[0]) & (column < size[1]), image, 0)
    image = jnp.pad(image, ((2, 2 + max(0, height - len(image))), (2, 2)))
    horizontal = correlate(correlate(image, gaussian, 0), derivative, 1)
    vertical = correlate(correlate(image, derivative, 0), gaussian, 1)
    magnitude = jnp.sqrt(horizontal**2 + vertical**2 + TINY)
    inverse = 1 / magnitude
    angles = np.arange(MAPS, dtype=np.float32) * (2 * np.pi / MAPS)
    cosine = (horizontal * inverse)[..., None] * np.cos(angles)
    cosine += (vertical * inverse)[..., None] * np.sin(angles)
    return magnitude[..., None] * jnp.maximum(cosine, 0) ** 9


def normalize(raw: Array, threshold: Scalar) -> Array:
    """Normalises, clips and normalises again; below the threshold, only clips."""
    norm = safe_sqrt(squared_norm(raw, keepdims=True))
    strong = norm >= jnp.maximum(threshold, 1e-6)
    clipped = jnp.minimum(raw * (1 / jnp.where(strong, norm, 1)), _CLIP)
    squares = jnp.where(strong, squared_norm(clipped, keepdims=True), 1)
    return clipped * lax.rsqrt(squares)


@register("hog")
class Hog(GridDescriptor):
    """Describes by `dense_hog`."""

    mirrored = (4, 3, 2, 1, 0, 7, 6, 5)
    transposed = (2, 1, 0, 7, 6, 5, 4, 3)
    native_kernel, constants = "hog", _taps()

    @staticmethod
    def maps(image: Array, size: Array, height: int) -> Array:
        return _orientation_maps(image, size, height)

    @staticmethod
    def finish(raw: Array, threshold: Scalar) -> Array:
        return normalize(raw, threshold)
