"""Opens and decodes images with Pillow, without changing its global settings."""

import contextlib
import io
import struct
import threading
import warnings
from collections.abc import Iterator
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageChops, UnidentifiedImageError

from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.host.extras import heif_opener
from bvwc_jax.images import pixels
from bvwc_jax.images.color_profiles import to_srgb
from bvwc_jax.images.pixels import Picture, Strip, array_strip

_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
_PNG_METADATA = (b"iCCP", b"iTXt", b"tEXt", b"zTXt")
_THREAD = threading.local()


class _WhileDecoding(type):
    def __subclasscheck__(cls, category: type) -> bool:
        if (captured := getattr(_THREAD, "captured", None)) is not None:
            captured.append(category)
        return captured is not None


class _DecodersWarning(Warning, metaclass=_WhileDecoding):
    """A warning filter that matches any category inside `captured_warnings`."""


@contextlib.contextmanager
def captured_warnings() -> Iterator[list[type]]:
    """Collects the warnings of this thread alone, which `catch_warnings` cannot do."""
    if not warnings.filters or warnings.filters[0][2] is not _DecodersWarning:
        warnings.simplefilter("ignore", _DecodersWarning)
    _THREAD.captured = []
    try:
        yield _THREAD.captured
    finally:
        _THREAD.captured = None


def open_image(file: IO[bytes]) -> Image.Image:
    """As `Image.open`, but without its limit on pixels: the caller has its own."""
    file.seek(0)
    prefix = file.read(16)
    Image.preinit()
    for name in _FORMATS:
        if name not in Image.OPEN:
            Image.init()
        factory, accepts = Image.OPEN.get(name, (None, None))
        if factory and accepts and accepts(prefix) is True:
            file.seek(0)
            # AVIF also takes the general brands of HEIF.
            with contextlib.suppress(SyntaxError, IndexError, TypeError, struct.error):
                return factory(file, "")
    if prefix[4:8] == b"ftyp":
        file.seek(0)
        with contextlib.suppress(SyntaxError):
            return heif_opener()(file)
    raise UnidentifiedImageError


def without_metadata(png: IO[bytes]) -> IO[bytes]:
    """Returns a PNG without its text and profile, which Pillow refuses if large."""
    png.seek(0)
    parts = [png.read(8)]
    while head := png.read(8):
        body = png.read(int.from_bytes(head[:4]) + 4)
        parts += [] if head[4:] in _PNG_METADATA else [head, body]
    return io.BytesIO(b"".join(parts))


def orientation(image: Image.Image) -> int | None:
    """The EXIF orientation that is left to apply to a loaded image."""
    try:
        turn = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):  # Viewers ignore damaged EXIF too.
        return None
    return None if image.format == "TIFF" else turn  # Loading has turned a TIFF.


def from_pillow(
    image: Image.Image,
    preprocessing: Preprocessing,
    extent: tuple[float, float] | None = None,
) -> Picture:
    """Converts a loaded Pillow image to a `Picture`, without applying EXIF rotation.

    `extent` is its true (width, height) if a scaled-down JPEG makes that a fraction.
    """
    # Pillow takes every CMYK JPEG to be inverted, as only Adobe's are.
    negative = image.mode == "CMYK" and image.format == "JPEG"
    negative = negative and "adobe" not in image.info
    profile = image.info.get("icc_profile") if preprocessing.profiles else None
    shape = {"L": image.size, "RGB": (*image.size, 3)}.get(image.mode)
    plain = not (profile or extent or image.has_transparency_data)
    if plain and shape and pixels.is_ready(shape, preprocessing):
        grey = np.asarray(image.convert("F") if shape[2:] else image)
        return Picture(grey / np.float32(255), size=grey.shape)

    if image.mode.startswith("I;16") and not image.has_transparency_data:
        return pixels.from_array(np.asarray(image), preprocessing)
    translucent = image.mode == "RGBA" and not image.getchannel("A").histogram()[255]
    if translucent and not pixels.is_alpha(np.asarray(image)):
        picture = from_pillow(image.convert("RGB"), preprocessing, extent)
        return picture.noting(more_bands=True)

    def strip(top: int, bottom: int) -> Strip:
        part = image
        if bottom - top < image.height:  # `crop` would apply Pillow's limit on pixels.
            shape, box = (image.width, bottom - top), (0, top, image.width, bottom)
            part = image.resize(shape, Image.Resampling.NEAREST, box)
        if part.mode.startswith(("I", "F")):
            values = np.asarray(part)
            if "transparency" in image.info:
                values = np.dstack([values, values != image.info["transparency"]])
            return array_strip(values, preprocessing, opaque=1)
        part = to_srgb(ImageChops.invert(part) if negative else part, profile)
        if part.has_transparency_data:
            return array_strip(np.asarray(part.convert("RGBA")), preprocessing)
        if part.mode not in ("L", "RGB"):
            part = part.convert("RGB")
        grey = np.asarray(part.convert("F"))
        wanted = preprocessing.color and part.mode == "RGB"
        chroma = (
            pixels.chroma_planes(list(map(np.asarray, part.split()))) if wanted else []
        )
        return Strip([grey, *chroma], None, None)

    strips = (strip(*rows) for rows in pixels.row_ranges(image.height, image.width))
    width, height = extent or image.size
    return pixels.assemble(strips, height, width, preprocessing)
