"""Harmless changes of light, view and compression, for a detector to learn."""

import io

import numpy as np
from PIL import Image

from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.images.pixels import Picture, from_array

# The largest factors by which the brightness, and the field of view along one side, are
# changed.
_LIGHT, _VIEW = 1.18, 1.1
_SHIFT_PIXELS = 4
_COMPRESSED_SHARE, _QUALITIES = 0.35, (60, 90)
_REFRAMED_SHARE = 0.3
# A threshold is set on held-out images in each of these lights in turn.
_ALLOWED_GAINS = (1.0, 1.05, 0.95)
# A larger source hides its JPEG blocks, and would only take longer to compress.
_MOST_ENLARGED = 3


def varied(
    picture: Picture, preprocessing: Preprocessing, rng: np.random.Generator
) -> Picture:
    """Returns the picture in other light and slightly shifted.

    Some are also compressed, and some show a little more of the scene. Without
    the shift, an edge that falls between the patches in a new way would look like a
    defect.
    """
    if rng.random() < _COMPRESSED_SHARE:
        picture = _compressed(picture, int(rng.integers(*_QUALITIES)))
    gain = np.float32(_LIGHT ** rng.uniform(-1, 1))
    sides = view = shape = picture.pixels.shape
    if rng.random() < _REFRAMED_SHARE:
        widening = _VIEW ** (rng.random() * rng.permutation([0, 1]))
        view = tuple(sides * widening)
        shape = preprocessing.shape(*view)
    shifts = rng.integers(-_SHIFT_PIXELS, _SHIFT_PIXELS + 1, 2)

    def changed(planes: np.ndarray) -> np.ndarray:
        for axis, side in enumerate(sides):
            steps = np.arange(shape[axis]) - (shape[axis] - 1) / 2
            places = steps * (view[axis] / shape[axis]) + (side - 1) / 2 + shifts[axis]
            planes = _interpolated(planes, places.clip(0, side - 1), axis)
        return gain * planes

    chroma = None if picture.chroma is None else changed(picture.chroma)
    return Picture(changed(picture.pixels).clip(0, 1), chroma)


def _interpolated(planes: np.ndarray, places: np.ndarray, axis: int) -> np.ndarray:
    before = planes.take(places.astype(int), axis)
    if (fractions := np.float32(places % 1)).any():
        after = planes.take(np.ceil(places).astype(int), axis)
        shape = (-1,) + (1,) * (planes.ndim - axis - 1)
        before += (after - before) * fractions.reshape(shape)
    return before


def relit(picture: Picture, number: int) -> Picture:
    """Returns the held-out picture of this number in one of the allowed lights."""
    gain = np.float32(_ALLOWED_GAINS[number % len(_ALLOWED_GAINS)])
    chroma = None if picture.chroma is None else gain * picture.chroma
    return Picture((gain * picture.pixels).clip(0, 1), chroma)


def _compressed(picture: Picture, quality: int) -> Picture:
    """Returns the picture as if its file had been saved as a JPEG of this quality."""
    image = Image.fromarray(np.rint(255 * picture.shown()).astype(np.uint8))
    size = np.minimum(
        picture.size[::-1] or image.size, np.multiply(image.size, _MOST_ENLARGED)
    )
    image.resize(tuple(size)).save(file := io.BytesIO(), "JPEG", quality=quality)
    again = np.asarray(Image.open(file).resize(image.size))
    return from_array(again, Preprocessing(max(image.size), color=True))
