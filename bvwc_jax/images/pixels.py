"""Resizes decoded pixels of any type and scales them to the range 0 to 1.

A large image is handled a strip of rows at a time, to bound memory.
"""

import contextlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from bvwc_jax.core.errors import InputError, require
from bvwc_jax.descriptors.canvas import LUMA, TO_PLANES
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.encoder.regions import IGNORED_GREY, covered
from bvwc_jax.images.ranges import Extent, range_for, range_of

_STRIP_PIXELS = 1 << 21
_SLACK = 0.005
_TO_16_BITS, _ALL_16_BITS = (257, 256), Extent(0, 65535, 0, 65535, False)
_HUGE_PIXELS = 32_000_000
_ONE_HUGE_IMAGE_AT_A_TIME = threading.Lock()


class DecodeSettings(NamedTuple):
    """The preprocessing for an image, and the limit on its size."""

    preprocessing: Preprocessing
    max_megapixels: float

    def check_size(self, height: int, width: int) -> None:
        """Refuses an image of no pixels, or of too many."""
        require(height * width, "the image has no pixels")
        if height * width > (limit := round(1e6 * self.max_megapixels)):
            raise InputError(
                f"{width:,} × {height:,} is more than the limit of {limit:,} pixels; "
                "raise runtime.max_megapixels"
            )

    def admitted(self, height: int, width: int) -> Any:
        """Returns a context for decoding, which admits one huge image at a time."""
        self.check_size(height, width)
        huge = height * width > _HUGE_PIXELS
        return _ONE_HUGE_IMAGE_AT_A_TIME if huge else contextlib.nullcontext()


class Picture(NamedTuple):
    """An image ready for describing.

    Attributes:
      pixels: [height, width] grey values.
      chroma: [height, width, 2] red - grey and blue - grey. None for a grey image,
        or if colour was not asked for.
      extent: The range of its stored values, unless it is 8-bit.
      notes: The names of things to warn of, such as "more_pages".
      size: Its (height, width) before it was resized.
    """

    pixels: np.ndarray
    chroma: np.ndarray | None = None
    extent: Extent | None = None
    notes: tuple[str, ...] = ()
    size: tuple[int, ...] = ()

    def noting(self, **facts: Any) -> "Picture":
        """Returns a copy whose notes also name each keyword that is true."""
        holding = tuple(filter(facts.get, facts))
        return self._replace(notes=self.notes + holding) if holding else self

    def resized(self, shape: tuple[int, int]) -> "Picture":
        """Returns a copy at this (height, width)."""
        pixels, chroma = _resize(self.pixels, shape, self.pixels.shape), self.chroma
        if chroma is not None:
            planes = [_resize(x, shape, x.shape) for x in np.moveaxis(chroma, 2, 0)]
            chroma = np.stack(planes, -1).clip(-1, 1)
        return self._replace(pixels=pixels.clip(0, 1), chroma=chroma)

    def ignoring(self, preprocessing: Preprocessing) -> "Picture":
        """Returns a copy whose ignored regions are painted grey."""
        if not preprocessing.ignored:
            return self
        shape, chroma = self.pixels.shape, self.chroma
        inside = covered(preprocessing.ignored, shape, shape, preprocessing.margin)
        return self._replace(
            pixels=np.where(inside, np.float32(IGNORED_GREY), self.pixels),
            chroma=None if chroma is None else chroma * ~inside[..., None],
        )

    def shown(self) -> np.ndarray:
        """The grey pixels, or with chroma [height, width, 3] RGB."""
        if self.chroma is None:
            return self.pixels
        rgb = np.dstack([self.pixels, self.chroma]) @ np.linalg.inv(TO_PLANES)
        return rgb.clip(0, 1).astype(np.float32)


class Strip(NamedTuple):
    """Some rows of an image, with their `Extent` unless white is known to be 255."""

    planes: list[np.ndarray]  # Grey, and perhaps the two of chroma, times alpha.
    alpha: np.ndarray | None
    extent: Extent | None


def upright(picture: Picture, orientation: Any) -> Picture:
    """Applies an EXIF orientation. After shrinking, that needs no large copy."""

    if orientation in (None, 1):
        return picture

    def turn(pixels: np.ndarray | None) -> Any:
        if pixels is None:
            return None
        if orientation in (5, 6, 7, 8):
            pixels = pixels.swapaxes(0, 1)
        if orientation in (2, 3, 6, 7):
            pixels = pixels[:, ::-1]
        if orientation in (3, 4, 7, 8):
            pixels = pixels[::-1]
        return np.ascontiguousarray(pixels)

    size = picture.size[:: -1 if orientation in (5, 6, 7, 8) else 1]
    return Picture(turn(picture.pixels), turn(picture.chroma), *picture[2:4], size)


