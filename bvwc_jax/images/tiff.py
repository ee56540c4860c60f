"""Decodes TIFFs with deep, signed or unusual samples, which Pillow would misread."""

from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from bvwc_jax.core.errors import InputError
from bvwc_jax.images.color_profiles import from_profiled
from bvwc_jax.images.pixels import DecodeSettings, Picture, upright
from bvwc_jax.images.ranges import range_of

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_PREMULTIPLIED, _ALPHA = 1, 2
_GDAL_NODATA = 42113


def suits_pillow(image: Any) -> bool:
    """Whether it has plain samples of up to 8 bits, or a palette, CMYK or the like."""
    tags, names = image.tag_v2, ExifTags.Base
    kind = tags.get(names.PhotometricInterpretation, _BLACK_IS_ZERO)
    bands = {_WHITE_IS_ZERO: 1, _BLACK_IS_ZERO: 1, _RGB: 3}.get(kind)
    return bands is None or (
        tags.get(names.SamplesPerPixel, 1) == bands
        and max(tags.get(names.BitsPerSample, [1])) <= 8
        and set(tags.get(names.SampleFormat, [1])) == {1}
        and _GDAL_NODATA not in tags
    )


def short_palette(image: Image.Image) -> bytes | None:
    """Returns a TIFF's palette if it is 8-bit, which Pillow would read as black."""
    colors = getattr(image, "tag_v2", {}).get(ExifTags.Base.ColorMap)
    if image.mode not in ("P", "PA") or not colors or max(colors) > 255:
        return None
    return np.array(colors, np.uint8).reshape(3, -1).T.tobytes()


def read_tiff(file: IO[bytes], reading: DecodeSettings) -> Picture:
    """Decodes the first page of a TIFF with tifffile."""
    import tifffile  # Slow to import, and seldom needed.

    file.seek(0)
    with tifffile.TiffFile(file, name="image") as tiff:
        page = tiff.pages.first
        colors, extras = 3 if page.photometric == _RGB else 1, page.extrasamples
        _check_supported(page, colors)
        with reading.admitted(page.imagelength, page.imagewidth):
            planes = page.asarray(squeeze=False)[:, 0]  # Apart, or interleaved.
            values = planes[0] if len(planes) == 1 else np.dstack(list(planes))
            alphas = [
                i for i, extra in enumerate(extras) if extra in (_PREMULTIPLIED, _ALPHA)
            ]
            color, bits = values[..., :colors], int(np.max(page.bitspersample))
            if (nodata := page.tags.valueof(_GDAL_NODATA)) is not None:
                color = _filled(color, float(nodata.replace(",", ".")))
            if page.photometric == _WHITE_IS_ZERO:
                color = _inverted(color, bits, reading.preprocessing.value_range)
            if alphas:
                color = np.dstack([color, values[..., colors + alphas[0]]])
            premultiplied = bool(alphas) and extras[alphas[0]] == _PREMULTIPLIED
            picture = from_profiled(
                color, page.iccprofile, reading.preprocessing, premultiplied
            )
        return upright(picture, page.tags.valueof("Orientation")).noting(
            more_pages=tiff.pages.is_multipage or page.imagedepth > 1,
            more_bands=len(extras) > bool(alphas),
        )


def _check_supported(page: Any, colors: int) -> None:
    if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
        kind = getattr(page.photometric, "name", page.photometric)
        raise InputError(f"not supported: a {kind} TIFF of this depth; save it as RGB")
    further = page.samplesperpixel - colors
    # Extra bands with no declared meaning, or several beside one grey band, may hold
    # the picture itself.
    if further > len(page.extrasamples) or (colors == 1 and further > 1):
        raise InputError(
            f"not supported: a TIFF with {page.samplesperpixel} bands; save one band, "
            "or RGB"
        )


def _filled(values: np.ndarray, nodata: float) -> np.ndarray:
    """Fills each nodata pixel from the nearest valid one, so that no edge is added."""
    if values.dtype.kind == "f":
        marked = (
            np.isnan(values)
            if np.isnan(nodata)
            else np.isclose(values, nodata, 1e-6, 0)
        )
        missing = marked.any(2)
    else:  # A colour can well have 0 in one band.
        missing = (values == nodata).all(2)
    if missing.all():
        return np.zeros_like(values)
    if not missing.any():
        return values
    from scipy import ndimage  # Slow to import.

    nearest = ndimage.distance_transform_edt(
        missing, return_distances=False, return_indices=True
    )
    return values[nearest[0], nearest[1]]


def _inverted(values: np.ndarray, bits: int, limits: tuple[float, ...]) -> np.ndarray:
    if limits and values.dtype != np.uint8:
        return np.float32(sum(limits)) - values
    if values.dtype.kind in "bi":
        return ~values
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    if values.dtype.kind == "f" or high < 2**14:  # As in a 12-bit or 14-bit X-ray.
        ends = range_of(low, high, values.dtype.kind == "f")
        return values.dtype.type(sum(ends)) - values
    return values.dtype.type(2**bits - 1) - values
