"""Reads a file or an array as pixels from 0 to 1. All images go through here."""

import io
import os
from collections.abc import Sequence

import numpy as np
from PIL import Image

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.core.errors import InputError
from bvwc_jax.descriptors.precomputed import LocalFeatures
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.host.files import PathLike, as_path
from bvwc_jax.images.array_checks import check_not_descriptors
from bvwc_jax.images.decoding import decode_file, decode_pillow
from bvwc_jax.images.pixels import DecodeSettings, Picture, check_array, from_array

ImageSource = PathLike | np.ndarray | Image.Image | Picture | LocalFeatures

_SMALL_FILE = 1 << 16


def read_image(
    source: ImageSource,
    *,
    max_side: int = 300,
    min_side: int = 0,
    value_range: Sequence[float] = (),
    color: bool = False,
    max_megapixels: float = Runtime.max_megapixels,
) -> np.ndarray:
    """Reads an image as the pipeline sees it: upright, resized, and from 0 to 1.

    Args:
      source: A path, a Pillow image, or a [height, width] or [height, width,
        1 to 4 channels] array. The last of 2 or 4 channels is alpha. Colour is
        RGB, so give an array from OpenCV as `image[..., ::-1]`.
      max_side: A longer side above this is shrunk to it.
      min_side: A longer side below this is enlarged to it.
      value_range: The (black, white) values of images that are not 8-bit. Without
        it, floats about 0 to 1 are clipped to that, and anything else is divided by
        the smallest 2ᵇ - 1 (b ≥ 8) that holds it, after a shift if it is negative.
      color: Give [height, width, 3] RGB instead.
      max_megapixels: A larger image is refused before it is decoded.

    Returns:
      [height, width] float32 grey values, or with `color` [height, width, 3].

    Raises:
      InputError: With the name of the file and the cause.

    Examples:
      >>> pixels = bv.read_image("new/leaf.jpg", max_side=64, color=True)
      >>> max(pixels.shape), pixels.shape[2], pixels.dtype
      (64, 3, dtype('float32'))
    """
    try:
        preprocessing = Preprocessing(max_side, min_side, tuple(value_range), color)
        picture = read_picture(source, preprocessing, max_megapixels)
    except InputError as error:
        raise InputError(f"{name_of(source)}: {error}") from error
    if color and picture.chroma is None:
        return np.dstack([picture.pixels] * 3)
    return picture.shown()


def name_of(source: ImageSource, index: int | None = None) -> str:
    """What to call an image in a message or a table."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return "image" if index is None else f"image {index}"


def read_picture(
    source: ImageSource, preprocessing: Preprocessing, max_megapixels: float
) -> Picture:
    """Like `read_image`, but returns a `Picture`, and its errors name no file."""
    preprocessing.check_kind(source)
    if isinstance(source, Picture):
        return source
    if preprocessing.source_side and not preprocessing.tiled:
        small = _decoded(
            source, DecodeSettings(preprocessing.at_source, max_megapixels)
        )
        return small.resized(preprocessing.shape(*small.size)).ignoring(preprocessing)
    return _decoded(source, DecodeSettings(preprocessing, max_megapixels)).ignoring(
        preprocessing
    )


def _decoded(source: ImageSource | None, reading: DecodeSettings) -> Picture:
    if isinstance(source, Image.Image):
        return decode_pillow(source, reading)
    if isinstance(source, bytes | bytearray | memoryview):
        raise InputError(
            "bytes are not an image; give a path, or Image.open(io.BytesIO(data))"
        )
    try:
        if isinstance(source, str | os.PathLike):
            with as_path(source).open("rb") as file:
                # Read a small file at once. Each of a decoder's many reads would
                # release the GIL.
                start = file.read(_SMALL_FILE)
                whole = io.BytesIO(start) if len(start) < _SMALL_FILE else file
                return decode_file(whole, reading)
        array = np.asarray(source)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(getattr(error, "strerror", None) or str(error)) from error
    check_array(array)
    reading.check_size(*array.shape[:2])
    check_not_descriptors(array)
    return from_array(array, reading.preprocessing)
