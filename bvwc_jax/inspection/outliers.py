"""Finds the defects that lie among a detector's good images."""

import numpy as np

# In robust standard deviations. Good images seldom reach this.
_FAR_OUT = 5
# The deviation of fewer scores than this is uncertain, so the limit is raised.
_ENOUGH_IMAGES = 30
# Where all images are very alike, a far-out score can still be a harmless one.
_LEAST_SPREAD = 0.1
_LEAST_IMAGES, _MOST_SHARE = 10, 0.2
_MAD_TO_DEVIATION = 1.4826


def outliers(scores: np.ndarray) -> np.ndarray:
    """Marks the held-out scores that lie far above the rest, unless too many do."""
    median = np.median(scores)
    spread = _MAD_TO_DEVIATION * np.median(np.abs(scores - median))
    deviations = _FAR_OUT * max(_ENOUGH_IMAGES / len(scores), 1) ** 0.5
    far = scores > median + deviations * max(spread, _LEAST_SPREAD * max(median, 1))
    return far & (len(scores) >= _LEAST_IMAGES and far.mean() <= _MOST_SHARE)
