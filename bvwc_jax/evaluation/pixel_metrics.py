"""Scores a detector's maps against ground-truth masks: pixel AUC and AUPRO."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bvwc_jax.core.errors import InputError, plural, require, some
from bvwc_jax.core.types import JsonObject
from bvwc_jax.datasets.ground_truth import masks_of, read_mask
from bvwc_jax.encoder.regions import covered
from bvwc_jax.heads.coarse_map import CoarseMap
from bvwc_jax.host.files import PathLike
from bvwc_jax.host.progress import log, progress
from bvwc_jax.images.loading import ImageSource
from bvwc_jax.runtime import parallel

_MOST_FALSE = 0.3
# Values are ranked by their leading bits, and so to within 1 in 2,000.
_BITS = 20


def _ranks(values: np.ndarray) -> np.ndarray:
    bits = np.ascontiguousarray(values, np.float32).view(np.int32)
    ordered = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
    return (ordered >> (32 - _BITS)) + (1 << (_BITS - 1))


def pixel_scores(pairs: Iterable[tuple[np.ndarray, ...]]) -> JsonObject:
    """`pixel_auc` and `aupro` of maps with masks. None without both kinds of pixel.

    AUPRO (Bergmann et al., 2021) is the mean share found of each connected defect, over
    false-positive rates from 0 to 0.3. A third array, if given, says which pixels
    count.
    """
    from scipy import ndimage  # Slow to import, and not needed to predict.

    good, bad, regions = np.zeros((3, 1 << _BITS))
    for values, mask, *counted in pairs:
        good_pixels, mask = (x & counted[0] if counted else x for x in (~mask, mask))
        ranks, labels = _ranks(values), ndimage.label(mask, np.ones((3, 3)))[0][mask]
        np.add.at(good, ranks[good_pixels], 1.0)
        np.add.at(bad, ranks[mask], 1.0)
        np.add.at(regions, ranks[mask], 1 / np.bincount(labels)[labels])
    if not (good.any() and bad.any()):
        return {"pixel_auc": None, "aupro": None}
    false, found, overlap = (
        np.r_[0, x[::-1].cumsum()] / x.sum() for x in (good, bad, regions)
    )
    within = false < _MOST_FALSE
    across = np.r_[false[within], _MOST_FALSE]
    up = np.r_[overlap[within], np.interp(_MOST_FALSE, false, overlap)]
    return {
        "pixel_auc": float(np.trapezoid(found, false)),
        "aupro": float(np.trapezoid(up, across) / _MOST_FALSE),
    }


def against_masks(
    images: Sequence[ImageSource],
    sizes: Sequence[Any],
    maps: Sequence[CoarseMap],
    defective: np.ndarray,
    folder: PathLike | None,
    ignored: Sequence[float] = (),
) -> JsonObject:
    """The `pixel_scores`, and the `faulty_masks` whose images those leave out.

    It is empty if no folder is given, and no mask is found.
    """
    rows = np.flatnonzero(defective).tolist()
    files = dict(
        zip(rows, masks_of([images[row] for row in rows], folder), strict=True)
    )
    if not any(files.values()):
        require(
            folder is None,
            f"{folder} has no mask of a defective image. That of CLASS/1.jpg is named "
            "like CLASS/1.png or CLASS/1_mask.png, with or without CLASS.",
        )
        return {}
    faults = {
        row: f"{images[row]} has no mask" for row, file in files.items() if not file
    }

    def pair(row: int) -> Any:
        try:
            file, shape = files.get(row), sizes[row]
            mask = read_mask(file, shape) if file else np.zeros(shape, bool)
        except InputError as error:
            faults[row] = f"{file}: {error}"
        if row in faults:
            return None
        return maps[row].at(shape), mask, ~covered(ignored, shape, shape)

    pairs = parallel.thread_map(pair, range(len(maps)), 0)
    scores = pixel_scores(filter(None, progress(pairs, "Scoring maps", len(maps))))
    named = [faults[row] for row in sorted(faults)]
    if named:
        left = plural(len(named), "image")
        log.warning("The pixels' scores leave out %s: %s", left, some(named, 5))
    return scores | {"faulty_masks": named}
