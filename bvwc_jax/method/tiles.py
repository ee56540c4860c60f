"""Covers a large image with overlapping tiles, and blends their maps into one."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bvwc_jax.core.meshes import varying
from bvwc_jax.core.numerics import as_float
from bvwc_jax.descriptors.canvas import Canvas
from bvwc_jax.heads.coarse_map import CoarseMap
from bvwc_jax.pooling.maps import CELL

# Both are in cells. A patch at a tile's edge sees a false border, so it gets almost no
# weight.
_OVERLAP, _EDGE = 18, 5


def stitched(
    image: Canvas,
    shape: tuple[int, int],
    of_tile: Callable[[Canvas], tuple[Array, Any]],
) -> tuple[CoarseMap, Any]:
    """Runs `of_tile` on each tile, and blends the maps into one for the whole image.

    `of_tile` returns a map of this `shape` and any other values, which are averaged
    over the tiles. Only one tile's patches are in memory at a time.
    """
    tile, extent = np.array(shape), as_float(image.size) / CELL
    step = np.maximum(tile - _OVERLAP, (tile + 1) // 2)
    last = jnp.maximum(jnp.ceil(extent).astype(jnp.int32) - tile, 0)
    counts = -(-last // step) + 1
    taper = np.outer(*map(_taper, shape))

    def cut(corner: Array) -> Canvas:
        rows, columns = (
            jnp.minimum(CELL * corner[i] + np.arange(CELL * n), image.size[i] - 1)
            for i, n in enumerate(shape)
        )
        planes = jax.tree.map(lambda x: x[rows[:, None], columns], image[:2])
        # An image that is smaller than a tile keeps its size, so padding adds no
        # patches.
        short = image.size <= CELL * (tile - 1)
        size = jnp.where(short, image.size, CELL * tile).astype(jnp.int32)
        return Canvas(planes[0], planes[1], size)

    def add(number: Array, sums: Any) -> Any:
        corner = jnp.minimum(jnp.stack(jnp.divmod(number, counts[1])) * step, last)
        values, more = of_tile(cut(corner := corner.astype(jnp.int32)))
        start, weighted = (jnp.int32(0), *corner), jnp.stack([values * taper, taper])
        weighted += lax.dynamic_slice(sums[0], start, weighted.shape)
        added = jax.tree.map(jnp.add, sums[1], more)
        return lax.dynamic_update_slice(sums[0], weighted, start), added

    sides = zip(image.grey.shape, shape, strict=True)
    room = [(side + CELL - 1) // CELL + more for side, more in sides]
    further = jax.eval_shape(lambda: of_tile(cut(last))[1])
    zeros = jnp.zeros((2, *room), np.float32), jax.tree.map(jnp.zeros_like, further)
    start = jax.tree.map(lambda x: varying(x, image.grey), zeros)
    if any(map(jax.export.is_symbolic_dim, room)):
        (sums, weights), totals = lax.fori_loop(0, counts.prod(), add, start)
    else:  # Only a loop of known length has a reverse-mode gradient.

        @jax.checkpoint
        def add_if_inside(number: Array, sums: Any) -> Any:
            return lax.cond(number < counts.prod(), add, lambda _, x: x, number, sums)

        most = np.prod(-(-np.maximum(room - 2 * tile, 0) // step) + 1)
        (sums, weights), totals = lax.fori_loop(0, int(most), add_if_inside, start)
    means = jax.tree.map(lambda total: total / counts.prod(), totals)
    return CoarseMap(sums / jnp.where(weights > 0, weights, 1), extent), means


def _taper(length: int) -> np.ndarray:
    inward = np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.5
    return np.clip((inward - _EDGE) / (_OVERLAP - 2 * _EDGE), 1e-3, 1, dtype=np.float32)