def check_array(array: np.ndarray) -> None:
    """Refuses what cannot be pixels."""
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported: pixels must be real numbers")
    if array.dtype.kind not in "biuf":
        raise InputError(f"pixels must be real numbers, not {array.dtype}")
    if array.ndim == 3 and array.shape[0] <= 4 < array.shape[2]:
        raise InputError(
            f"shape {array.shape} has its channels first; give "
            "np.moveaxis(array, 0, -1)"
        )
    if array.ndim != 2 and not (array.ndim == 3 and 1 <= array.shape[2] <= 4):
        raise InputError(
            f"shape {array.shape} is not [height, width] or [height, width, 1 to 4 "
            "channels]"
        )


def from_array(
    array: np.ndarray, preprocessing: Preprocessing, premultiplied: bool = False
) -> Picture:
    """Converts an array to a `Picture`. `premultiplied` colours include their alpha."""
    check_array(array)
    if (eight_bits := _as_8_bits(array, preprocessing)) is not None:
        narrow = from_array(eight_bits, preprocessing, premultiplied)
        return narrow._replace(extent=_ALL_16_BITS)
    height, width = array.shape[:2]
    if is_ready(array.shape, preprocessing) and (
        picture := _as_it_is(array, preprocessing)
    ):
        return picture
    has_alpha = array.ndim == 3 and array.shape[2] in (2, 4)
    opaque = None
    if has_alpha and array.dtype not in (bool, np.uint8):
        largest = float(np.nanmax(array[..., -1], initial=0))
        opaque = range_of(0, largest, array.dtype.kind == "f")[1]
    if array.shape[2:] == (4,) and not premultiplied and not is_alpha(array, opaque):
        return from_array(array[..., :3], preprocessing).noting(more_bands=True)
    strips = (
        array_strip(array[top:bottom], preprocessing, opaque, premultiplied)
        for top, bottom in row_ranges(height, width)
    )
    return assemble(strips, height, width, preprocessing)


