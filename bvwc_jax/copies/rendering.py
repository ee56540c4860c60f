"""Proves that one file is a smaller or more compressed version of another.

The file is recreated: the other picture is resized, and saved with the file's own JPEG
tables. In every block of every colour plane, the file may differ from that picture by
little more than this saving does.
"""

import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageChops, ImageOps

from bvwc_jax.copies.file_metadata import FileMetadata
from bvwc_jax.host.extras import opencv
from bvwc_jax.images import pillow

_BLOCK = 8
# The error that rounding adds to a block and to a whole picture, in grey levels.
_BLOCK_ROUNDING, _MEAN_ROUNDING = 0.8, 0.1
# Programs resize in slightly different ways. They may differ by this share of what the
# softest and the sharpest of the usual filters differ by.
_BLOCK_RESAMPLING, _MEAN_RESAMPLING = 0.5, 0.15
# To suspect that the larger picture is an enlargement, a rough match is enough.
_ANY_RESAMPLING = 1.0
# The source's noise adds to the error, and also moves values to other steps.
_NOISE_GAIN = 1.5
# Saving with finer JPEG steps normally changes a picture less. If it does not, the
# picture was already quantised by the coarser steps.
_FINER, _LEAST_GAIN = 0.8, 1.05
# The sharpest and the softest come first.
_FILTERS = [
    Image.Resampling[name]
    for name in ("LANCZOS", "BILINEAR", "BICUBIC", "HAMMING", "BOX", "NEAREST")
]


class ImageFile(NamedTuple):
    """A file, its size as it is shown, and what it holds."""

    path: Path
    width: int
    height: int
    metadata: FileMetadata


def could_stand_for(kept: ImageFile, copy: ImageFile) -> bool:
    """Whether `kept` could replace `copy`, going by their sizes and metadata."""
    ours, theirs = copy.metadata, kept.metadata
    if not (ours.plain and theirs.has_all_fields_of(ours)):
        return False
    if theirs.coarseness > ours.coarseness or (ours.lossless and not theirs.lossless):
        return False
    if (copy.width, copy.height) == (kept.width, kept.height):
        return ours.coarseness > theirs.coarseness
    # Each side may have been rounded.
    stretch = abs(copy.width * kept.height - copy.height * kept.width)
    smaller = copy.width <= kept.width and copy.height <= kept.height
    return smaller and stretch <= kept.width + kept.height


def is_rendering(copy: ImageFile, kept: ImageFile) -> bool:
    """Whether `copy` can be made from `kept`, and `kept` was not made from `copy`."""
    if not could_stand_for(kept, copy):
        return False
    small, large = _opaque_pixels(copy.path), _opaque_pixels(kept.path)
    if not (small and large) or large.mode == "P":
        return False
    if small.getexif().get(ExifTags.Base.Orientation, 1) == 1:
        large = ImageOps.exif_transpose(large)
    small, large = small.convert("RGB"), large.convert("RGB")
    forward = _Rerendering(small, copy.metadata, large, kept.metadata)
    return (
        forward.matches_on_average(_MEAN_RESAMPLING)
        and forward.matches_in_every_block()
        and not forward.source_shows_steps()
        and not _Rerendering(
            large, kept.metadata, small, FileMetadata()
        ).matches_on_average(_ANY_RESAMPLING)
    )


def _opaque_pixels(path: Path) -> Image.Image | None:
    try:
        with path.open("rb") as file, pillow.captured_warnings():
            (image := pillow.open_image(file)).load()
    except (OSError, ValueError, SyntaxError):
        return None
    if image.mode not in ("L", "LA", "P", "RGB", "RGBA"):
        return None
    if image.has_transparency_data:
        least, _ = image.convert("RGBA").getchannel("A").getextrema()
        return image if least == 255 else None
    return image


class _Rerendering:
    """Compares a `picture` with its `source`, resized and saved as the picture was."""

    def __init__(
        self,
        picture: Image.Image,
        metadata: FileMetadata,
        source: Image.Image,
        source_metadata: FileMetadata,
    ) -> None:
        self._metadata, self._resized = metadata, source
        self._resampling: np.ndarray | float = 0
        self._noise: np.ndarray | float = 0
        if source.size != picture.size:
            sharp, soft = (source.resize(picture.size, x) for x in _FILTERS[:2])
            self._resampling = _block_errors(sharp, soft)
            # If both are exports of one master, the source has noise of its own.
            again = _saved(ImageChops.offset(source, _BLOCK // 2), source_metadata)
            again = ImageChops.offset(again, -_BLOCK // 2).resize(
                picture.size, _FILTERS[0]
            )
            self._noise = _block_errors(again, sharp)
            self._resized = min(
                itertools.chain([sharp, soft], _other_resizings(source, picture.size)),
                key=lambda resized: _distance(picture, _saved(resized, metadata)),
            )
        self._error = _block_errors(picture, self._resized)
        saving = _block_errors(_saved(self._resized, metadata), self._resized)
        self._excess = self._error - np.hypot(saving, _NOISE_GAIN * self._noise)

    def matches_on_average(self, resampling: float) -> bool:
        """Whether no faint change, such as sharpening, lies over the whole picture."""
        excess = self._excess - resampling * self._resampling
        return bool(np.all(excess.mean((1, 2)) <= _MEAN_ROUNDING))

    def matches_in_every_block(self) -> bool:
        """Whether no single block differs, as it would for a changed digit."""
        excess = self._excess - _BLOCK_RESAMPLING * self._resampling - self._noise
        return bool(np.all(excess <= _BLOCK_ROUNDING))

    def source_shows_steps(self) -> bool:
        """Whether the source shows the picture's JPEG quantisation, so came from it."""
        finer = _block_errors(
            _saved(self._resized, self._metadata, _FINER), self._resized
        )
        gains_little = self._error[0].mean() < _LEAST_GAIN * finer[0].mean()
        return bool(self._metadata.tables and gains_little)


def _saved(
    image: Image.Image, like: FileMetadata, step_factor: float = 1
) -> Image.Image:
    if not like.tables:
        return image
    tables = np.rint(step_factor * np.array(like.tables)).astype(int).tolist()
    image.save(
        file := io.BytesIO(), "JPEG", qtables=tables, subsampling=like.subsampling
    )
    return pillow.open_image(file)


def _other_resizings(
    image: Image.Image, size: tuple[int, int]
) -> Iterator[Image.Image]:
    for method in _FILTERS[2:]:
        yield image.resize(size, method)
    cv2, pixels = opencv(), np.asarray(image)
    for method in (cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC):
        yield Image.fromarray(cv2.resize(pixels, size, interpolation=method))


def _distance(first: Image.Image, second: Image.Image) -> float:
    return opencv().norm(np.asarray(first), np.asarray(second))


def _block_errors(first: Image.Image, second: Image.Image) -> np.ndarray:
    """[3, rows, columns] the root mean square difference of Y, Cb and Cr by block."""
    errors = []
    planes = (image.convert("YCbCr").split() for image in (first, second))
    for ours, theirs in zip(*planes, strict=True):
        squares = (np.asarray(ours, np.float32) - np.asarray(theirs)) ** 2
        errors.append(np.sqrt(np.asarray(Image.fromarray(squares).reduce(_BLOCK))))
    return np.stack(errors)
