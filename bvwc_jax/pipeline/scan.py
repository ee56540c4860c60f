"""Reads every image once, so that all faults are known before the long work."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.channels import reads_color
from bvwc_jax.data.images import ImageSource, name_of, read_picture
from bvwc_jax.data.pixels import Picture, Reading
from bvwc_jax.errors import InputError
from bvwc_jax.pipeline import parallel
from bvwc_jax.progress import log, plural, progress, some

# Enough for a few hundred large photos to be decoded only once.
_KEPT_IMAGES = 512
_KEPT_PIXELS = _KEPT_IMAGES * 300 * 300
_FLAT = 0.02
# A grey picture saved as a colour JPEG strays less than this from grey.
_COLORLESS = 0.02


class Scan(NamedTuple):
    """The readable images, and what is wrong with the others.

    Attributes:
      rows: Indices of the readable images.
      images: Those images, the first few hundred already decoded.
      hashes: Of their pixels as the model sees them, so a renamed copy matches.
      identities: Equal for copies of one image. Blank images are not copies.
      skipped: "name: cause" for each of the others.
      colorful: How many have colour, if the config reads it.
    """

    rows: list[int]
    images: list[ImageSource]
    hashes: list[str]
    identities: list[str | int]
    skipped: list[str]
    colorful: int


def load(source: ImageSource, config: ConfigDict) -> Picture:
    """Reads an image as the config says."""
    image = config.image
    reading = Reading(image.max_side, image.min_side, image.range, reads_color(config))
    return read_picture(source, reading)


def scan(
    images: Sequence[ImageSource],
    config: ConfigDict,
    *,
    skip_unreadable: bool = False,
    across_hosts: bool = False,
) -> Scan:
    """Raises one `InputError` that names every unreadable image, or skips them."""
    if not len(images):
        raise InputError("There are no images.")
    share = parallel.host_share(len(images)) if across_hosts else range(len(images))
    loaded = list(images)
    kept = min(_KEPT_IMAGES, _KEPT_PIXELS // config.image.max_side**2)

    def inspect(row: int) -> tuple[str, str, bool, bool]:
        """Its kind, its hash or fault, and whether it is colourful, and blank."""
        try:
            picture = load(images[row], config)
        except InputError as error:
            return "unreadable", str(error), False, False
        if row - share.start < kept:
            loaded[row] = picture
        levels = (picture.pixels * 65535 + 0.5).astype(np.uint16)
        digest = hashlib.sha256(str(levels.shape).encode())
        digest.update(levels.tobytes())
        colorful = False
        if picture.chroma is not None:
            digest.update(np.rint(picture.chroma * 32767).astype(np.int16).tobytes())
            colorful = bool(np.abs(picture.chroma).max() > _COLORLESS)
        contrast = 1.0 if colorful else float(np.ptp(levels)) / 65535
        kind = "pages" if picture.more_pages else "flat" if contrast < _FLAT else "fine"
        return kind, digest.hexdigest()[:32], colorful, not contrast

    inspected = parallel.thread_map(inspect, share, config.runtime.threads)
    found = list(progress(inspected, "Checking images", len(share)))
    if across_hosts:
        found = parallel.gather_lists(found)

    def names(wanted: str) -> list[str]:
        return [name_of(images[i], i) for i, f in enumerate(found) if f[0] == wanted]

    causes = [cause for kind, cause, *_ in found if kind == "unreadable"]
    skipped = [f"{n}: {c}" for n, c in zip(names("unreadable"), causes, strict=True)]
    _report_unreadable(skipped, len(images), skip_unreadable)
    if paged := names("pages"):
        log.warning("Only the first page is used of %s", some(paged))
    if flat := names("flat"):
        log.warning(
            "Almost no contrast in %s. If that is wrong for 16-bit or float images, "
            "set image.range.",
            some(flat),
        )
    rows = [row for row, (kind, *_) in enumerate(found) if kind != "unreadable"]
    hashes = [found[row][1] for row in rows]
    identities = [row if found[row][3] else found[row][1] for row in rows]
    readable, colorful = [loaded[row] for row in rows], sum(f[2] for f in found)
    return Scan(rows, readable, hashes, identities, skipped, colorful)


def _report_unreadable(problems: list[str], total: int, skip: bool) -> None:
    if not problems:
        return
    count, listed = plural(len(problems), "image"), "\n  ".join(problems)
    if len(problems) == total:
        raise InputError(f"Cannot read {count}:\n  {listed}")
    if not skip:
        raise InputError(
            f"Cannot read {count}:\n  {listed}\nMend or remove them, or give the "
            "command --skip_unreadable."
        )
    log.warning("Skipping %s:\n  %s", count, listed)
