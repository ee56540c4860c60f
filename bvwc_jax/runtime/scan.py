"""Reads every image once, so that all faults are known before the long work."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bvwc_jax.data.images import ImageSource, name_of
from bvwc_jax.data.inputs import read_input
from bvwc_jax.data.pixels import Picture
from bvwc_jax.descriptors.precomputed import LocalFeatures
from bvwc_jax.encoder.framing import Framing
from bvwc_jax.errors import InputError
from bvwc_jax.progress import log, plural, progress, some
from bvwc_jax.runtime import parallel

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
      colorful: How many have colour, if it is read.
    """

    rows: list[int]
    images: list[ImageSource]
    hashes: list[str]
    identities: list[str | int]
    skipped: list[str]
    colorful: int


def scan(
    images: Sequence[ImageSource],
    framing: Framing,
    threads: int = 0,
    *,
    skip_unreadable: bool = False,
    across_hosts: bool = False,
) -> Scan:
    """Raises one `InputError` that names every unreadable image, or skips them."""
    if not len(images):
        raise InputError("There are no images.")
    share = parallel.host_share(len(images)) if across_hosts else range(len(images))
    loaded = list(images)
    kept = min(_KEPT_IMAGES, _KEPT_PIXELS // framing.max_side**2)

    def inspect(row: int) -> _Inspected:
        try:
            image = read_input(images[row], framing)
        except InputError as error:
            return _Inspected(fault=str(error))
        if row - share.start < kept:
            loaded[row] = image
        return _of_features(image) if framing.precomputed else _of_picture(image)

    inspected = parallel.thread_map(inspect, share, threads)
    results = list(progress(inspected, "Checking images", len(share)))
    if across_hosts:
        results = [_Inspected(*each) for each in parallel.gather_lists(results)]
    named = [(name_of(images[row], row), each) for row, each in enumerate(results)]
    skipped = [f"{name}: {each.fault}" for name, each in named if each.fault]
    _report_unreadable(skipped, len(images), skip_unreadable)
    if paged := [name for name, each in named if each.more_pages]:
        log.warning("Only the first page is used of %s", some(paged))
    if flat := [name for name, each in named if each.contrast < _FLAT]:
        log.warning(
            "Almost no contrast in %s. If that is wrong for 16-bit or float images, "
            "set image.range.",
            some(flat),
        )
    good = {row: each for row, each in enumerate(results) if not each.fault}
    return Scan(
        list(good),
        [loaded[row] for row in good],
        [each.digest for each in good.values()],
        [each.digest if each.contrast else row for row, each in good.items()],
        skipped,
        sum(each.colorful for each in results),
    )


class _Inspected(NamedTuple):
    digest: str = ""
    contrast: float = 1.0
    colorful: bool = False
    more_pages: bool = False
    fault: str = ""


def _digest(first: np.ndarray, *others: np.ndarray) -> str:
    parts = [str(first.shape).encode(), *(x.tobytes() for x in (first, *others))]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]


def _of_features(image: LocalFeatures) -> _Inspected:
    return _Inspected(_digest(image.descriptors, image.positions, image.size))


def _of_picture(picture: Picture) -> _Inspected:
    planes, colorful = [(picture.pixels * 65535 + 0.5).astype(np.uint16)], False
    if picture.chroma is not None:
        planes.append(np.rint(picture.chroma * 32767).astype(np.int16))
        colorful = bool(np.abs(picture.chroma).max() > _COLORLESS)
    contrast = 1.0 if colorful else float(np.ptp(planes[0])) / 65535
    return _Inspected(_digest(*planes), contrast, colorful, picture.more_pages)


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
