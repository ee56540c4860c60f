"""Picks the decoder for an image file, and says why a file cannot be read."""

import io
import math
import threading
from typing import IO, Any

from PIL import ExifTags, Image, UnidentifiedImageError

from bvwc_jax.core.errors import InputError
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.images import jpeg, pillow, tiff
from bvwc_jax.images.color_profiles import from_profiled, transform_for
from bvwc_jax.images.deep_color import deep_color
from bvwc_jax.images.pixels import DecodeSettings, Picture, upright

# A user's Pillow image may be listed twice, and loading it is not thread-safe.
_ONE_USERS_IMAGE_AT_A_TIME = threading.Lock()
# A JPEG's luma is rounded differently from its RGB. Shrinking by this factor hides
# that.
_QUICK_FROM = 3


def decode_file(file: IO[bytes], reading: DecodeSettings) -> Picture:
    """Decodes an open file. An `InputError` gives the cause."""
    file.seek(0)
    prefix = file.read(8)
    try:
        with pillow.captured_warnings() as complaints:
            picture = _decode(file, prefix, reading)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Decoders raise many kinds for a bad file.
        raise InputError(_cause(file, prefix, error)) from error
    return picture.noting(bad_metadata=UserWarning in complaints)


def decode_pillow(image: Image.Image, reading: DecodeSettings) -> Picture:
    """Decodes a Pillow image that the user has opened, and perhaps changed."""
    with _ONE_USERS_IMAGE_AT_A_TIME, pillow.captured_warnings():
        reading.check_size(image.height, image.width)
        try:
            if (content := _untouched_tiff(image)) is None:
                image.load()
                orientation = pillow.orientation(image)
        except Exception as error:
            raise InputError(f"closed, damaged or truncated ({error})") from error
        if content is None and (palette := tiff.short_palette(image)):
            (image := image.copy()).putpalette(palette)
    if content is not None:
        return decode_file(io.BytesIO(content), reading)
    return upright(pillow.from_pillow(image, reading.preprocessing), orientation)


def _untouched_tiff(image: Any) -> bytes | None:
    """Returns the file's bytes if the image is a TIFF that has not been changed.

    Pillow misreads some TIFFs, so those are decoded from their bytes instead.
    """
    if image.format != "TIFF" or image.mode == "P" or image.tell():
        return None
    if image.tile and image.fp:
        image.fp.seek(0)
        return image.fp.read()
    return bytes(image.map) if getattr(image, "map", None) and image.readonly else None


def _decode(file: IO[bytes], prefix: bytes, reading: DecodeSettings) -> Picture:
    if prefix.startswith(tiff.SIGNATURES):
        try:
            image = pillow.open_image(file)
        except (OSError, ValueError, KeyError):
            return tiff.read_tiff(file, reading)
        if not tiff.suits_pillow(image):
            return tiff.read_tiff(file, reading)
        return _decode_opened(image, file, reading)
    try:
        return _decode_opened(pillow.open_image(file), file, reading)
    except ValueError as error:
        if "MAX_TEXT" not in str(error) and "text chunks" not in str(error):
            raise
    return _decode(pillow.without_metadata(file), prefix, reading)


def _decode_opened(image: Any, file: IO[bytes], reading: DecodeSettings) -> Picture:
    preprocessing, full_size, extent = reading.preprocessing, image.size, None
    reading.check_size(image.height, image.width)
    more_pages = getattr(image, "is_animated", False) and image.format != "MPO"
    if image.format in ("JPEG", "MPO") and not jpeg.is_lossless(file):
        extent = _draft(image, preprocessing)
    held = full_size if image.info.get("progressive") else image.size
    with reading.admitted(held[1], held[0]):
        if (values := deep_color(image, file)) is not None:
            picture = from_profiled(
                values, image.info.get("icc_profile"), preprocessing
            )
        else:
            if image.format == "TIFF":  # Left to allocate, it applies Pillow's limit.
                tags = ExifTags.Base.ImageWidth, ExifTags.Base.ImageLength
                size: Any = [image.tag_v2[tag] for tag in tags]
                image.im = Image.new(image.mode, size, None).im
            image.load()
            if palette := tiff.short_palette(image):
                image.putpalette(palette)
            picture = pillow.from_pillow(image, preprocessing, extent)
        orientation = pillow.orientation(image)
        image.close()  # Before the next huge image is admitted.
    if extent:
        picture = picture._replace(size=full_size[::-1])
    return upright(picture, orientation).noting(more_pages=more_pages)


def _draft(image: Any, preprocessing: Preprocessing) -> tuple[float, float] | None:
    """Sets a large JPEG to decode only the scale and the planes that are needed.

    If the scale is reduced, it returns the true size, which may be fractional.
    """
    full_size = image.size
    shape = preprocessing.shape(*full_size[::-1])
    quick = preprocessing.quick and max(full_size) >= _QUICK_FROM * max(shape)
    height, width = ((1 if quick else 4) * side for side in shape)
    profile = image.info.get("icc_profile") if preprocessing.profiles else None
    luma = quick and not (preprocessing.color or transform_for(profile, image.mode))
    size = (width, height) if height * width < math.prod(full_size) else full_size
    box = image.draft("L" if luma else None, size)[1]
    return box[2:] if image.size != full_size else None


def _cause(file: IO[bytes], prefix: bytes, error: Exception) -> str:
    if not prefix:
        return "the file is empty"
    if prefix.startswith(jpeg.SIGNATURE) and (traits := jpeg.unusual(file)):
        return f"not supported: this kind of JPEG ({traits}); convert it to PNG"
    if isinstance(error, UnidentifiedImageError):
        return "not an image in a known format, or damaged"
    return getattr(error, "strerror", None) or f"damaged or truncated ({error})"
