import numpy as np
import pytest

from bvwc_jax import Dataset, compute_metrics


@pytest.mark.parametrize(
    ("counts", "rates"),
    [
        ([100] * 9 + [5], [0.98] * 9 + [0.5]),
        ([30] * 10, [0.8] * 10),
        ([5] * 60, [0.9] * 60),
        ([300, 8, 8], [0.9, 0.7, 0.95]),
    ],
)
def test_the_interval_of_mean_class_accuracy_covers_the_truth(counts, rates):
    rng, labels = np.random.default_rng(0), np.repeat(range(len(counts)), counts)
    dataset = Dataset.from_labels(list(map(str, range(len(labels)))), labels.tolist())
    intervals = []
    for _ in range(600):
        wrong = rng.random(len(labels)) > np.array(rates)[labels]
        scores = np.eye(len(counts))[(labels + wrong) % len(counts)]
        intervals.append(
            compute_metrics(scores, dataset)["mean_class_accuracy_interval"]
        )
    low, high = np.transpose(intervals)
    assert np.mean((low <= np.mean(rates)) & (np.mean(rates) <= high)) >= 0.93
    deviation = np.sqrt(np.sum(np.multiply(rates, np.subtract(1, rates)) / counts))
    assert np.mean(high - low) < 1.3 * 2 * 1.96 * deviation / len(counts)
