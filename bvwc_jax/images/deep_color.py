"""Decodes colour images of more than 8 bits, which Pillow would cut to 8."""

import re
from typing import IO, Any

import numpy as np
from PIL import Image

_CODESTREAM = b"\xff\x4f\xff\x51"


def deep_color(image: Any, file: IO[bytes]) -> np.ndarray | None:
    """The samples of an unloaded PNG, PPM or JPEG 2000, if it has such colour."""
    if image.mode not in ("RGB", "RGBA", "LA") or not image.tile:
        return None
    tile = image.tile[0]
    if image.format == "PPM" and tile.codec_name != "raw" and tile.args[1] > 255:
        file.seek(tile.offset)
        return _netpbm(file.read(), image, tile.args[1], tile.codec_name == "ppm_plain")
    if image.format == "PNG" and tile.args.endswith(";16B"):
        return _decoded(file, "png")
    if image.format == "JPEG2000":
        file.seek(0)
        header = file.read(1 << 20).partition(_CODESTREAM)[2]
        if header[38:] and header[38] & 0x7F >= 8:  # The first band's depth, less one.
            return _decoded(file, "jpeg2k")
    return None


def _decoded(file: IO[bytes], codec: str) -> np.ndarray:
    import imagecodecs  # Slow to import.

    file.seek(0)
    return getattr(imagecodecs, f"{codec}_decode")(file.read())


def _netpbm(data: bytes, image: Image.Image, white: int, as_text: bool) -> np.ndarray:
    count = 3 * image.width * image.height
    if as_text:
        values = np.array(re.sub(rb"#.*", b"", data).split()[:count], np.uint16)
    else:
        values = np.frombuffer(data, ">u2", count)
    # As Pillow does for grey.
    scaled = np.rint(np.arange(1 << 16).clip(0, white) * (65535 / white))
    return scaled.astype(np.uint16)[values].reshape(image.height, image.width, 3)
