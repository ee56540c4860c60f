"""Max and sum pooling of codes over a spatial pyramid."""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax import native
from bvwc_jax.coding.codes import Codes, check_codes
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core.arguments import checked
from bvwc_jax.core.errors import one_of
from bvwc_jax.core.numerics import as_float, sum_tiles
from bvwc_jax.core.platforms import add_rows, by_platform
from bvwc_jax.core.stages import register
from bvwc_jax.descriptors.patches import DescribedImage
from bvwc_jax.pooling.cells import Grid, cell_of, grid_shapes
from bvwc_jax.pooling.normalization import feature_norm
from bvwc_jax.pooling.pooling import Pooling

_TILE = 1024


@checked
def spatial_pyramid(
    codes: Codes,
    positions: Array,
    size: Array | Sequence[int],
    num_words: int,
    *,
    grids: Sequence[Grid] = (1, 2, 4),
    method: str = "max",
    normalization: str = "l2",
    mask: Array | None = None,
) -> Array:
    """Pools one image's codes over grids of cells (LLC's section 5).

    Args:
      codes: [n, k] sparse codes.
      positions: [n, 2] patch centres (row, column) in pixels.
      size: The image's (height, width).
      num_words: Size of the codebook. Static.
      grids: Each a number, or (rows, columns). Static.
      method: "max" over the signed codes, their zeros included, or "sum". Static.
      normalization: "l2", "sum" or "none", over the whole feature. Static.
      mask: [n], False for rows to leave out.

    Returns:
      [cells × num_words]: grids in order, cells by rows, the word running fastest.
      An empty cell is 0.

    Examples:
      >>> codes = bv.Codes(jnp.array([[0], [1]]), jnp.ones((2, 1)))
      >>> positions = np.array([[5.0, 2.0], [5.0, 8.0]])  # Left and right.
      >>> bv.spatial_pyramid(
      ...     codes, positions, (10, 10), 2, grids=[(1, 2)], normalization="none"
      ... ).tolist()
      [1.0, 0.0, 0.0, 1.0]
    """
    check_codes(codes)
    chex.assert_shape(positions, (len(codes.indices), 2))
    kind = _METHODS[one_of(method, _METHODS, "method")]
    mask = jnp.ones(len(positions), bool) if mask is None else mask
    placed = as_float(positions), as_float(size), mask
    pooled = _pool(codes, *placed, num_words, grid_shapes(grids), kind)
    return pooled / feature_norm(pooled, normalization)


class _Pyramid(Pooling):
    """Scatters codes into the finest cells, and merges those into coarser ones."""

    native_kernel: ClassVar[str]

    @staticmethod
    def scatter(codes: Codes, cell: Array, cells: int, num_words: int) -> Array:
        """[cells, words]. Rows whose `cell` is `cells` are left out."""
        raise NotImplementedError

    @staticmethod
    def merge(values: Array, axes: tuple[int, int]) -> Array:
        """Joins cells along two axes."""
        raise NotImplementedError

    def __call__(
        self, codes: Codes, image: DescribedImage, vocabulary: Vocabulary
    ) -> Array:
        _, positions, _, mask = image.patches
        words, grids = len(vocabulary.words), grid_shapes(self.grids)
        pooled = _pool(codes, positions, image.size, mask, words, grids, type(self))
        return pooled[:, None]


@register("max")
class Max(_Pyramid):
    """Each word's largest weight, the zeros of other descriptors included."""

    native_kernel = "pool_max"

    @staticmethod
    def scatter(codes: Codes, cell: Array, cells: int, num_words: int) -> Array:
        slots, shape = cell[:, None] * num_words + codes.indices, (cells, num_words)
        least = jnp.full(cells * num_words, -jnp.inf, jnp.float32)
        largest = least.at[slots].max(codes.weights, mode="drop").reshape(shape)
        # A maximum is negative only if every patch of the cell uses the word.
        uses = jnp.zeros(len(least), jnp.int32).at[slots].add(1, mode="drop")
        members = jnp.sum(cell == jnp.arange(cells)[:, None], 1)[:, None]
        return jnp.where((uses.reshape(shape) < members) & (largest < 0), 0, largest)

    @staticmethod
    def merge(values: Array, axes: tuple[int, int]) -> Array:
        largest = values.max(axes)
        return jnp.where(largest == -jnp.inf, 0, largest)


@register("sum")
class Sum(_Pyramid):
    """Each word's total weight."""

    native_kernel = "pool_sum"

    @staticmethod
    def scatter(codes: Codes, cell: Array, cells: int, num_words: int) -> Array:
        def by_scatter(codes: Codes, cell: Array) -> Array:
            zeros = jnp.zeros((cells, num_words), jnp.float32)
            return zeros.at[cell[:, None], codes.indices].add(
                codes.weights, mode="drop"
            )

        def by_products(codes: Codes, cell: Array) -> Array:
            def add(total: Array, tile: tuple[Codes, Array]) -> Array:
                (indices, weights), tile_cells = tile
                named = indices[..., None] == jnp.arange(num_words)
                return add_rows(
                    total, tile_cells, jnp.sum(weights[..., None] * named, 1)
                )

            zeros = jnp.zeros((cells, num_words), jnp.float32)
            return sum_tiles(add, zeros, (codes, cell), _TILE)

        return by_platform(codes, cell, cpu=by_scatter, accelerator=by_products)

    @staticmethod
    def merge(values: Array, axes: tuple[int, int]) -> Array:
        return values.sum(axes)


_METHODS: dict[str, type[_Pyramid]] = {x.registered_name: x for x in (Max, Sum)}


@jax.jit(static_argnums=(4, 5, 6))
def _pool(
    codes: Codes,
    positions: Array,
    size: Array,
    mask: Array,
    num_words: int,
    grids: tuple[tuple[int, int], ...],
    method: type[_Pyramid],
) -> Array:
    starts = np.cumsum([0, *map(math.prod, grids)]).tolist()
    cells = [
        jnp.where(mask, start + cell_of(positions, size, *grid), -1)
        for start, grid in zip(starts, grids, strict=False)
    ]

    scatter_codes, merge = method.scatter, method.merge

    def reference(indices: Array, weights: Array, cells: Array) -> Array:
        @functools.cache
        def scatter(level: int) -> Array:
            count = math.prod(grids[level])
            cell = jnp.where(cells[level] < 0, count, cells[level] - starts[level])
            return scatter_codes(Codes(indices, weights), cell, count, num_words)

        levels = []
        for rows, columns in grids:
            # A grid that a finer one divides is pooled from that one's cells.
            fine = max(g for g in grids if g[0] % rows == 0 and g[1] % columns == 0)
            parts = scatter(grids.index(fine)).reshape(
                rows, fine[0] // rows, columns, fine[1] // columns, num_words
            )
            levels.append(merge(parts, (1, 3)).reshape(-1, num_words))
        return jnp.concatenate(levels)

    inputs = [codes.indices, as_float(codes.weights), jnp.stack(cells)]
    shape = native.floats(starts[-1], num_words)
    return native.call(method.native_kernel, reference, inputs, shape).ravel()
