"""An image in enough detail to see a changed word, and what its file says of it."""

import contextlib
import functools
import os
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.core.errors import InputError
from bvwc_jax.data import pillow
from bvwc_jax.data.images import read_picture
from bvwc_jax.data.pixels import Picture
from bvwc_jax.encoder.framing import Framing
from bvwc_jax.host.files import as_path

_SIDE = 2560
_LOSSY = ("JPEG", "MPO", "WEBP", "AVIF", "HEIF", "GIF", "JPEG2000")
_TAGS = ExifTags.Base
_PLACE = ExifTags.GPS.GPSLatitude, ExifTags.GPS.GPSLongitude
_GREY = 1.5
_END_OF_JPEG, _TAIL = b"\xff\xd9", 1 << 16


class Facts(NamedTuple):
    """Of a file. An array has the defaults.

    Attributes:
      format: Pillow's name for it.
      lossy: Whether saving it may have changed its pixels.
      steps: A JPEG's [8, 8] quantisation of its luma.
      upright: Whether it is stored as it is shown.
      camera: Its make and model, the time of the shot, and its place.
      attached: Whether a JPEG carries more, such as a motion photo's clip.
      modified: Its file's date.
    """

    format: str = ""
    lossy: bool = False
    steps: np.ndarray | None = None
    upright: bool = True
    camera: tuple[Any, ...] = (None,) * 5
    attached: bool = False
    modified: float = 0


class Closeup:
    """Grey and chroma from 0 to 255, at full size up to 2,560 pixels."""

    def __init__(self, picture: Picture, facts: Facts) -> None:
        self.grey, self.facts = picture.pixels * np.float32(255), facts
        chroma = picture.chroma
        self.chroma = None if chroma is None else chroma * np.float32(255)
        self.size, self.extent = tuple(picture.size), picture.extent
        more = {"more_pages", "more_bands"} & {*picture.notes}
        self.has_more = bool(more) or facts.attached
        self.transparent = "transparent" in picture.notes

    @functools.cached_property
    def colorful(self) -> bool:
        """Whether it has more colour than a JPEG gives a grey picture."""
        return self.chroma is not None and bool(
            np.percentile(np.abs(self.chroma), 99.9) > _GREY
        )

    @property
    def is_whole(self) -> bool:
        """Whether its pixels are the file's own."""
        return self.grey.shape == self.size


def read_closeup(source: Any, like: Framing, runtime: Runtime) -> Closeup | None:
    """None if there are no pixels to be had."""
    framing = like.resized(_SIDE, 0, color=True)
    try:
        return Closeup(
            read_picture(source, framing, runtime.max_megapixels), _facts(source)
        )
    except InputError:
        return None


def _facts(source: Any) -> Facts:
    if isinstance(source, Image.Image):
        return _of_image(source)
    if isinstance(source, str | os.PathLike):
        # Pillow does not open every TIFF that can be read.
        with (
            contextlib.suppress(Exception),
            as_path(source).open("rb") as file,
            pillow.overheard(),
        ):
            facts = _of_image(pillow.open_image(file))
            file.seek(max((stat := os.fstat(file.fileno())).st_size - _TAIL, 0))
            ends = file.read().rstrip(b"\0\r\n ").endswith(_END_OF_JPEG)
            attached = facts.attached or (facts.format == "JPEG" and not ends)
            return facts._replace(attached=attached, modified=stat.st_mtime)
    return Facts()


def _of_image(image: Any) -> Facts:
    tables, name = getattr(image, "quantization", None), image.format or ""
    steps = np.reshape(tables[min(tables)], (8, 8)) if tables else None
    facts = Facts(name, name in _LOSSY or image.mode in ("P", "1"), steps)
    facts = facts._replace(attached="mp" in image.info)
    with contextlib.suppress(Exception):  # Damaged EXIF is no EXIF.
        exif = image.getexif()
        shot, place = map(exif.get_ifd, (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo))
        camera = [exif.get(_TAGS.Make), exif.get(_TAGS.Model)]
        camera += [shot.get(_TAGS.DateTimeOriginal), shot.get(_TAGS.SubsecTimeOriginal)]
        camera += [tuple(filter(None, map(place.get, _PLACE)))]
        return facts._replace(
            upright=exif.get(_TAGS.Orientation, 1) == 1,
            camera=tuple(x or None for x in camera),
        )
    return facts
