"""The one image loader: a file or an array in, pixels in [0, 1] out."""

import contextlib
import math
import os
import struct
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from bvwc_jax.data.pixels import (
    MAX_PIXELS,
    Picture,
    Strip,
    array_strip,
    assemble,
    check_size,
    chroma_planes,
    from_array,
    row_ranges,
)
from bvwc_jax.descriptors.precomputed import LocalFeatures
from bvwc_jax.encoder.framing import Framing
from bvwc_jax.errors import InputError
from bvwc_jax.files import PathLike, as_path

_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
_HUGE_PIXELS = 32_000_000
_ONE_HUGE_IMAGE_AT_A_TIME = threading.Lock()


ImageSource = PathLike | np.ndarray | Image.Image | Picture | LocalFeatures


def read_image(
    source: ImageSource,
    *,
    max_side: int = 300,
    min_side: int = 0,
    value_range: Sequence[float] = (),
    color: bool = False,
) -> np.ndarray:
    """Returns [height, width] float32 grey values in [0, 1], as the pipeline sees them.

    Args:
      source: A path, a Pillow image, or a [height, width] or [height, width,
        1 to 4 channels] array. The last of 2 or 4 channels is alpha.
      max_side: A longer side above this is shrunk to it.
      min_side: A longer side below this is enlarged to it.
      value_range: The (black, white) values of images that are not 8-bit. Without
        it, floats within 0 to 1 stay as they are, and anything else is divided by
        the smallest 2ᵇ - 1 (b ≥ 8) that holds it, after a shift if it is negative.
      color: Give [height, width, 3] RGB instead.

    Raises:
      InputError: With the name of the file and the cause.
    """
    try:
        picture = read_picture(
            source, Framing(max_side, min_side, tuple(value_range), color)
        )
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


def read_picture(source: ImageSource, framing: Framing) -> Picture:
    """As `read_image`, but an `InputError` gives the cause alone."""
    framing.check_kind(source)
    if isinstance(source, Picture):
        return source
    try:
        if isinstance(source, str | os.PathLike):
            return _from_file(as_path(source), framing)
        if isinstance(source, Image.Image):
            return _from_pillow(source, None, framing)
        return from_array(np.asarray(source), framing)
    except InputError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds for a bad file.
        raise InputError(_cause(as_path(name_of(source)), error)) from error


