"""The paired difference between two configs' scores, with its confidence interval."""

from collections.abc import Sequence

import numpy as np

from bvwc_jax.core.types import JsonObject


def paired_difference(
    scores: Sequence[float],
    baseline: Sequence[float],
    test_to_train: float,
    images: int,
) -> JsonObject:
    """The mean of the splits' differences, and its 95% interval.

    Splits share training images, so their differences vary less than new data sets'
    would. The variance is widened by the ratio of test to training images (Nadeau and
    Bengio, 2003). A few splits can agree by chance, so the interval is never narrower
    than the sampling error of that many `images`.
    """
    from scipy import special  # Slow to import.

    differences = np.subtract(scores, baseline)
    mean, count = float(differences.mean()), len(differences)
    variance = (1 / count + test_to_train) * differences.var(ddof=1)
    half = float(special.stdtrit(count - 1, 0.975) * np.sqrt(variance))
    # The configs disagree on at least this share of the images, taken as one or more.
    share = max(abs(mean), 1 / images)
    half = max(half, float(special.ndtri(0.975) * np.sqrt(share / images)))
    return {"mean": mean, "interval": [max(mean - half, -1.0), min(mean + half, 1.0)]}
