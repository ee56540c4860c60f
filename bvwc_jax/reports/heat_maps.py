"""Draws a detector's map over its image, on one colour scale for all images."""

import matplotlib
import numpy as np
from matplotlib.colors import Normalize

# A usual good pixel is at about -1, and defects are above 0.
_ENDS = (-1, 2)
SCALE = Normalize(*_ENDS, clip=True)
COLORS = matplotlib.colormaps["YlOrRd"]
_COVER = 0.7


def heated(pixels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """RGB: the image in grey, tinted from yellow to red, with its mask outlined."""
    from scipy import ndimage  # Slow to import, and not needed to predict.

    grey = np.atleast_3d(pixels).mean(2, keepdims=True, dtype=np.float32)
    shares = np.interp(values, _ENDS, [0, 1]).astype(np.float32)
    cover = _COVER * (2 * shares[..., None] - 0.25).clip(0, 1)
    colors = COLORS(shares, bytes=True)[..., :3] / np.float32(255)
    picture, mask = grey + cover * (colors - grey), values > 0
    line = 2 * max(1, round(values.size**0.5 / 400)) + 1
    picture[mask & ~ndimage.minimum_filter(mask, line)] = 0, 0.9, 1
    return picture
