"""What a JPEG's quantisation tells of which of two pictures was made from the other."""

import numpy as np

from bvwc_jax.copies.laying import Laid

_MOST_BLOCKS, _LEAST_TELLING = 96, 100
# Steps that are less than this much coarser cannot be told from a file's own.
_COARSER = 1.9
# Rounding the pixels moves a coefficient by less than this.
_ROUNDING = 0.75
_MOST_MISFITS, _FEW_MISFITS = 0.02, 0.004
_SPREAD = np.linspace(-0.4, 0.4, 5)
_SURE, _LEAST_MARKS = 3.5, 0.05
# Resizing leaves so many frequencies of a block's side nearly as they were.
_STEADY = 4


def bears_marks(laid: Laid) -> bool:
    """Whether the own picture has the other JPEG's steps, as a copy of it would."""
    enlarged = laid.fineness < 0.97
    if not (laid.exact or enlarged) or not (found := _coefficients(laid.back)):
        return False
    steps, theirs, ours = found
    own = laid.own.facts.steps
    own = 0 * steps if own is None or enlarged else own
    usable = steps > np.maximum(_COARSER * own, 2)
    usable[0, 0] = False
    if enlarged:
        usable &= np.indices((8, 8)).max(0) < _STEADY
        gain = (ours * theirs).sum(0) / ((theirs**2).sum(0) + 1e-6)
    else:
        # Rounding changes the small ones by too large a share.
        strong = usable & (np.abs(theirs) > 2.5 * steps)
        gain = np.median(ours[strong] / theirs[strong]) if strong.any() else 1
        gain = 1 if abs(gain - 1) < 0.05 else gain
    ours = ours / np.maximum(gain, 0.1)
    # A frequency can tell only if its step is well above what else has changed.
    noise = np.mean(np.minimum((ours - theirs) ** 2, steps**2), 0)
    weights = usable * np.exp(-2 * np.pi**2 * noise / steps**2)
    total, count = 0, 0
    # Spread over its own steps, whose multiples may lie near the other's by chance.
    for share in _SPREAD:
        counts = (ours + share * own) / steps
        telling = (np.abs(counts) > 0.5) / len(_SPREAD)
        total += (telling * np.cos(2 * np.pi * counts)).sum(0)
        count += telling.sum(0)
    least = _SURE * np.sqrt(np.sum(weights**2 * count) / 2)
    least = max(least, _LEAST_MARKS * np.sum(weights * count))
    return bool(
        np.sum(usable * count) > _LEAST_TELLING and np.sum(weights * total) > least
    )


def is_finer(laid: Laid) -> bool:
    """Whether the other is a JPEG that keeps less than the own file can."""
    own, other = laid.own.facts, laid.other.facts
    if own.steps is None or other.steps is None:
        return other.steps is not None and not own.lossy
    return bool(own.steps.sum() < other.steps.sum())


def is_saved_from(laid: Laid) -> bool:
    """Whether the own JPEG is just what saving the other gives, and not the reverse."""
    if not laid.exact or (ours := _misfits(laid)) > _MOST_MISFITS:
        return False
    if (theirs := _misfits(laid.back)) > 2 * ours + _FEW_MISFITS:
        return True
    # Either gives the other, so the finer steps hold nothing more.
    return is_finer(laid) and ours < 2 * theirs + _FEW_MISFITS


def _misfits(laid: Laid) -> float:
    """The share of the own coefficients that rounding the other's would not give."""
    if not (found := _coefficients(laid)):
        return np.inf
    steps, ours, theirs = found
    stored = np.rint(ours / steps) * steps
    # Where decoding has cut off white or a strong colour, what was stored is lost.
    sound = np.abs(ours - stored).max((1, 2)) < 2 * _ROUNDING
    apart = np.abs(stored - theirs)[sound] > steps / 2 + _ROUNDING
    telling = np.count_nonzero(stored[sound])
    return (apart.sum() + 1) / telling if telling > _LEAST_TELLING else np.inf


def _coefficients(laid: Laid) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The own JPEG's [8, 8] steps, and both pictures' [n, 8, 8] DCT in its blocks."""
    import scipy.fft  # Slow to import.

    own = laid.own
    whole = own.is_whole and laid.ours.shape == own.size
    if own.facts.steps is None or not (whole and own.facts.upright):
        return None
    rows, columns = np.minimum(np.array(own.size) // 8, _MOST_BLOCKS)

    def blocks(plane: np.ndarray) -> np.ndarray:
        cut = plane[: 8 * rows, : 8 * columns]
        return cut.reshape(rows, 8, columns, 8).swapaxes(1, 2)

    if not (inside := blocks(laid.inside).all((2, 3))).any():
        return None
    ours, theirs = (
        scipy.fft.dctn(blocks(x)[inside] - 128, axes=(1, 2), norm="ortho")
        for x in (laid.ours, laid.theirs)
    )
    return own.facts.steps.clip(1), ours, theirs
