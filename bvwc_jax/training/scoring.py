"""Accuracy, average precision, recall and false alarms, with confidence intervals."""

import math
from typing import Any

import numpy as np

_MOST_SUSPECTS = 12
_Z_95 = 1.959964


def wilson_interval(share: float, trials: float) -> list[float]:
    """The 95% interval of a proportion. It stays wide at 0 and 1 for few trials."""
    extra = _Z_95**2 / trials
    spread = math.sqrt(extra * share * (1 - share) + extra**2 / 4)
    ends = ((share + extra / 2 + sign * spread) / (1 + extra) for sign in (-1, 1))
    return [min(max(end, 0), 1) for end in ends]


def interval_of_mean(shares: np.ndarray, trials: np.ndarray) -> list[float]:
    """The 95% interval of a mean of proportions, from each one's own variance.

    Two hits and two misses are added in all (Price and Bonett, 2004). Small classes get
    most of them, as they bring most of the variance.
    """
    added = _Z_95**2 * trials**-1.0 / np.sum(trials**-1.0)
    adjusted = (shares * trials + added / 2) / (trials + added)
    # One trial alone shows no variance, so it is given that of the mean.
    rates = np.where(trials < 2, adjusted.mean(), adjusted)
    variances = rates * (1 - rates) / np.maximum(trials + added - 1, 1)
    half = _Z_95 * math.sqrt(variances.sum()) / len(shares)
    low, high = adjusted.mean() - half, adjusted.mean() + half
    mean = shares.mean()
    return [float(max(min(low, mean), 0)), float(min(max(high, mean), 1))]


def effective_count(group_ids: np.ndarray) -> float:
    """Returns the effective number of independent images, given their group ids."""
    sizes = np.unique(group_ids, return_counts=True)[1]
    return float(sizes.sum() ** 2 / np.sum(sizes**2))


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
    by_class = [average_precision(scores[:, c], targets[:, c]) for c in present]
    return float(np.mean(by_class))


def headline(scores: np.ndarray, targets: np.ndarray, multilabel: bool) -> float:
    """Mean AP for multi-label data, and otherwise mean per-class accuracy."""
    metric = mean_average_precision if multilabel else mean_class_accuracy
    return metric(scores, targets)


def decision(
    scores: np.ndarray, targets: np.ndarray, columns: Any, multilabel: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Reduces scores to one decision: whether to flag an image as one of `columns`.

    It returns the margins, which flag above 0, the truth, and the rows that count.
    """
    margins = scores[:, (columns := list(columns))].max(1)
    if not multilabel:
        margins = margins - np.delete(scores, columns, 1).max(1)
    rows = np.flatnonzero(targets[:, columns].any(1))
    return margins[rows], targets[rows][:, columns].max(1) > 0, rows


def sweep(margins: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns the distinct margins in falling order, with the counts at each.

    The counts are of the true positives and of all flagged images.
    """
    order = np.argsort(-margins, kind="stable")
    ends = np.flatnonzero(np.append(np.diff(margins[order]) != 0, True))
    return margins[order][ends], np.cumsum(truth[order])[ends], ends + 1


def areas(margins: np.ndarray, truth: np.ndarray) -> dict[str, float | None]:
    """Returns the area under the ROC curve and the average precision."""
    if truth.all() or not truth.any():
        return {"auc": None, "average_precision": None}
    _, hits, flagged = sweep(margins, truth)
    recalls, alarms = np.r_[0, hits / hits[-1]], np.r_[0, flagged - hits]
    auc = float(np.trapezoid(recalls, alarms / alarms[-1]))
    return {"auc": auc, "average_precision": float(np.diff(recalls) @ (hits / flagged))}


def rates(
    flagged: np.ndarray, truth: np.ndarray, group_ids: np.ndarray
) -> dict[str, Any]:
    """Returns recall, precision and false alarms, with intervals.

    The intervals count the images of a group as one.
    """
    result = dict[str, Any]()
    for name, hits, among in [
        ("recall", flagged, truth),
        ("precision", truth, flagged),
        ("false_alarms", flagged, ~truth),
    ]:
        result[name] = result[f"{name}_interval"] = None
        if among.any():
            result[name] = share = float(hits[among].mean())
            result[f"{name}_interval"] = wilson_interval(
                share, effective_count(group_ids[among])
            )
    return result


def gaps(
    scores: np.ndarray, targets: np.ndarray, multilabel: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns how far each image is from being right, and the class to blame.

    A value above 0 is a mistake.
    """
    if multilabel:
        wrong = np.where(targets, -scores * targets, -np.inf)
    else:
        wrong = np.where(targets > 0, -np.inf, scores - scores[targets > 0][:, None])
    return wrong.max(1), wrong.argmax(1)


def suspect_labels(
    scores: np.ndarray, targets: np.ndarray, multilabel: bool
) -> list[tuple[int, int]]:
    """Returns the images whose labels may be wrong, each with its likelier class."""
    sizes, columns = gaps(scores, targets, multilabel)
    suspects = []
    for row in np.argsort(-sizes, kind="stable")[: np.sum(sizes > 0)]:
        target, column = targets[row, columns[row]], columns[row]
        others = -target * scores[targets[:, column] == -target, column]
        if len(others) and -target * scores[row, column] >= np.quantile(others, 0.25):
            suspects.append((int(row), int(column)))
    return suspects[:_MOST_SUSPECTS]
