"""The one image loader: a file or an array in, pixels in [0, 1] out."""

import contextlib
import math
import os
import struct
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from bvwc_jax.descriptors.color import LUMA, TO_PLANES
from bvwc_jax.errors import InputError
from bvwc_jax.files import PathLike, as_path

MAX_PIXELS = 250_000_000

_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
_STRIP_PIXELS = 1 << 21
_HUGE_PIXELS = 32_000_000
_ONE_HUGE_IMAGE_AT_A_TIME = threading.Lock()


class Picture(NamedTuple):
    """An image ready for describing.

    Attributes:
      pixels: [height, width] grey values.
      chroma: [height, width, 2] red - grey and blue - grey. None for a grey image,
        or if colour was not asked for.
      more_pages: Whether its file has further pages.
    """

    pixels: np.ndarray
    chroma: np.ndarray | None = None
    more_pages: bool = False

    def shown(self) -> np.ndarray:
        """The grey pixels, or with chroma [height, width, 3] RGB."""
        if self.chroma is None:
            return self.pixels
        rgb = np.dstack([self.pixels, self.chroma]) @ np.linalg.inv(TO_PLANES)
        return rgb.clip(0, 1).astype(np.float32)


class Reading(NamedTuple):
    """How to read an image: the arguments of `read_image`."""

    max_side: int
    min_side: int
    value_range: Sequence[float]
    color: bool


ImageSource = PathLike | np.ndarray | Image.Image | Picture


class _Strip(NamedTuple):
    """Some rows of an image. `extremes` is None where white is known to be 255."""

    planes: list[np.ndarray]  # Grey, and perhaps the two of chroma.
    alpha: np.ndarray | None
    extremes: tuple[float, float] | None


