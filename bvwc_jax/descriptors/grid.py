"""The dense grid of patches that HOG, colour and curvature share.

Each of them turns the image into eight maps, and a patch sums those over 4 × 4 cells.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bvwc_jax import native
from bvwc_jax.core.errors import require
from bvwc_jax.core.meshes import varying
from bvwc_jax.core.numerics import Scalar, as_float, einsum
from bvwc_jax.core.platforms import by_platform
from bvwc_jax.core.settings import setting
from bvwc_jax.core.types import AnyArray, PyTree
from bvwc_jax.descriptors.canvas import Canvas
from bvwc_jax.descriptors.descriptor import Descriptor
from bvwc_jax.descriptors.patches import Patches, real_first

MAPS = 8
CELLS = 4
WIDTH = MAPS * CELLS * CELLS
# Beyond this, one product sums across a row faster than a term for each pixel.
_MAX_TAPS = 16


class GridDescriptor(Descriptor):
    """A descriptor made of eight maps, summed over the cells of each patch.

    Attributes:
      mirrored: The permutation of a cell's values when the image is mirrored.
      transposed: The same, for swapping rows and columns.
      constants: The filter taps or gains that the native kernel needs.
    """

    on_grid = True
    mirrored: ClassVar[tuple[int, ...]]
    transposed: ClassVar[tuple[int, ...]]
    constants: ClassVar[np.ndarray]

    patch_sizes: tuple[int, ...] = (16, 25, 31)
    stride: int = setting(8, above=0)
    contrast_threshold: float = setting(1.0, least=0, traced=True)

    @staticmethod
    def planes(image: Canvas) -> Array:
        """Returns the planes of an image that `maps` is computed from."""
        return image.grey

    @staticmethod
    def maps(image: Array, size: Array, height: int) -> Array:
        """The [≥ height, width, 8] maps of an image of this true size."""
        raise NotImplementedError

    @staticmethod
    def finish(raw: Array, threshold: Scalar) -> Array:
        """Turns [..., 128] cell sums into descriptors."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        return CELLS * CELLS * len(self.mirrored)

    @property
    def least_side(self) -> int:
        return min(self.patch_sizes)

    @property
    def most_side(self) -> int:
        return max(self.patch_sizes)

    @property
    def symmetry(self) -> tuple[Any, Any]:
        cells = np.arange(self.width).reshape(CELLS, CELLS, -1)
        mirrored = cells[::-1, :, list(self.mirrored)].ravel()
        return mirrored, cells.swapaxes(0, 1)[..., list(self.transposed)].ravel()

    def count(self, shape: Sequence[int]) -> int:
        return count_patches(shape, self.patch_sizes, self.stride)

    def for_small_images(self, side: int, factor: float) -> Self:
        sizes = {
            min(max(round(size * factor), CELLS), side) for size in self.patch_sizes
        }
        stride = max(int(self.stride * factor), 1)
        return dataclasses.replace(
            self, patch_sizes=tuple(sorted(sizes)), stride=stride
        )

    def __call__(self, image: Canvas, arrays: PyTree) -> Patches:
        return self.leading(image, arrays, lambda most: most)

    def leading(
        self, image: Canvas, arrays: PyTree, length: Callable[[int], int]
    ) -> Patches:
        grid = self.patch_sizes, self.stride
        rows = length(max(1, count_patches(image.grey.shape, *grid)))
        inputs = self.planes(image), image.size, self.contrast_threshold
        return _leading_rows(*inputs, type(self), *grid, rows)

    def check(self) -> None:
        sizes = self.patch_sizes
        require(
            sizes and all(type(size) is int and size >= CELLS for size in sizes),
            f"descriptor.patch_sizes must be whole numbers of at least 4, not {sizes}.",
        )

    def check_output(self, arrays: PyTree, side: int) -> None:
        """Skips the check, since the grid masks its own padding."""


