"""Scores with their uncertainty, as plain JSON values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bvwc_jax.data.dataset import Dataset, Label
from bvwc_jax.settings import require
from bvwc_jax.training import scoring

_Z_95 = 1.959964


def wilson_interval(share: float, trials: float) -> list[float]:
    """The 95% interval of a proportion. It stays wide at 0 and 1 for few trials."""
    extra = _Z_95**2 / trials
    spread = math.sqrt(extra * share * (1 - share) + extra**2 / 4)
    return [
        min(max((share + extra / 2 + sign * spread) / (1 + extra), 0), 1)
        for sign in (-1, 1)
    ]


def compute_metrics(scores: Any, dataset: Dataset) -> dict[str, Any]:
    """Returns the figures of metrics.json for [n, classes] scores of a `Dataset`."""
    scores = np.asarray(scores)
    require(
        scores.shape == dataset.targets.shape,
        f"The scores must have the shape {dataset.targets.shape}, not {scores.shape}.",
    )
    return summarize(scores, dataset.targets, dataset.classes, dataset.multilabel)


def summarize(
    scores: np.ndarray, targets: np.ndarray, classes: Sequence[Label], multilabel: bool
) -> dict[str, Any]:
    """All metrics of [n, classes] scores. Shares run from 0 to 1."""
    present = targets > 0
    best = scores.argmax(1)[:, None] == np.arange(len(classes))
    chosen = (scores > 0) & (targets != 0) if multilabel else best
    counts, hits = present.sum(0), (present & chosen).sum(0)
    per_class = [
        {
            "class": name,
            "images": int(n),
            "precision": _ratio(h, k),
            "recall": _ratio(h, n),
        }
        for name, n, h, k in zip(classes, counts, hits, chosen.sum(0), strict=True)
    ]
    if multilabel:
        for c, row in enumerate(per_class):
            row["average_precision"] = (
                scoring.average_precision(scores[:, c], targets[:, c])
                if counts[c]
                else None
            )
        mean = scoring.mean_average_precision(scores, targets) if counts.any() else None
        return {
            "images": len(scores),
            "mean_average_precision": mean,
            "average_precision_method": "VOC 2007, 11-point interpolated",
            "per_class": per_class,
        }

    accuracy = float(hits.sum() / len(scores))
    balanced = scoring.mean_class_accuracy(scores, targets)
    # A mean over classes of unequal size is as certain as this many equal trials.
    effective = np.count_nonzero(counts) ** 2 / np.sum(1 / counts[counts > 0])
    return {
        "images": len(scores),
        "accuracy": accuracy,
        "accuracy_interval": wilson_interval(accuracy, len(scores)),
        "mean_class_accuracy": balanced,
        "mean_class_accuracy_interval": wilson_interval(balanced, float(effective)),
        "per_class": per_class,
        "confusion": (present.T.astype(int) @ best).tolist(),
    }


def _ratio(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None


def percent(share: float | None) -> str:
    """Gives "87.5%", or a dash for what cannot be known."""
    return "–" if share is None else f"{100 * share:.1f}%"


def headlines(metrics: dict[str, Any]) -> list[tuple[str, str]]:
    """The main figures, each as a name and a text."""
    if "mean_average_precision" in metrics:
        return [
            (
                "Mean average precision (VOC 2007, 11-point)",
                percent(metrics["mean_average_precision"]),
            )
        ]
    names = {"accuracy": "Accuracy", "mean_class_accuracy": "Mean per-class accuracy"}
    lines = []
    for key, name in names.items():
        low, high = map(percent, metrics[f"{key}_interval"])
        lines.append((name, f"{percent(metrics[key])} (95% interval {low} to {high})"))
    return lines