def read_image(
    source: ImageSource,
    *,
    max_side: int = 300,
    min_side: int = 0,
    value_range: Sequence[float] = (),
    color: bool = False,
) -> np.ndarray:
    """Gives [height, width] float32 grey values in [0, 1], as the pipeline sees them.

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
        picture = read_picture(source, Reading(max_side, min_side, value_range, color))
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


def read_picture(source: ImageSource, reading: Reading) -> Picture:
    """As `read_image`, but an `InputError` gives the cause alone."""
    if isinstance(source, Picture):
        return source
    try:
        if isinstance(source, str | os.PathLike):
            return _from_file(as_path(source), reading)
        if isinstance(source, Image.Image):
            return _from_pillow(source, None, reading)
        return _from_array(np.asarray(source), reading)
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


def _from_file(path: Path, reading: Reading) -> Picture:
    # Pillow's own guard, which only a global sets, would refuse 200 megapixels.
    if Image.MAX_IMAGE_PIXELS and Image.MAX_IMAGE_PIXELS < MAX_PIXELS:
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    with contextlib.ExitStack() as stack:
        image = stack.enter_context(_open(path))
        _check_size(image.height, image.width)
        _check_bands(image)
        more_pages = getattr(image, "is_animated", False) and image.format != "MPO"
        full_size = image.size
        # A JPEG can be decoded at a half, a quarter or an eighth of its size.
        wanted = _target_shape(image.height, image.width, reading)
        draft = image.draft(None, (4 * wanted[1], 4 * wanted[0]))
        held = full_size if image.info.get("progressive") else image.size
        if math.prod(held) > _HUGE_PIXELS:
            stack.enter_context(_ONE_HUGE_IMAGE_AT_A_TIME)
            stack.callback(image.close)
        low_bytes = _low_bytes(path, image)
        extent = draft[1][2:] if draft and image.size != full_size else None
        picture = _from_pillow(image, low_bytes, reading, extent)
        return picture._replace(more_pages=more_pages)


@contextlib.contextmanager
def _open(path: Path) -> Iterator[Any]:
    # Given a name, Pillow maps an uncompressed TIFF, and garbles it if it is rotated.
    with path.open("rb") as file:
        yield Image.open(file, formats=_FORMATS)


def _check_size(height: int, width: int) -> None:
    if not height * width:
        raise InputError("the image has no pixels")
    if height * width > MAX_PIXELS:
        raise InputError(
            f"{width:,} × {height:,} is more than the limit of {MAX_PIXELS:,} pixels"
        )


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
    reading: Reading,
    extent: tuple[float, float] | None = None,
) -> Picture:
    image.load()
    _check_size(image.height, image.width)

    def strip(top: int, bottom: int) -> _Strip:
        box = (0, top, image.width, bottom)
        part = image if bottom - top == image.height else image.crop(box)
        if low_bytes is not None:
            whole = np.asarray(part).astype(np.uint16) << 8
            return _array_strip(whole | np.asarray(low_bytes.crop(box)), reading)
        if part.mode.startswith(("I", "F")):
            values = np.asarray(part)
            if "transparency" in image.info:
                values = np.dstack([values, values != image.info["transparency"]])
            return _array_strip(values, reading, opaque=1)
        if part.has_transparency_data:
            return _array_strip(np.asarray(part.convert("RGBA")), reading)
        if part.mode not in ("L", "RGB"):
            part = part.convert("RGB")
        grey = np.asarray(part.convert("F"))
        wanted = reading.color and part.mode == "RGB"
        return _Strip(
            [grey, *_chroma(np.asarray(part) if wanted else None)], None, None
        )

    strips = (strip(*rows) for rows in _row_ranges(image.height, image.width))
    width, height = extent or image.size
    pixels, chroma, _ = _assemble(strips, height, width, reading, image.mode == "F")
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):  # Viewers ignore damaged EXIF too.
        orientation = None
    return Picture(
        _upright(pixels, orientation),
        None if chroma is None else _upright(chroma, orientation),
    )


def _from_array(array: np.ndarray, reading: Reading) -> Picture:
    if array.dtype.kind not in "biuf":
        raise InputError(f"pixels must be real numbers, not {array.dtype}")
    if array.ndim != 2 and not (array.ndim == 3 and 1 <= array.shape[2] <= 4):
        raise InputError(
            f"shape {array.shape} is not [height, width] or [height, width, 1 to 4 "
            "channels]"
        )
    height, width = array.shape[:2]
    _check_size(height, width)
    has_alpha = array.ndim == 3 and array.shape[2] in (2, 4)
    opaque = None
    if has_alpha and array.dtype not in (bool, np.uint8):
        opaque = _white(
            float(np.nanmax(array[..., -1], initial=0)), array.dtype.kind == "f"
        )
    strips = (
        _array_strip(array[top:bottom], reading, opaque)
        for top, bottom in _row_ranges(height, width)
    )
    return _assemble(strips, height, width, reading, array.dtype.kind == "f")


def _row_ranges(height: int, width: int) -> Iterator[tuple[int, int]]:
    step = max(1, _STRIP_PIXELS // width)
    return ((top, min(top + step, height)) for top in range(0, height, step))


def _chroma(rgb: np.ndarray | None) -> list[np.ndarray]:
    """Red - grey and blue - grey, from differences, so that grey gives exactly 0."""
    if rgb is None:
        return []
    red, blue = (rgb[..., band].astype(np.float32) - rgb[..., 1] for band in (0, 2))
    grey = float(LUMA[0]) * red + float(LUMA[2]) * blue
    return [(band - grey).astype(np.float32, copy=False) for band in (red, blue)]


def _array_strip(
    values: np.ndarray, reading: Reading, opaque: float | None = None
) -> _Strip:
    values = np.atleast_3d(values * np.uint8(255) if values.dtype == bool else values)
    alpha, visible = None, values
    if values.shape[2] in (2, 4):
        alpha = values[..., -1].astype(np.float32)
        alpha /= opaque or np.iinfo(values.dtype).max
        visible = values[alpha != 0, :-1]
        values = np.where(alpha[..., None] != 0, values[..., :-1], 0)
    if not np.isfinite(values).all() or (alpha is not None and np.isnan(alpha).any()):
        raise InputError("the image has NaN or infinite pixels")
    grey = values @ LUMA if values.shape[2] == 3 else values[..., 0]
    extremes = None
    if values.dtype != np.uint8 and visible.size:
        extremes = (float(visible.min()), float(visible.max()))
        if max(map(abs, extremes)) > 1e30:
            raise InputError("the image has pixels beyond 1e30, perhaps for no data")
    chroma = _chroma(values if reading.color and values.shape[2] == 3 else None)
    return _Strip([grey.astype(np.float32), *chroma], alpha, extremes)


def _white(largest: float, is_float: bool) -> float:
    if is_float:
        largest /= 1 + 1e-6  # Rounding must not change the range.
        if largest <= 1:
            return 1
    return 2.0 ** max(8, math.ceil(largest).bit_length()) - 1


def _target_shape(height: float, width: float, reading: Reading) -> tuple[int, int]:
    longer = max(height, width)
    scale = min(max(longer, reading.min_side), reading.max_side) / longer
    return max(1, round(height * scale)), max(1, round(width * scale))


def _resize(
    array: np.ndarray, shape: tuple[int, int], extent: tuple[float, float]
) -> np.ndarray:
    if array.shape == shape:
        return array
    box = (0, 0, extent[1], extent[0])
    image = Image.fromarray(array)
    return np.asarray(image.resize(shape[::-1], Image.Resampling.BICUBIC, box))


def _assemble(
    strips: Iterable[_Strip],
    height: float,
    width: float,
    reading: Reading,
    is_float: bool,
) -> Picture:
    """Resizes strip by strip, scales to [0, 1], and lays the image over white."""
    shape = _target_shape(height, width, reading)
    narrowed, alphas, extremes = [], [], list[float]()
    for planes, alpha, found in strips:
        narrow, extent = (len(planes[0]), shape[1]), (len(planes[0]), width)
        if alpha is not None:
            planes = [plane * alpha for plane in planes]
            alphas.append(_resize(alpha, narrow, extent))
        narrowed.append([_resize(plane, narrow, extent) for plane in planes])
        extremes += found or ()

    black, white = 0.0, 255.0
    if extremes and len(reading.value_range):
        black, white = reading.value_range
    elif extremes:
        black = min(0, *extremes)
        white = black + _white(max(extremes) - black, is_float and black > -1e-6)
    grey, *chroma = (
        _resize(np.concatenate(parts), shape, (height, shape[1]))
        for parts in zip(*narrowed, strict=True)
    )
    cover = _resize(np.concatenate(alphas), shape, (height, shape[1])) if alphas else 1
    pixels = (grey - black * cover) / np.float32(white - black) + (1 - cover)
    np.clip(pixels, 0, 1, out=pixels)
    if not any(plane.any() for plane in chroma):
        return Picture(pixels)
    return Picture(pixels, (np.dstack(chroma) / np.float32(white - black)).clip(-1, 1))


def _upright(pixels: np.ndarray, orientation: Any) -> np.ndarray:
    """Applies an EXIF orientation. After shrinking, that needs no large copy."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)