def count_patches(shape: Sequence[int], patch_sizes: Sequence[int], stride: int) -> int:
    """Counts the patches that fit in an image of this (height, width)."""
    fitting = (
        [max(0, (n - size) // stride + 1) for n in shape[:2]] for size in patch_sizes
    )
    return sum(map(math.prod, fitting))


def describe_grid(
    kind: type[GridDescriptor],
    image: Array,
    patch_sizes: Sequence[int],
    stride: int,
    threshold: Scalar,
    size: Array | None,
) -> Patches:
    """Describes every patch. The arguments are those of `dense_hog`."""
    grid = tuple(patch_sizes), stride
    if size is None:
        size, length = jnp.array(image.shape[:2]), count_patches(image.shape, *grid)
    else:
        length = len(patch_sizes) * math.prod(_grid_shape(image.shape, *grid))
    return _leading_rows(image, jnp.asarray(size), threshold, kind, *grid, length)


def _grid_shape(
    shape: Sequence[int], patch_sizes: Sequence[int], stride: int
) -> list[int]:
    return [max(1, (n - min(patch_sizes)) // stride + 1) for n in shape[:2]]


@jax.jit(static_argnums=(3, 4, 5, 6))
def _leading_rows(
    image: Array,
    size: Array,
    threshold: Scalar,
    kind: type[GridDescriptor],
    patch_sizes: tuple[int, ...],
    stride: int,
    length: int,
) -> Patches:
    def reference(planes: Array, size: Array, *rest: Array) -> Patches:
        planes, threshold = planes.reshape(shape), rest[2]
        patches = _padded_grid(
            planes, size, threshold, maps, finish, patch_sizes, stride
        )
        return real_first(patches, length)

    maps, finish = kind.maps, kind.finish
    shape, kernel = image.shape, str(kind.native_kernel)
    planes = as_float(image).reshape(shape[0], math.prod(shape[1:]))
    grid = size[:2].astype(jnp.int32), np.array(patch_sizes), stride
    # The threshold only enters a comparison, so it has no gradient. Stopping it lets
    # the kernel run even while a model is differentiated.
    inputs = [planes, *grid, lax.stop_gradient(as_float(threshold)), kind.constants]
    rows = native.floats(length, kind().width), native.floats(length, 2)
    shapes = Patches(*rows, native.integers(length), native.booleans(length))
    return native.call(kernel, reference, inputs, shapes, suits=not jnp.ndim(threshold))


def _padded_grid(
    image: Array,
    size: Array,
    threshold: Scalar,
    make_maps: Callable[[Array, Array, int], Array],
    normalize: Callable[[Array, Scalar], Array],
    patch_sizes: tuple[int, ...],
    stride: int,
) -> Patches:
    sides = np.array(patch_sizes, np.int32)
    rows, columns = _grid_shape(image.shape, patch_sizes, stride)
    offsets = (size[:, None] - sides) % stride // 2
    tops = offsets[0] + stride * np.arange(rows)[:, None]  # [rows, scales]
    lefts = offsets[1] + stride * np.arange(columns)[:, None]  # [columns, scales]

    def finish(sums: Array) -> Array:
        return normalize(sums, threshold)

    # Every row of patches reads a band of this height, so pad for the last one.
    band = max(patch_sizes) + (stride - 1) // 2
    maps = make_maps(as_float(image), size, stride * (rows - 1) + band)
    descriptors = by_platform(
        cpu=lambda: _pool_by_bands(
            maps, offsets[0], lefts, size[0], finish, sides, stride, band, rows
        ),
        accelerator=lambda: finish(_pool_by_products(maps, tops, lefts, sides)),
    )

    corners = jnp.broadcast_arrays(tops[:, :, None], lefts.T, sides[:, None])
    top, left, side = (corner.ravel() for corner in corners)
    positions = as_float(jnp.stack([top, left], 1)) + as_float(side + 1)[:, None] / 2
    mask = (top + side <= size[0]) & (left + side <= size[1])
    return Patches(descriptors.reshape(len(side), -1), positions, side, mask)


def _cell_weights(corners: AnyArray, sides: np.ndarray, length: int) -> Any:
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
        shape = scales * columns * CELLS, CELLS * MAPS
        flat = down.reshape(scales * width, -1)
        zeros = varying(jnp.zeros(shape, flat.dtype), flat)
        raw = lax.cond(top < height, across, lambda _: zeros, flat)
        return finish(raw.reshape(-1, WIDTH))

    described = lax.map(describe_row, stride * jnp.arange(rows))
    return described.reshape(rows, scales, columns, -1)
