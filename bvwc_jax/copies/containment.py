"""Whether a picture has nothing in it that another lacks. In doubt, it has."""

from typing import NamedTuple

import numpy as np

from bvwc_jax.copies.laying import Laid, blurred
from bvwc_jax.copies.quantisation import bears_marks
from bvwc_jax.host.extras import opencv


class Tolerance(NamedTuple):
    """How two planes are compared, in levels from 0 to 255.

    Attributes:
      sigma: Of the blur.
      least: What noise excuses, at the least.
      most: And at the most.
      share: Of the nearby contrast, what resampling and compression may change.
      mass: The sum of what may lie beyond all that.
    """

    sigma: float
    least: float
    most: float
    share: float
    mass: float = 0


_STROKES = Tolerance(1, 6, 22, 0.22, 25)
_AREAS = Tolerance(3, 3, 9, 0.08, 40)
_COLORS = Tolerance(3, 5, 22, 0.45, 500)
# A palette moves each colour, wherever it is, by up to this. It is also noisy.
_MOST_RECOLORED, _LEAST_PALETTE_NOISE, _BIN = 48, 1.0, 16
_NOISE_PERCENTILE, _NOISE_GAIN = 90, 3.0
_MOST_TONE_SHIFT = 2.5
_LEAST_PAGE, _BLANK = 0.1, 0.7
# A spot is odd if it differs so much more than the spot of this rank.
_SPOT, _ODD, _USUAL_RANK = 12, 1.5, 11
_PLAIN_CONTRAST, _EDGE, _LEAST_ODD = 30, 25, 0.06
_LEAST_GRAIN, _SHARED_GRAIN = 0.1, 0.2
# Of the detail in the octave below, this much beyond the other's resolution is real.
_REAL_DETAIL, _NOISE_ENERGY = 0.1, 1.0


def is_contained(laid: Laid, degraded: bool) -> bool:
    """Whether the other picture can stand for the own one, which may be `degraded`."""
    if _has_own_facts(laid) or not _is_covered(laid) or _is_pasted(laid):
        return False
    own, other = laid.own, laid.other
    if abs(laid.fineness - 1) < 0.002 and _are_siblings(laid, degraded):
        # Saving in the same way changes nothing, so these are two shots.
        tolerance = 1e-3 if own.colorful == other.colorful else 1
        planes = [(laid.ours, laid.theirs), *([laid.chromas] if own.colorful else [])]
        return own.extent == other.extent and all(
            np.abs(x - y).max() <= tolerance for x, y in planes
        )
    if laid.fineness < 0.97 and not _is_enlarged(laid):
        return False
    if laid.fineness > 1.03 and _may_be_source(laid):
        return False
    if not laid.exact and _has_odd_stroke(laid):
        return False
    if abs(np.mean(laid.ours - laid.theirs)) > _MOST_TONE_SHIFT:
        return False
    if not degraded and _has_own_grain(laid):
        return False
    ours, theirs = (
        np.dstack(x) for x in zip((laid.ours, laid.theirs), laid.chromas, strict=True)
    )
    if not _differs(ours, theirs, own.colorful):
        return True
    noise = np.percentile(np.abs(laid.ours - laid.theirs), _NOISE_PERCENTILE)
    palette = (
        own.colorful and abs(laid.fineness - 1) < 0.002 and noise > _LEAST_PALETTE_NOISE
    )
    return bool(palette) and not _differs(ours, _recolored(theirs, ours), True)


def _is_enlarged(laid: Laid) -> bool:
    """A soft photo has no finer detail either, so that alone does not show it."""
    shown = bears_marks(laid) or (
        any(laid.other.facts.camera) and not any(laid.own.facts.camera)
    )
    return shown and not has_finer_detail(laid)


def _may_be_source(laid: Laid) -> bool:
    """Whether it is the older, and the larger one has no more detail."""
    older = laid.own.facts.modified < laid.other.facts.modified
    return older and not has_finer_detail(laid.back)


def _has_odd_stroke(laid: Laid) -> bool:
    """Whether one edge differs far more than others. Resizing treats them all alike."""
    theirs, (rows, columns) = laid.theirs, (np.array(laid.ours.shape) - 4) // _SPOT
    if rows * columns < 4 * _USUAL_RANK:
        return False

    def band(plane: np.ndarray) -> np.ndarray:
        return (blurred(plane, 0.7) - blurred(plane, 3)).ravel()

    # What another filter, or a shift by part of a pixel, would change.
    fine = blurred(theirs, 0.7)
    changes = theirs - fine, fine - blurred(theirs, 1.4), *np.gradient(theirs)
    known, apart = np.stack(list(map(band, changes))), band(laid.ours - theirs)
    shares = np.linalg.solve(known @ known.T + np.eye(len(known)), known @ apart)
    rest = (apart - shares.astype(np.float32) @ known).reshape(theirs.shape)
    rest, contrast = np.sqrt(blurred(rest**2, 1)), _contrast(blurred(theirs, 1), 9)
    within = np.s_[2 : 2 + rows * _SPOT, 2 : 2 + columns * _SPOT]
    odd = (rest / (_PLAIN_CONTRAST + contrast))[within]
    peaks = np.sort(odd.reshape(rows, _SPOT, columns, _SPOT).max((1, 3)), None)
    least = max(_ODD * peaks[-_USUAL_RANK], _LEAST_ODD)
    return bool(np.any((contrast[within] > _EDGE) & (odd > least)))


