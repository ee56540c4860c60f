"""Makes the turned and rescaled versions of a query that a search looks for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bvwc_jax.configs.sections import MAX_SIDE, Runtime
from bvwc_jax.core.errors import require
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.images.loading import read_picture
from bvwc_jax.images.pixels import Picture, upright

# EXIF's numbers for the three turns.
_TURNS = (6, 3, 8)


def turns_of(picture: Any) -> list[Any]:
    """A picture as it is, then turned: photos are often stored on their side."""
    if not isinstance(picture, Picture):
        return [picture]
    return [picture, *(upright(picture, turn) for turn in _TURNS)]


def region_of(
    source: Any,
    size: Sequence[int],
    region: Sequence[float],
    preprocessing: Preprocessing,
    runtime: Runtime,
) -> np.ndarray:
    """The pixels of (left, top, width, height), in an image of this size."""
    left, top, width, height = region
    require(
        0 <= left < left + width <= size[1] and 0 <= top < top + height <= size[0],
        f"The region must be left,top,width,height within the image's {size[1]} × "
        f"{size[0]} pixels, not {','.join(f'{x:g}' for x in region)}.",
    )
    side = min(
        round(2 * preprocessing.max_side * max(size) / max(width, height)), MAX_SIDE
    )
    large = preprocessing.resized(side, 0, color=True)
    pixels = read_picture(source, large, runtime.max_megapixels).shown()
    scale = max(pixels.shape[:2]) / max(size)
    row, column = int(top * scale), int(left * scale)
    rows, columns = (max(1, round(x * scale)) for x in (height, width))
    return pixels[row : row + rows, column : column + columns]


def scales_of(
    part: np.ndarray, share: float, preprocessing: Preprocessing
) -> list[Picture]:
    """Returns a region at three scales: as in its image, full size, and between."""
    sides = {
        max(1, round(preprocessing.max_side * share**power)) for power in (1, 0.5, 0)
    }
    sized = (
        preprocessing._replace(max_side=side, min_side=side) for side in sorted(sides)
    )
    return [read_picture(part, x._replace(value_range=()), MAX_SIDE) for x in sized]
