"""Which of two versions of a picture is the original."""

from collections.abc import Callable

import numpy as np

from bvwc_jax.copies.containment import (
    Tolerance,
    band_energies,
    excess,
    has_finer_detail,
)
from bvwc_jax.copies.laying import Laid, Pair, blurred
from bvwc_jax.copies.quantisation import bears_marks, is_saved_from

# Cameras write these, and exports seldom do.
_CAMERA_FORMATS = ("HEIF", "MPO")
# Against JPEG. Editors export to the last ones.
_RANKS = {"TIFF": 2, "PNG": 1, "BMP": 1, "": 1, "WEBP": -1, "AVIF": -1, "GIF": -2}
_PLAIN = 12
_OUTRIGHT = Tolerance(1, 35, 35, 0.3)


def first_is_better(pair: Pair) -> bool:
    """By the first cue that tells them apart. Each gives the own picture a merit."""
    for cue, least in _CUES:
        if abs(lead := cue(pair.first) - cue(pair.second)) > least:
            return lead > 0
    return True


def is_degraded(worse: Laid, better: Laid) -> bool:
    """Whether it shows signs of having been compressed again."""
    return any(
        cue(better) - cue(worse) > x for cue, x in ((_blocks, 0.08), (_detail, 0.08))
    )


def _holdings(laid: Laid) -> float:
    own = laid.own
    return 4 * own.colorful + 2 * own.transparent + own.has_more


def _generation(laid: Laid) -> float:
    """Below 0 if it shows that it was made from the other."""
    return -1 if bears_marks(laid) else -0.5 * is_saved_from(laid)


def _beyond(laid: Laid) -> float:
    """1 if it shows more than the other, and -1 if that is only a frame or a strip."""
    from scipy import ndimage  # Slow to import.

    outside = ndimage.minimum_filter(~laid.inside, 5)
    if outside.mean() < 0.004:
        return 0
    rim = laid.inside & ndimage.maximum_filter(~laid.inside, 7)
    level = np.median(laid.ours[outside])
    plain, goes_on = (
        np.mean(np.abs(laid.ours[x] - level) < _PLAIN) for x in (outside, rim)
    )
    return -1 if plain > 0.8 and goes_on < 0.7 else 1


def _lettering(laid: Laid) -> float:
    """Where part of the picture differs outright, a caption is in black or white."""
    differs = (excess(laid.ours, laid.theirs, _OUTRIGHT) > 0) & laid.inside
    if not 20 < differs.sum() < 0.3 * differs.size:
        return 0
    rest = np.abs(laid.ours - laid.theirs)[laid.inside]
    if np.percentile(rest, 65) > 4:  # It has changed all over.
        return 0
    return -float(np.mean(np.abs(laid.ours[differs] - 127.5) > 105))


def _blocks(laid: Laid) -> float:
    """Minus how strongly the grid of a JPEG's blocks shows, at one resolution."""
    if abs(laid.fineness - 1) > 0.01 or min(laid.own.grey.shape) < 32:
        return 0
    ratios = []
    for grey in (laid.own.grey, laid.own.grey.T):
        steps = np.sqrt(np.abs(np.diff(grey, axis=0))).mean(1)
        phases = steps[: len(steps) // 8 * 8].reshape(-1, 8).mean(0) + 1e-3
        ratios.append(phases.max() / np.median(phases))
    return -float(np.log(np.mean(ratios)))


def _detail(laid: Laid) -> float:
    """The log of its energy in the finest band that both can hold, against a coarser.

    Blurring, shrinking and enlarging all weaken that band.
    """
    if laid.inside.mean() < 0.97 or not 0.97 < abs(np.linalg.det(laid.matrix)) < 1.03:
        return 0
    fine, coarse = band_energies(laid, (0.4, 0.9), (0.02, 0.2))
    return float(np.log(fine / coarse))


def _resolution(laid: Laid) -> float:
    """Its pixels, if it has real detail for them."""
    return float(laid.fineness < 0.97 and has_finer_detail(laid))


def _size(laid: Laid) -> float:
    """Far more pictures are shrunk than enlarged, and the larger holds the smaller."""
    return float(laid.fineness < 0.97)


def _camera(laid: Laid) -> float:
    return sum(x is not None for x in laid.own.facts.camera)


def _of_a_camera(laid: Laid) -> float:
    return float(laid.own.facts.format in _CAMERA_FORMATS)


def _format(laid: Laid) -> float:
    return _RANKS.get(laid.own.facts.format, 0) + 4 * bool(laid.own.extent)


def _age(laid: Laid) -> float:
    return -laid.own.facts.modified


def _range(laid: Laid) -> float:
    """Changing the tones narrows a picture's range, or cuts it off."""
    pixels = blurred(laid.ours, 0.7)[laid.inside]
    counts = np.bincount((pixels / 4).clip(0, 63).astype(int)) / max(len(pixels), 1)
    return float(-np.sum(counts * np.log(counts + 1e-9)))


# Each with the least difference that counts.
_CUES: list[tuple[Callable[[Laid], float], float]] = [
    (_generation, 0),
    (_beyond, 0),
    (_holdings, 0),
    (_lettering, 0.3),
    (_resolution, 0),
    (_camera, 0),
    (_blocks, 0.12),
    (_detail, 0.25),
    (_of_a_camera, 0),
    (_blocks, 0.05),
    (_range, 0.04),
    (_size, 0),
    (_format, 0),
    (_detail, 0.05),
    (_age, 0),
]
