"""Lists all that an image file holds besides its pixels, such as EXIF tags.

Only blocks that are known to be file structure are left out. Every other block is
listed, so that unknown data is never mistaken for no data.
"""

import re
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image, JpegImagePlugin

from bvwc_jax.images import pillow

_LOSSLESS_FORMATS = ("PNG", "BMP", "PPM")
_LOSSLESS_TIFF = ("raw", "tiff_lzw", "tiff_adobe_deflate", "tiff_deflate", "packbits")
# Frame headers of the ordinary processes, Huffman and quantisation tables, restarts.
_JPEG_STRUCTURE = (0xC0, 0xC1, 0xC2, 0xC4, 0xDB, 0xDD)
_START_OF_SCAN, _END_OF_IMAGE, _JFIF, _ADOBE = 0xDA, 0xD9, 0xE0, 0xEE
_AFTER_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7]")
_PNG_STRUCTURE = (b"IHDR", b"PLTE", b"IDAT", b"IEND")
_SUBDIRECTORIES = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo, ExifTags.IFD.Interop)
# These say how the file is laid out, and nothing about the picture.
_LAYOUT_TAGS = (
    *_SUBDIRECTORIES,
    ExifTags.Base.ExifImageWidth,
    ExifTags.Base.ExifImageHeight,
)


class FileMetadata(NamedTuple):
    """What a file holds.

    Attributes:
      plain: Whether it is a single 8-bit JPEG or PNG picture, whose other content is
        all in `fields`.
      lossless: Whether its format is known to store pixels exactly.
      tables: A JPEG's quantisation tables.
      subsampling: A JPEG's chroma subsampling, as Pillow numbers it.
      fields: Its metadata: each EXIF tag with its value, and each other block.
      exif: Its EXIF block as it is stored.
      exif_is_listed: Whether `fields` has all that this block holds.
      from_camera: Whether it names a camera.
    """

    plain: bool = False
    lossless: bool = False
    tables: tuple[tuple[int, ...], ...] = ()
    subsampling: int = 0
    fields: frozenset[Hashable] = frozenset()
    exif: bytes = b""
    exif_is_listed: bool = True
    from_camera: bool = False

    @property
    def coarseness(self) -> int:
        """The sum of a JPEG's quantisation steps for luma. It is 0 for other files."""
        return sum(self.tables[0]) if self.tables else 0

    def has_all_fields_of(self, other: "FileMetadata") -> bool:
        """Whether deleting the other file would lose no metadata."""
        exif = other.exif_is_listed or other.exif == self.exif
        return exif and other.fields <= self.fields


def read_metadata(path: Path) -> FileMetadata:
    """Reads a file's metadata.

    If that fails, the file is removable only if a kept file has the same bytes.
    """
    try:
        with path.open("rb") as file, pillow.captured_warnings() as warnings:
            image = pillow.open_image(file)
            blocks, plain = set[Hashable](), False
            if lister := {"JPEG": _jpeg_blocks, "PNG": _png_blocks}.get(
                str(image.format)
            ):
                file.seek(0)
                blocks = set(lister(file.read()))
                plain = None not in blocks
            exif = image.getexif()
            tags = set(_exif_tags(exif))
            has_thumbnail = bool(exif.get_ifd(ExifTags.IFD.IFD1))
    except Exception:  # Pillow's parsers raise errors of many types.
        return FileMetadata()
    tables = getattr(image, "quantization", {})
    return FileMetadata(
        plain=plain,
        lossless=image.format in _LOSSLESS_FORMATS
        or (image.format == "TIFF" and image.info["compression"] in _LOSSLESS_TIFF),
        tables=tuple(tuple(tables[number]) for number in sorted(tables)),
        subsampling=max(JpegImagePlugin.get_sampling(image), 0),
        fields=frozenset(blocks | tags),
        exif=image.info.get("exif", b""),
        exif_is_listed=not (has_thumbnail or warnings),
        from_camera=ExifTags.Base.Model in exif or ExifTags.Base.Make in exif,
    )


def _exif_tags(exif: Image.Exif) -> Iterator[Hashable]:
    directories = {0: dict(exif)}
    for number in _SUBDIRECTORIES:
        if number in exif or number in directories.get(ExifTags.IFD.Exif, ()):
            directories[number] = exif.get_ifd(number)
    for directory, tags in directories.items():
        for tag, value in tags.items():
            upright = (tag, value) == (ExifTags.Base.Orientation, 1)
            if tag not in _LAYOUT_TAGS and not upright:
                yield int(directory), tag, repr(value)


def _jpeg_blocks(content: bytes) -> Iterator[Hashable]:
    """Yields a JPEG's metadata blocks, and None if it holds anything unexpected.

    The first EXIF block is left to `_exif_tags`.
    """
    start, exif_seen = 2, False
    while content[start] == 0xFF and (marker := content[start + 1]) != _END_OF_IMAGE:
        end = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        body = content[start + 4 : end]
        if marker == _START_OF_SCAN:
            following = _AFTER_SCAN.search(content, end)
            end = following.start() if following else len(content) - 1
        elif marker == _JFIF and body.startswith(b"JFIF\0") and len(body) == 14:
            unit, across, down = body[7], body[8:10], body[10:12]
            if unit or across != down:
                yield "density", unit, across, down
        elif marker == _ADOBE and body.startswith(b"Adobe") and len(body) == 12:
            pass  # It says which colour space the samples are in.
        elif body.startswith(b"Exif\0\0") and marker == 0xE1 and not exif_seen:
            exif_seen = True
        elif marker not in _JPEG_STRUCTURE:
            yield marker, body
        start = end
    if content[start:] != bytes([0xFF, _END_OF_IMAGE]):
        yield None


def _png_blocks(content: bytes) -> Iterator[Hashable]:
    """Yields a PNG's metadata chunks, and None for 16 bits, frames or extra data."""
    start, kind = 8, b""
    while kind != b"IEND" and start < len(content):
        end = start + 12 + int.from_bytes(content[start : start + 4])
        kind, body = content[start + 4 : start + 8], content[start + 8 : end - 4]
        if (kind == b"IHDR" and body[8] > 8) or kind == b"acTL":
            yield None
        elif kind not in _PNG_STRUCTURE:
            yield kind, body
        start = end
    if start != len(content):
        yield None