def _cause(path: Path, error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"more than the limit of {MAX_PIXELS:,} pixels"
    if not isinstance(error, UnidentifiedImageError):
        return getattr(error, "strerror", None) or f"damaged or truncated ({error})"
    if path.stat().st_size == 0:
        return "the file is empty"
    if path.suffix.lower() in (".tif", ".tiff"):
        return (
            "a damaged TIFF, or one with bands or a sample type that cannot be read; "
            "save one band of up to 32 bits, or RGB of 8 or 16 bits"
        )
    return "not an image in a known format, or damaged"


def _from_file(path: Path, framing: Framing) -> Picture:
    # Pillow's own guard, which only a global sets, would refuse 200 megapixels.
    if Image.MAX_IMAGE_PIXELS and Image.MAX_IMAGE_PIXELS < MAX_PIXELS:
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    with contextlib.ExitStack() as stack:
        image = stack.enter_context(_open(path))
        check_size(image.height, image.width)
        _check_bands(image)
        more_pages = getattr(image, "is_animated", False) and image.format != "MPO"
        full_size = image.size
        # A JPEG can be decoded at a half, a quarter or an eighth of its size.
        wanted = framing.shape(image.height, image.width)
        draft = image.draft(None, (4 * wanted[1], 4 * wanted[0]))
        held = full_size if image.info.get("progressive") else image.size
        if math.prod(held) > _HUGE_PIXELS:
            stack.enter_context(_ONE_HUGE_IMAGE_AT_A_TIME)
            stack.callback(image.close)
        low_bytes = _low_bytes(path, image)
        extent = draft[1][2:] if draft and image.size != full_size else None
        picture = _from_pillow(image, low_bytes, framing, extent)
        return picture._replace(more_pages=more_pages)


@contextlib.contextmanager
def _open(path: Path) -> Iterator[Any]:
    # Given a name, Pillow maps an uncompressed TIFF, and garbles it if it is rotated.
    with path.open("rb") as file:
        yield Image.open(file, formats=_FORMATS)


def _check_bands(image: Any) -> None:
    """Refuses the TIFFs that Pillow opens but would misread."""
    tags, names = getattr(image, "tag_v2", {}), ExifTags.Base
    bands = tags.get(names.SamplesPerPixel, 1)
    unnamed_fourth = image.mode == "RGBA" and not tags.get(names.ExtraSamples)
    if bands > len(image.getbands()) + (image.mode == "RGB") - unnamed_fourth:
        raise InputError(f"a TIFF with {bands} bands; save one band, or RGB")
    apart = bands > 1 and tags.get(names.PlanarConfiguration) == 2
    if apart and max(tags[names.BitsPerSample]) > 8:
        raise InputError("a 16-bit TIFF with its bands apart; save them interleaved")


def _low_bytes(path: Path, image: Any) -> Image.Image | None:
    """The half of 16-bit colour that Pillow drops: read with the other byte order."""
    if image.mode not in ("RGB", "RGBA") or not image.tile:
        return None
    arguments = image.tile[0].args
    layout = arguments[0] if isinstance(arguments, tuple) else arguments
    if not str(layout).endswith((";16B", ";16L", ";16N")):
        return None
    order = sys.byteorder[0].upper() if layout[-1] == "N" else layout[-1]
    grey_and_alpha = layout == "LA;16B"  # Pillow has no other order for this one.
    swapped = "RGBA" if grey_and_alpha else layout[:-1] + "BL"[order == "B"]
    with _open(path) as again:
        again.tile = [
            tile._replace(
                args=swapped if tile.args == layout else (swapped, *tile.args[1:])
            )
            for tile in again.tile
        ]
        again.load()
    if grey_and_alpha:
        return Image.merge("RGBA", [again.getchannel(band) for band in (1, 1, 1, 3)])
    return again


def _from_pillow(
    image: Image.Image,
    low_bytes: Image.Image | None,
    framing: Framing,
    extent: tuple[float, float] | None = None,
) -> Picture:
    image.load()
    check_size(image.height, image.width)

    def strip(top: int, bottom: int) -> Strip:
        box = (0, top, image.width, bottom)
        part = image if bottom - top == image.height else image.crop(box)
        if low_bytes is not None:
            whole = np.asarray(part).astype(np.uint16) << 8
            return array_strip(whole | np.asarray(low_bytes.crop(box)), framing)
        if part.mode.startswith(("I", "F")):
            values = np.asarray(part)
            if "transparency" in image.info:
                values = np.dstack([values, values != image.info["transparency"]])
            return array_strip(values, framing, opaque=1)
        if part.has_transparency_data:
            return array_strip(np.asarray(part.convert("RGBA")), framing)
        if part.mode not in ("L", "RGB"):
            part = part.convert("RGB")
        grey = np.asarray(part.convert("F"))
        wanted = framing.color and part.mode == "RGB"
        return Strip(
            [grey, *chroma_planes(np.asarray(part) if wanted else None)], None, None
        )

    strips = (strip(*rows) for rows in row_ranges(image.height, image.width))
    width, height = extent or image.size
    pixels, chroma, _ = assemble(strips, height, width, framing, image.mode == "F")
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):  # Viewers ignore damaged EXIF too.
        orientation = None
    return Picture(
        _upright(pixels, orientation),
        None if chroma is None else _upright(chroma, orientation),
    )


def _upright(pixels: np.ndarray, orientation: Any) -> np.ndarray:
    """Applies an EXIF orientation. After shrinking, that needs no large copy."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)
