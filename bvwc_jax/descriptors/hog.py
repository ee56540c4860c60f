"""Dense 128-d HOG, in the conventions of the LLC authors' release."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bvwc_jax.numerics import TINY, Scalar, as_float, einsum, squared_norm

ORIENTATIONS = 8
CELLS = 4
WIDTH = ORIENTATIONS * CELLS * CELLS
_CLIP = 0.2


class Patches(NamedTuple):
    """The local descriptors of one image.

    Attributes:
      descriptors: [n, 128]; element = orientation + 8 (cell row + 4 cell column).
      positions: [n, 2] patch centres (row, column): corner + size / 2 + ½.
      sizes: [n] patch sides in pixels.
      mask: [n] False for the rows that are only padding.
    """

    descriptors: Array
    positions: Array
    sizes: Array
    mask: Array


def count_patches(shape: Sequence[int], patch_sizes: Sequence[int], stride: int) -> int:
    """Counts the patches that fit in an image of this (height, width)."""
    return sum(
        max(0, (shape[0] - size) // stride + 1)
        * max(0, (shape[1] - size) // stride + 1)
        for size in patch_sizes
    )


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
    """
    chex.assert_rank(image, 2)
    chex.assert_type(image, float)
    patch_sizes = tuple(patch_sizes)
    true_size = jnp.asarray(image.shape if size is None else size, jnp.int32)
    patches = _padded_hog(image, true_size, contrast_threshold, patch_sizes, stride)
    if size is not None:
        return patches
    return real_first(patches, count_patches(image.shape, patch_sizes, stride))


def real_first(patches: Patches, length: int) -> Patches:
    """Moves the real patches to the front, and cuts or pads to `length` rows."""
    (order,) = jnp.nonzero(patches.mask, size=length, fill_value=0)
    moved = jax.tree.map(lambda x: x.at[order].get(mode="promise_in_bounds"), patches)
    return moved._replace(mask=jnp.arange(length) < patches.mask.sum())


