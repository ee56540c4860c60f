"""The paired difference between two configs' scores, with its confidence interval."""

from collections.abc import Sequence

import numpy as np

from bvwc_jax.core.types import JsonObject


def paired_difference(
    scores: Sequence[float], baseline: Sequence[float], test_to_train: float
) -> JsonObject:
    """The mean of the splits' differences, and its 95% interval.

    Splits share training images, so their differences vary less than new data sets'
    would. The variance is widened by the ratio of test to training images (Nadeau and
    Bengio, 2003).
    """
    from scipy import special  # Slow to import.

    differences = np.subtract(scores, baseline)
    mean, count = float(differences.mean()), len(differences)
    variance = (1 / count + test_to_train) * differences.var(ddof=1)
    half = float(special.stdtrit(count - 1, 0.975) * np.sqrt(variance))
    return {"mean": mean, "interval": [mean - half, mean + half]}
