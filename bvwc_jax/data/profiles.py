"""Brings an image that has a colour profile to sRGB, by Little CMS."""

import functools
import io
from typing import Any

import numpy as np
from PIL import Image, ImageCms

from bvwc_jax.data.ranges import range_of

# The modes that a profile can describe, each with the mode that it becomes.
_RESULTS = {"L": "RGB", "RGB": "RGB", "RGBA": "RGBA", "CMYK": "RGB"}
_INTENT = ImageCms.Intent.RELATIVE_COLORIMETRIC
_SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))


@functools.lru_cache(maxsize=32)
def transform_for(profile: bytes | None, mode: str) -> Any:
    """None where there is nothing to do. Viewers pass over a damaged profile too."""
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
    # Most profiles are one of the many spellings of sRGB itself.
    return transform if np.abs(after - before).max() > 2 else None


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """An 8-bit image."""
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


def samples_to_srgb(values: np.ndarray, profile: bytes | None) -> np.ndarray:
    """[height, width, bands] samples. Deep grey ones are measurements, and stay."""
    colored = values.ndim == 3 and values.shape[2] >= 3
    known = values.dtype in (np.uint8, np.uint16, np.float32)
    if not (profile and colored and known and transform_for(profile, "RGB")):
        return values
    import imagecodecs  # Slow to import. Pillow's transforms are of 8 bits.

    # A profile describes the whole range, which 12-bit values in 16 do not fill.
    rgb, how = values[..., :3].astype(np.float32), dict[str, Any](planar=False)
    if not np.isfinite(rgb).all():
        return values  # It will be refused.
    white = range_of(0, float(rgb.max()), values.dtype.kind == "f")[1]
    how |= {"colorspace": "rgb", "outcolorspace": "rgb", "intent": int(_INTENT)}
    shown = imagecodecs.cms_transform(rgb / white, profile, _SRGB.tobytes(), **how)
    shown = shown.clip(0, 1) * white + 0.5 * (values.dtype.kind != "f")
    return np.dstack([shown.astype(values.dtype), values[..., 3:]])