def _as_8_bits(array: np.ndarray, preprocessing: Preprocessing) -> np.ndarray | None:
    """The 8-bit image that a 16-bit one was made from, if its values prove that."""
    if array.dtype.kind != "u" or array.itemsize != 2 or preprocessing.value_range:
        return None
    for factor in _TO_16_BITS:
        sample = array.ravel()[:: max(array.size // 64, 1)]  # Most fail here.
        if not ((sample % factor).any() or (array % factor).any()) and np.ptp(array):
            return (array // factor).astype(np.uint8)
    return None


def is_alpha(rgba: np.ndarray, opaque: float | None = None) -> bool:
    """Whether the fourth band of an image is alpha, and not a band such as infrared.

    It is alpha if it is opaque somewhere, or if the colour is the same all over.
    """
    somewhere = rgba.dtype == bool or not rgba[..., 3].max() < (opaque or 255)
    return bool(somewhere or not np.ptp(rgba[..., :3], (0, 1)).any())


def is_ready(shape: tuple[int, ...], preprocessing: Preprocessing) -> bool:
    """Whether an image needs no resizing, and gives one plane."""
    plain = len(shape) == 2 or (shape[2] == 3 and not preprocessing.color)
    return plain and preprocessing.shape(*shape[:2]) == shape[:2]


def _as_it_is(array: np.ndarray, preprocessing: Preprocessing) -> Picture | None:
    """A shortcut for 8-bit or unit-range arrays that need no resizing."""
    extent, white = None, np.float32(255)
    if array.dtype != np.uint8:
        if array.dtype.kind != "f" or preprocessing.value_range:
            return None
        low, high = float(array.min()), float(array.max())
        if not 0 <= low <= high <= 1:
            return None
        extent, white = Extent(low, high, low, high, True), np.float32(1)
    grey = array @ LUMA if array.ndim == 3 else array
    pixels = np.divide(grey, white, dtype=np.float32)
    return Picture(pixels, None, extent, (), pixels.shape)


def row_ranges(height: int, width: int) -> Iterator[tuple[int, int]]:
    step = max(1, _STRIP_PIXELS // width)
    return ((top, min(top + step, height)) for top in range(0, height, step))


def chroma_planes(bands: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Red - grey and blue - grey, from differences, so that grey gives exactly 0."""
    red, blue = (bands[band].astype(np.float32) - bands[1] for band in (0, 2))
    # In place, since new memory would cost more than the arithmetic.
    grey = float(LUMA[0]) * red
    grey += float(LUMA[2]) * blue
    red -= grey
    blue -= grey
    return [plane.astype(np.float32, copy=False) for plane in (red, blue)]


def array_strip(
    values: np.ndarray,
    preprocessing: Preprocessing,
    opaque: float | None = None,
    premultiplied: bool = False,
) -> Strip:
    values = np.atleast_3d(values * np.uint8(255) if values.dtype == bool else values)
    alpha, visible = None, values
    if values.shape[2] in (2, 4):
        alpha = values[..., -1].astype(np.float32)
        alpha /= opaque or np.iinfo(values.dtype).max
        alpha = alpha.clip(0, 1)
        visible = values[alpha != 0, :-1]
        values = np.where(alpha[..., None] != 0, values[..., :-1], 0)
    if not np.isfinite(values).all() or (alpha is not None and np.isnan(alpha).any()):
        raise InputError("the image has NaN or infinite pixels")
    grey = values @ LUMA if values.shape[2] == 3 else values[..., 0]
    extent = None
    if values.dtype != np.uint8 and visible.size:
        ends: Any = visible.min(), visible.max()
        ends += (
            _without_strays(values)
            if alpha is None and min(values.shape[:2]) > 1
            else ends
        )
        extent = Extent._make([*map(float, ends), values.dtype.kind == "f"])
        if max(-extent.low, extent.high) > 1e30:
            raise InputError("the image has pixels beyond 1e30, perhaps for no data")
    wanted = preprocessing.color and values.shape[2] == 3
    chroma = chroma_planes(list(np.moveaxis(values, 2, 0))) if wanted else []
    planes = [grey.astype(np.float32), *chroma]
    if alpha is not None and not premultiplied:
        planes = [plane * alpha for plane in planes]
    return Strip(planes, alpha, extent)


def _without_strays(values: np.ndarray) -> tuple[Any, Any]:
    """Returns the range of the values, ignoring isolated hot or dead pixels."""
    pairs = (values[1:], values[:-1]), (values[:, 1:], values[:, :-1])
    low = min(np.maximum(*pair).min() for pair in pairs)
    high = max(np.minimum(*pair).max() for pair in pairs)
    return min(low, high), max(low, high)


def _resize(
    array: np.ndarray, shape: tuple[int, int], extent: tuple[float, float]
) -> np.ndarray:
    if array.shape == shape:
        return array
    box = (0, 0, extent[1], extent[0])
    image = Image.fromarray(array)
    return np.asarray(image.resize(shape[::-1], Image.Resampling.BICUBIC, box))


def assemble(
    strips: Iterable[Strip],
    height: float,
    width: float,
    preprocessing: Preprocessing,
) -> Picture:
    """Resizes strip by strip, scales to [0, 1], and lays the image over white."""
    shape = preprocessing.shape(height, width)
    narrowed, alphas, extents = [], [], list[Extent]()
    for planes, alpha, strip_extent in strips:
        narrow, extent = (len(planes[0]), shape[1]), (len(planes[0]), width)
        if alpha is not None:
            alphas.append(_resize(alpha, narrow, extent))
        narrowed.append([_resize(plane, narrow, extent) for plane in planes])
        extents += [strip_extent] if strip_extent else []
    black, white, stored = 0.0, 255.0, None
    if extents:
        lows, highs, bulk_lows, bulk_highs, kinds = zip(*extents, strict=True)
        stored = Extent(
            min(lows), max(highs), min(bulk_lows), max(bulk_highs), kinds[0]
        )
        black, white = range_for(
            stored, preprocessing.value_range, preprocessing.range_learned
        )

    def joined(parts: Any) -> np.ndarray:
        whole = np.concatenate(parts) if parts[1:] else parts[0]
        return _resize(whole, shape, (height, shape[1]))

    grey, *chroma = map(joined, zip(*narrowed, strict=True))
    cover = joined(alphas) if alphas else 1
    pixels = (grey - black * cover if black else grey) / np.float32(white - black)
    if alphas:
        pixels += 1 - cover
    picture = Picture(pixels, None, stored, size=(round(height), round(width)))
    picture = picture.noting(transparent=alphas and np.min(cover) < 0.5)
    if stored and preprocessing.range_learned:
        slack = _SLACK * (white - black)
        left = stored.bulk_low < black - slack or stored.bulk_high > white + slack
        picture = picture.noting(outside=left)
    elif stored and stored.is_float and not preprocessing.value_range:
        picture = picture.noting(clipped=np.mean(np.abs(pixels - 0.5) > 0.6) > 0.25)
    np.clip(pixels, 0, 1, out=pixels)
    if not any(plane.any() for plane in chroma):
        return picture
    tints = np.stack(chroma, -1)
    tints /= np.float32(white - black)
    return picture._replace(chroma=tints.clip(-1, 1, out=tints))
