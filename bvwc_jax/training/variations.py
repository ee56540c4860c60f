"""Harmless changes to good images, which a detector's words learn to expect."""

import io

import numpy as np
from PIL import Image

from bvwc_jax.data.pixels import Picture, from_array
from bvwc_jax.encoder.framing import Framing

# The light's greatest factor either way, the greatest zoom, and a shift in pixels.
_LIGHT, _ZOOM, _SHIFT = 1.18, 1.06, 4
_COMPRESSED_SHARE, _QUALITIES = 0.35, (60, 90)
_ZOOMED_SHARE, _ALLOWED_LIGHT = 0.3, 1.08
# Few images seldom come near the ends of a range, so theirs is wider.
_FEW_IMAGES, _ALLOWED_AMONG_FEW = 30, 1.15
# A larger source hides its JPEG blocks, and would only take longer to compress.
_MOST_ENLARGED = 3


def varied(picture: Picture, rng: np.random.Generator) -> Picture:
    """In other light and slightly moved, and at times zoomed or compressed.

    Without the move, an edge that falls between the patches in a new way would look
    like a defect.
    """
    if rng.random() < _COMPRESSED_SHARE:
        picture = _compressed(picture, int(rng.integers(*_QUALITIES)))
    gain = np.float32(_LIGHT ** rng.uniform(-1, 1))
    zoom = _ZOOM ** rng.uniform(-1, 1) if rng.random() < _ZOOMED_SHARE else 1
    shifts = rng.integers(-_SHIFT, _SHIFT + 1, 2)

    def changed(planes: np.ndarray) -> np.ndarray:
        for axis, shift in enumerate(shifts):
            middle = (side := planes.shape[axis]) / 2
            places = ((np.arange(side) - middle) / zoom + middle + shift).clip(
                0, side - 1
            )
            before = planes.take(places.astype(int), axis)
            if zoom != 1:
                after = planes.take(np.ceil(places).astype(int), axis)
                shape = (-1,) + (1,) * (planes.ndim - axis - 1)
                before += (after - before) * np.float32(places % 1).reshape(shape)
            planes = before
        return gain * planes

    chroma = None if picture.chroma is None else changed(picture.chroma)
    return Picture(changed(picture.pixels).clip(0, 1), chroma)


def relit(picture: Picture, rng: np.random.Generator, images: int) -> Picture:
    """In as much more or less light as a threshold is to allow for."""
    allowed = _ALLOWED_AMONG_FEW if images < _FEW_IMAGES else _ALLOWED_LIGHT
    gain = np.float32(allowed ** rng.uniform(-1, 1))
    chroma = None if picture.chroma is None else gain * picture.chroma
    return Picture((gain * picture.pixels).clip(0, 1), chroma)


def _compressed(picture: Picture, quality: int) -> Picture:
    """As if its file had been saved as a JPEG, at its own resolution."""
    image = Image.fromarray(np.rint(255 * picture.shown()).astype(np.uint8))
    size = np.minimum(
        picture.size[::-1] or image.size, np.multiply(image.size, _MOST_ENLARGED)
    )
    image.resize(tuple(size)).save(file := io.BytesIO(), "JPEG", quality=quality)
    again = np.asarray(Image.open(file).resize(image.size))
    return from_array(again, Framing(max(image.size), color=True))