def _contrast(plane: np.ndarray, side: int) -> np.ndarray:
    cv2, window = opencv(), np.ones((side, side), np.uint8)
    return cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, window)


def _has_own_grain(laid: Laid) -> bool:
    """Whether plain areas are as noisy as the other's, but otherwise: a second shot."""
    smooth = blurred(laid.theirs, 1.5)
    slopes = np.hypot(*np.gradient(smooth)) if min(smooth.shape) > 1 else 0 * smooth
    plain = (slopes := blurred(slopes, 2)) <= np.percentile(slopes, 25)
    ours, theirs = (
        (blurred(x, 0.6) - blurred(x, 1.5))[plain] for x in (laid.ours, laid.theirs)
    )
    own, other = np.mean(ours**2), np.mean(theirs**2)
    shared = np.mean(ours * theirs) > _SHARED_GRAIN * np.sqrt(own * other)
    return bool(other > _LEAST_GRAIN and 0.4 < own / other < 1.6 and not shared)


def _differs(ours: np.ndarray, theirs: np.ndarray, colorful: bool) -> bool:
    parts: list[tuple[int | slice, Tolerance]] = [(0, _STROKES), (0, _AREAS)]
    parts += [(slice(1, 3), _COLORS)] * colorful
    return any(excess(ours[..., i], theirs[..., i], x).sum() > x.mass for i, x in parts)


def _recolored(planes: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Each colour moved as it mostly is. What has moved in the picture is not."""
    steps = (planes // _BIN + [0, _BIN, _BIN]).astype(np.int32)
    bins = (steps @ [1, 4 * _BIN, 16 * _BIN**2]).ravel()
    apart, counts = (like - planes).reshape(-1, 3), np.bincount(bins).clip(1)
    means = np.stack([np.bincount(bins, x) / counts for x in apart.T], 1)
    moves = means.clip(-_MOST_RECOLORED, _MOST_RECOLORED).astype(np.float32)
    return planes + moves[bins].reshape(planes.shape)


def _has_own_facts(laid: Laid) -> bool:
    """More pages, a clip, colour, transparency, more bits, or a camera's metadata."""
    own, other = laid.own, laid.other
    cameras = zip(own.facts.camera, other.facts.camera, strict=True)
    return bool(
        own.has_more
        or (own.colorful and not other.colorful)
        or own.transparent
        or (own.facts.format and own.extent and not other.extent)
        or any(ours is not None and ours != theirs for ours, theirs in cameras)
    )


def _is_covered(laid: Laid) -> bool:
    return bool(laid.inside[1:-1, 1:-1].all())


def _is_pasted(laid: Laid) -> bool:
    """Whether the other may be a page or a screen that shows the own picture."""
    rest = laid.back.ours[~laid.back.inside]
    if rest.size < _LEAST_PAGE * laid.back.inside.size:
        return False
    return bool(np.mean(np.abs(rest - np.median(rest)) < 2) > _BLANK)


def _are_siblings(laid: Laid, degraded: bool) -> bool:
    """Whether the own file is no more lossy than the other, and of the same kind."""
    ours, theirs = laid.own.facts, laid.other.facts
    if not ours.lossy:
        return True
    alike = ours.format == theirs.format and laid.own.size == laid.other.size
    return alike and not degraded and np.array_equal(ours.steps, theirs.steps)  # type: ignore[arg-type]


def excess(ours: np.ndarray, theirs: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """By how much two planes differ beyond what their noise and contrast allow."""
    sigma, least, most, share, _ = tolerance
    side = 2 * round(2 * sigma) + 1
    ours, theirs = blurred(ours, sigma), blurred(theirs, sigma)
    contrast = np.minimum(_contrast(ours, side), _contrast(theirs, side))
    apart = np.abs(ours - theirs)
    noise = _NOISE_GAIN * np.percentile(apart[::2, ::2], _NOISE_PERCENTILE)
    return (apart - np.clip(noise, least, most) - share * contrast).clip(0)


def has_finer_detail(laid: Laid) -> bool:
    """Whether the own picture has detail that is too fine for the other's pixels."""
    if len(laid.own.grey) < 1.02 * len(laid.ours):  # Both were read smaller.
        return True
    beyond, below = band_energies(laid, (1.1, np.inf), (0.5, 1))
    return bool(beyond > _REAL_DETAIL * below + _NOISE_ENERGY)


def band_energies(laid: Laid, *bands: tuple[float, float]) -> list[float]:
    """The own picture's, in frequencies of which 1 is the finest that both can hold."""
    import scipy.fft  # Slow to import.

    power = scipy.fft.dctn(laid.own.grey, norm="ortho") ** 2
    rows, columns = np.indices(power.shape, np.float32, sparse=True)
    reach = np.maximum(rows / len(laid.ours), columns / laid.ours.shape[1])
    return [
        power[(reach > x) & (reach < y)].sum() / power.size + 1e-6 for x, y in bands
    ]
