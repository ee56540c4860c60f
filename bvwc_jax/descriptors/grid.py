"""A dense grid of patches, each summing eight maps of the image over 4 × 4 cells."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bvwc_jax.numerics import Scalar, as_float, einsum

MAPS = 8
CELLS = 4
WIDTH = MAPS * CELLS * CELLS
# Beyond this, one product sums across a row faster than a term for each pixel.
_MAX_TAPS = 16


class Patches(NamedTuple):
    """The local descriptors of one image.

    Attributes:
      descriptors: [n, d]. For HOG, element = orientation + 8 (cell row + 4 cell
        column).
      positions: [n, 2] patch centres (row, column): corner + size / 2 + ½.
      sizes: [n] patch sides in pixels.
      mask: [n] False for the rows that are only padding.
    """

    descriptors: Array
    positions: Array
    sizes: Array
    mask: Array


class Descriptor(NamedTuple):
    """What sets one kind of descriptor apart.

    Attributes:
      maps: (image, true size, least height) to [≥ height, width, 8] maps.
      finish: ([..., 128] cell sums, contrast threshold) to descriptors.
      mirrored: For each value of a cell, the one that a mirror puts in its place.
      transposed: The same, for swapping rows and columns.
    """

    maps: Callable[[Array, Array, int], Array]
    finish: Callable[[Array, Scalar], Array]
    mirrored: tuple[int, ...]
    transposed: tuple[int, ...]

    @property
    def width(self) -> int:
        """The length of a descriptor."""
        return CELLS * CELLS * len(self.mirrored)


def count_patches(shape: Sequence[int], patch_sizes: Sequence[int], stride: int) -> int:
    """Counts the patches that fit in an image of this (height, width)."""
    return sum(
        max(0, (shape[0] - size) // stride + 1)
        * max(0, (shape[1] - size) // stride + 1)
        for size in patch_sizes
    )


def describe_grid(
    kind: Descriptor,
    image: Array,
    patch_sizes: Sequence[int],
    stride: int,
    threshold: Scalar,
    size: Array | None,
) -> Patches:
    """Describes every patch. The arguments are those of `dense_hog`."""
    patch_sizes = tuple(patch_sizes)
    true_size = jnp.asarray(image.shape[:2] if size is None else size, jnp.int32)
    patches = _padded_grid(image, true_size, threshold, kind, patch_sizes, stride)
    if size is not None:
        return patches
    return real_first(patches, count_patches(image.shape, patch_sizes, stride))


def real_first(patches: Patches, length: int) -> Patches:
    """Moves the real patches to the front, and cuts or pads to `length` rows."""
    (order,) = jnp.nonzero(patches.mask, size=length, fill_value=0)
    moved = jax.tree.map(lambda x: x.at[order].get(mode="promise_in_bounds"), patches)
    return moved._replace(mask=jnp.arange(length) < patches.mask.sum())


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _padded_grid(
    image: Array,
    size: Array,
    threshold: Scalar,
    kind: Descriptor,
    patch_sizes: tuple[int, ...],
    stride: int,
) -> Patches:
    sides = np.array(patch_sizes, np.int32)
    rows, columns = (
        max(1, (n - min(patch_sizes)) // stride + 1) for n in image.shape[:2]
    )
    offsets = (size[:, None] - sides) % stride // 2
    tops = offsets[0] + stride * np.arange(rows)[:, None]  # [rows, scales]
    lefts = offsets[1] + stride * np.arange(columns)[:, None]  # [columns, scales]

    def finish(sums: Array) -> Array:
        return kind.finish(sums, threshold)

    # Every row of patches reads a band of this height, so pad for the last one.
    band = max(patch_sizes) + (stride - 1) // 2
    maps = kind.maps(as_float(image), size, stride * (rows - 1) + band)
    descriptors = lax.platform_dependent(
        cpu=lambda: _pool_by_bands(
            maps, offsets[0], lefts, size[0], finish, sides, stride, band, rows
        ),
        default=lambda: finish(_pool_by_products(maps, tops, lefts, sides)),
    )

    top, left, side = (
        x.ravel()
        for x in jnp.broadcast_arrays(tops[:, :, None], lefts.T, sides[:, None])
    )
    return Patches(
        descriptors=descriptors.reshape(-1, kind.width),
        positions=as_float(jnp.stack([top, left], 1)) + as_float(side + 1)[:, None] / 2,
        sizes=side,
        mask=(top + side <= size[0]) & (left + side <= size[1]),
    )


def _cell_weights(corners: Any, sides: np.ndarray, length: int) -> Any:
    """The share of each pixel in each cell, on one axis: [..., scales, 4, length].

    NumPy corners give NumPy weights, which cost nothing to trace.
    """
    pixel = (np.arange(length) - corners[..., None, None]).astype(np.float32)
    cell = (sides / CELLS).astype(np.float32)[:, None, None]
    centres = (np.arange(CELLS, dtype=np.float32)[:, None] + 0.5) * cell - 0.5
    inside = (pixel >= 0) & (pixel < sides[:, None, None])
    return inside * (1 - abs(pixel - centres) / cell).clip(0)


def _pool_by_products(
    maps: Array, tops: Array, lefts: Array, sides: np.ndarray
) -> Array:
    """Two dense products, which suits accelerators: [rows, scales, columns, 128]."""
    down = einsum("ysih,hwo->ysiwo", _cell_weights(tops, sides, len(maps)), maps)
    raw = einsum("xsjw,ysiwo->ysxjio", _cell_weights(lefts, sides, maps.shape[1]), down)
    return raw.reshape(*raw.shape[:3], WIDTH)


def _sum_across(
    lefts: Array, sides: np.ndarray, width: int
) -> Callable[[Array], Array]:
    """Sums [scales × width, 32] columns of pixels to [scales × columns × 4, 32]."""
    scales, columns = len(sides), len(lefts)
    # A cell covers at most half a patch.
    num_taps = (int(sides.max()) + 1) // 2
    if num_taps > _MAX_TAPS:
        shares = _cell_weights(lefts, sides, width).swapaxes(0, 1)
        shares = shares.reshape(scales, -1, width)
        return lambda down: einsum(
            "sxw,swc->sxc", shares, down.reshape(scales, width, -1)
        ).reshape(-1, down.shape[1])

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

    return across


def _pool_by_bands(
    maps: Array,
    first_tops: Array,
    lefts: Array,
    height: Array,
    finish: Callable[[Array], Array],
    sides: np.ndarray,
    stride: int,
    band: int,
    rows: int,
) -> Array:
    """The same sums, one row of patches at a time, so they stay in a CPU's cache."""
    scales, width, columns = len(sides), maps.shape[1], len(lefts)
    down_weights = _cell_weights(first_tops, sides, band).reshape(-1, band)
    across = _sum_across(lefts, sides, width)

    def describe_row(top: Array) -> Array:
        pixels = lax.dynamic_slice_in_dim(maps, top, band)
        down = einsum("ch,hwo->cwo", down_weights, pixels)
        down = down.reshape(scales, CELLS, width, -1).transpose(0, 2, 1, 3)
        # The branch skips padding. It also keeps XLA from fusing the transpose
        # into every tap, which is several times slower.
        raw = lax.cond(
            top < height,
            across,
            lambda x: jnp.zeros((scales * columns * CELLS, x.shape[1]), x.dtype),
            down.reshape(scales * width, -1),
        )
        return finish(raw.reshape(-1, WIDTH))

    described = lax.map(describe_row, stride * jnp.arange(rows))
    return described.reshape(rows, scales, columns, -1)
