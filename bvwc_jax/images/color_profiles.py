"""Converts an image that has an ICC colour profile to sRGB."""

import functools
import io
from typing import Any

import numpy as np
from PIL import Image, ImageCms

from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.images.pixels import Picture, from_array
from bvwc_jax.images.ranges import range_of

# The modes that a profile can describe, each with the mode that it becomes.
_RESULTS = {"L": "RGB", "RGB": "RGB", "RGBA": "RGBA", "CMYK": "RGB"}
_INTENT = ImageCms.Intent.RELATIVE_COLORIMETRIC
_SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))


@functools.lru_cache(maxsize=32)
def transform_for(profile: bytes | None, mode: str) -> Any:
    """Returns the transform from a profile to sRGB, or None if none is needed.

    A damaged profile is ignored, as in image viewers.
    """
    if not profile or mode not in _RESULTS:
        return None
    flags = ImageCms.Flags.NOCACHE | ImageCms.Flags.BLACKPOINTCOMPENSATION
    try:  # With no cache of its own, it can serve several threads.
        ends: Any = io.BytesIO(profile), _SRGB, mode, _RESULTS[mode]
        transform = ImageCms.buildTransform(*ends, _INTENT, flags)  # type: ignore
    except ImageCms.PyCMSError:
        return None
    trial = Image.frombytes(mode, (32, 32), np.random.default_rng(0).bytes(4096))
    before, after = (
        np.array(x.convert("RGB"), int) for x in (trial, transform.apply(trial))
    )
    # Most profiles are variants of sRGB itself, which need no transform.
    return transform if np.abs(after - before).max() > 2 else None


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Converts an 8-bit Pillow image from its profile to sRGB."""
    if not profile:
        return image
    if image.mode == "LA":
        shown = to_srgb(image.getchannel("L"), profile).convert("RGB")
        return Image.merge("RGBA", [*shown.split(), image.getchannel("A")])
    if image.has_transparency_data or image.mode == "P":
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    if not (transform := transform_for(profile, image.mode)):
        return image
    shown = transform.apply(image)
    return shown.getchannel("G") if image.mode == "L" else shown


def from_profiled(
    values: np.ndarray,
    profile: bytes | None,
    preprocessing: Preprocessing,
    premultiplied: bool = False,
) -> Picture:
    """Converts [height, width, bands] samples with a colour profile to a `Picture`.

    Grey images of more than 8 bits are measurements, so their values are kept.

    A profile describes the whole range of an integer type, however dark the image is.
    """
    colored = values.ndim == 3 and values.shape[2] >= 3
    known = values.dtype in (np.uint8, np.uint16, np.float32)
    # Pixels that are not finite will be refused.
    if not (
        preprocessing.profiles
        and profile
        and colored
        and known
        and np.isfinite(values).all()
    ):
        return from_array(values, preprocessing, premultiplied)
    if values.dtype.kind == "f":
        white = range_of(0, float(values[..., :3].max()), True)[1]
    else:
        white = np.iinfo(values.dtype).max
    if transform_for(profile, "RGB"):
        import imagecodecs  # Slow to import. Pillow's transforms are of 8 bits.

        how: Any = {"colorspace": "rgb", "outcolorspace": "rgb", "planar": False}
        rgb = values[..., :3].astype(np.float32) / white
        profiles = profile, _SRGB.tobytes()
        shown = imagecodecs.cms_transform(rgb, *profiles, intent=int(_INTENT), **how)
        shown = shown.clip(0, 1) * white + 0.5 * (values.dtype.kind != "f")
        values = np.dstack([shown.astype(values.dtype), values[..., 3:]])
    whole = preprocessing._replace(value_range=preprocessing.value_range or (0, white))
    return from_array(values, whole, premultiplied)
