"""Confidence bounds on held-out scores, from which thresholds are set.

Each bound holds with 90% confidence.
"""

import math

import numpy as np

CONFIDENCE = 0.9

# A standard deviation of fewer values than this is too unreliable.
_LEAST_FOR_SPREAD = 8


def needed_for(share: float) -> int:
    """Returns how many values `upper_bound` needs so as not to extrapolate."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-share))


def upper_bound(values: np.ndarray, trials: float, share: float) -> float:
    """Returns a value that at most this `share` of new values exceeds.

    `trials` is the number of independent values among `values`.

    The bound is an order statistic (Wilks, 1941). With too few values for that, it is
    extrapolated from a normal distribution, and is at least the largest value.
    """
    from scipy import special  # Slow to import, and not needed to predict.

    falling = np.sort(values)[::-1]
    ranks = np.arange(1, len(values) + 1) * trials / len(values)
    sure = special.betainc(ranks, trials - ranks + 1, share) >= CONFIDENCE
    if trials >= needed_for(share) and sure.any():
        return float(falling[sure][-1])
    count = max(trials, _LEAST_FOR_SPREAD)
    shift = -special.ndtri(share) * count**0.5
    factor = special.nctdtrit(count - 1, shift, CONFIDENCE) / count**0.5
    spread = falling.std(ddof=1) if len(falling) > 1 else 0
    return float(max(falling[0], falling.mean() + factor * spread))


def expected_bound(values: np.ndarray, share: float) -> float:
    """Returns the value that a new one exceeds with this probability on average.

    If the values are too few for that, it is the largest of them.
    """
    return float(np.sort(values)[-max(int(share * (len(values) + 1) + 1e-9), 1)])


def predicted_bound(values: np.ndarray, trials: float, share: float) -> float:
    """Returns what a new value exceeds with this probability, if they are Gaussian."""
    from scipy import special

    factor = special.stdtrit(max(trials - 1, 1), 1 - share) * (1 + 1 / trials) ** 0.5
    return float(values.mean() + factor * values.std(ddof=1))


def least_share(hits: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Clopper and Pearson's lower bound on the share of hits."""
    from scipy import special

    lower = special.betaincinv(hits.clip(1e-9), trials - hits + 1, 1 - CONFIDENCE)
    return np.where(hits > 0, lower, 0)
