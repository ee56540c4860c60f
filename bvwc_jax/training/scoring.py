"""The papers' two scores."""

import numpy as np


def mean_class_accuracy(scores: np.ndarray, targets: np.ndarray) -> float:
    """The mean of the accuracies of the classes that have images."""
    truth, guess = targets.argmax(1), scores.argmax(1)
    return float(np.mean([np.mean(guess[truth == c] == c) for c in np.unique(truth)]))


def average_precision(scores: np.ndarray, targets: np.ndarray) -> float:
    """VOC 2007's 11-point interpolated AP of one class. Targets of 0 are left out."""
    order = np.argsort(-scores[targets != 0], kind="stable")
    hits = np.cumsum(targets[targets != 0][order] > 0)
    precision = hits / np.arange(1, len(hits) + 1)
    # In integers: as floats, a recall of 3/10 is below the step 3 × 0.1.
    best = [precision[10 * hits >= step * hits[-1]].max() for step in range(11)]
    return float(np.mean(best))


def mean_average_precision(scores: np.ndarray, targets: np.ndarray) -> float:
    """The mean AP of the classes that have images."""
    present = np.flatnonzero((targets > 0).any(0))
    return float(
        np.mean([average_precision(scores[:, c], targets[:, c]) for c in present])
    )


def headline(scores: np.ndarray, targets: np.ndarray, multilabel: bool) -> float:
    """Mean AP for multi-label data, and otherwise mean per-class accuracy."""
    return (mean_average_precision if multilabel else mean_class_accuracy)(
        scores, targets
    )
