"""Converts between a mask of pixels to ignore and a list of boxes."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from bvwc_jax.core.types import AnyArray

# What an ignored pixel is replaced by, before anything reads it.
IGNORED_GREY = 0.5


def covered(
    boxes: Sequence[float],
    shape: Sequence[int],
    size: Any,
    margin: int = 0,
    xp: ModuleType = np,
) -> Any:
    """Which pixels of an array of this `shape` lie within `margin` of any box.

    `boxes` has each one's top, left, bottom and right, as shares of the image's `size`.
    """
    ends = np.reshape(np.array(boxes, np.float32), (-1, 2, 2))

    def along(axis: int) -> AnyArray:
        pixels, (start, end) = xp.arange(shape[axis])[:, None], ends[:, :, axis].T
        # The small step keeps a box that ends on a pixel's edge out of the next pixel.
        after = pixels + 0.99 + margin > start * size[axis]
        inside = after & (pixels + 0.01 - margin < end * size[axis])
        return (inside & (pixels < size[axis])).astype(np.float32)

    # Sums of zeros and ones are exact at any precision.
    extra = {} if xp is np else {"precision": "highest"}
    return xp.matmul(along(0), along(1).T, **extra) > 0


def boxes_of(mask: np.ndarray) -> tuple[float, ...]:
    """Returns boxes that cover exactly the true pixels, as shares of the sides."""
    boxes, started = list[list[int]](), dict[tuple[int, int], list[int]]()
    for top, row in enumerate(mask):
        runs = np.flatnonzero(np.diff(row, prepend=False, append=False)).reshape(-1, 2)
        started = {
            (left, right): started.get((left, right)) or [top, left, top, right]
            for left, right in runs.tolist()
        }
        for box in started.values():
            boxes += [box] if box[2] == box[0] else []
            box[2] = top + 1
    shares = np.reshape(boxes, (-1, 2, 2)) / mask.shape
    return tuple(shares.round(6).ravel().tolist())