@functools.partial(jax.jit, static_argnums=(3, 4))
def _padded_hog(
    image: Array,
    size: Array,
    threshold: Scalar,
    patch_sizes: tuple[int, ...],
    stride: int,
) -> Patches:
    sides = np.array(patch_sizes, np.int32)
    rows, columns = (max(1, (n - min(patch_sizes)) // stride + 1) for n in image.shape)
    offsets = (size[:, None] - sides) % stride // 2
    tops = offsets[0] + stride * np.arange(rows)[:, None]  # [rows, scales]
    lefts = offsets[1] + stride * np.arange(columns)[:, None]  # [columns, scales]

    # Every row of patches reads a band of this height, so pad for the last one.
    band = max(patch_sizes) + (stride - 1) // 2
    maps = _orientation_maps(as_float(image), size, stride * (rows - 1) + band)
    descriptors = lax.platform_dependent(
        cpu=lambda: _pool_by_bands(
            maps, offsets[0], lefts, size[0], threshold, sides, stride, band, rows
        ),
        default=lambda: _pool_by_products(maps, tops, lefts, threshold, sides),
    )

    top, left, side = (
        x.ravel()
        for x in jnp.broadcast_arrays(tops[:, :, None], lefts.T, sides[:, None])
    )
    return Patches(
        descriptors=descriptors.reshape(-1, WIDTH),
        positions=as_float(jnp.stack([top, left], 1)) + as_float(side + 1)[:, None] / 2,
        sizes=side,
        mask=(top + side <= size[0]) & (left + side <= size[1]),
    )


def _correlate(array: Array, taps: np.ndarray, axis: int) -> Array:
    length = array.shape[axis] - len(taps) + 1
    terms = [
        float(tap) * lax.slice_in_dim(array, start, start + length, axis=axis)
        for start, tap in enumerate(taps)
        if tap
    ]
    return functools.reduce(lax.add, terms)


def _orientation_maps(image: Array, size: Array, height: int) -> Array:
    """Spreads each pixel's gradient over the orientations: [≥ height, width, 8]."""
    gaussian = np.exp(-(np.arange(-2, 3) ** 2) / (2 * 0.8**2))
    gaussian /= gaussian.sum()
    derivative = np.gradient(gaussian)
    derivative *= 2 / np.abs(derivative).sum()

    row, column = jnp.indices(image.shape, sparse=True)
    image = jnp.where((row < size[0]) & (column < size[1]), image, 0)
    image = jnp.pad(image, ((2, 2 + max(0, height - len(image))), (2, 2)))
    horizontal = _correlate(_correlate(image, gaussian, 0), derivative, 1)
    vertical = _correlate(_correlate(image, derivative, 0), gaussian, 1)
    magnitude = jnp.sqrt(horizontal**2 + vertical**2 + TINY)
    inverse = 1 / magnitude
    angles = np.arange(ORIENTATIONS, dtype=np.float32) * (2 * np.pi / ORIENTATIONS)
    cosine = (horizontal * inverse)[..., None] * np.cos(angles)
    cosine += (vertical * inverse)[..., None] * np.sin(angles)
    return magnitude[..., None] * jnp.maximum(cosine, 0) ** 9


def _cell_weights(corners: Any, sides: np.ndarray, length: int) -> Any:
    """The share of each pixel in each cell, on one axis: [..., scales, 4, length].

    NumPy corners give NumPy weights, which cost nothing to trace.
    """
    pixel = (np.arange(length) - corners[..., None, None]).astype(np.float32)
    cell = (sides / CELLS).astype(np.float32)[:, None, None]
    centres = (np.arange(CELLS, dtype=np.float32)[:, None] + 0.5) * cell - 0.5
    inside = (pixel >= 0) & (pixel < sides[:, None, None])
    return inside * (1 - abs(pixel - centres) / cell).clip(0)


def _normalize(raw: Array, threshold: Scalar) -> Array:
    norm = jnp.sqrt(squared_norm(raw, keepdims=True))
    strong = norm >= jnp.maximum(threshold, 1e-6)
    clipped = jnp.minimum(raw * (1 / jnp.where(strong, norm, 1)), _CLIP)
    return clipped * lax.rsqrt(
        jnp.where(strong, squared_norm(clipped, keepdims=True), 1)
    )


def _pool_by_products(
    maps: Array, tops: Array, lefts: Array, threshold: Scalar, sides: np.ndarray
) -> Array:
    """Two dense products, which suits accelerators: [rows, scales, columns, 128]."""
    down = einsum("ysih,hwo->ysiwo", _cell_weights(tops, sides, len(maps)), maps)
    raw = einsum("xsjw,ysiwo->ysxjio", _cell_weights(lefts, sides, maps.shape[1]), down)
    return _normalize(raw.reshape(*raw.shape[:3], WIDTH), threshold)


def _pool_by_bands(
    maps: Array,
    first_tops: Array,
    lefts: Array,
    height: Array,
    threshold: Scalar,
    sides: np.ndarray,
    stride: int,
    band: int,
    rows: int,
) -> Array:
    """The same sums, one row of patches at a time, so they stay in a CPU's cache."""
    scales, width, columns = len(sides), maps.shape[1], len(lefts)
    down_weights = _cell_weights(first_tops, sides, band).reshape(-1, band)

    # Across, a cell covers at most half a patch: sum those pixels alone.
    num_taps = (int(sides.max()) + 1) // 2
    weights = _cell_weights(np.zeros(scales), sides, int(sides.max()) + num_taps)
    starts = (weights > 0).argmax(-1)
    taps = np.take_along_axis(weights, starts[..., None] + np.arange(num_taps), -1)
    taps = np.repeat(taps, columns, 0).reshape(-1, num_taps)
    starts += width * np.arange(scales)[:, None]
    sources = (lefts.T[:, :, None] + starts[:, None]).ravel()

    def across(down: Array) -> Array:
        terms = [
            taps[:, tap, None]
            * down.at[sources + tap].get(mode="clip", wrap_negative_indices=False)
            for tap in range(num_taps)
        ]
        return functools.reduce(lax.add, terms)

    def describe_row(top: Array) -> Array:
        pixels = lax.dynamic_slice_in_dim(maps, top, band)
        down = einsum("ch,hwo->cwo", down_weights, pixels)
        down = down.reshape(scales, CELLS, width, -1).transpose(0, 2, 1, 3)
        # The branch skips padding. It also keeps XLA from fusing the transpose
        # into every tap, which is several times slower.
        raw = lax.cond(
            top < height,
            across,
            lambda down: jnp.zeros((len(sources), down.shape[1]), down.dtype),
            down.reshape(scales * width, -1),
        )
        return _normalize(raw.reshape(-1, WIDTH), threshold)

    described = lax.map(describe_row, stride * jnp.arange(rows))
    return described.reshape(rows, scales, columns, WIDTH)
