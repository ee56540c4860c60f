"""Computes the figures of metrics.json, with their intervals, and formats them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bvwc_jax.core.errors import plural, require, some
from bvwc_jax.core.types import JsonObject
from bvwc_jax.datasets.dataset import Dataset, Label
from bvwc_jax.datasets.splits import linked_groups
from bvwc_jax.training import scoring


def compute_metrics(scores: np.typing.ArrayLike, dataset: Dataset) -> JsonObject:
    """Computes the figures of metrics.json from scores that you have already.

    Args:
      scores: [images, classes].
      dataset: The true labels. Its images are not read.

    Returns:
      Accuracies with their intervals and the confusion matrix, or for several labels
      the mean average precision.

    Examples:
      >>> dataset = bv.Dataset.from_labels(["a.jpg", "b.jpg"], ["birch", "oak"])
      >>> bv.compute_metrics([[1, 0], [1, 0]], dataset)["accuracy"]
      0.5
    """
    scores, shape = np.asarray(scores), dataset.targets.shape
    wrong = f"The scores must have the shape {shape}, not {scores.shape}."
    require(scores.shape == shape, wrong)
    return figures(scores, dataset, dataset.multilabel, [])


def figures(
    scores: np.ndarray,
    dataset: Dataset,
    multilabel: bool,
    flagged: Sequence[Sequence[int]],
    group_ids: Any = None,
) -> JsonObject:
    """Returns `summarize`, and the figures of each threshold in `flagged`.

    In a threshold's intervals, each group of images counts once.
    """
    groups = linked_groups(len(dataset), [dataset.groups]) if dataset.groups else None
    result = summarize(scores, dataset.targets, dataset.classes, multilabel, groups)
    points = []
    for columns in flagged:
        decided = scoring.decision(scores, dataset.targets, columns, multilabel)
        margins, truth, rows = decided
        rates = scoring.rates(margins > 0, truth, group_ids[rows])
        names = [dataset.classes[column] for column in columns]
        points.append({"classes": names, **scoring.areas(margins, truth), **rates})
    if len(points) == 1:
        result |= {key: points[0][key] for key in ("auc", "average_precision")}
    return result | ({"operating_points": points} if points else {})


def summarize(
    scores: np.ndarray,
    targets: np.ndarray,
    classes: Sequence[Label],
    multilabel: bool,
    groups: np.ndarray | None = None,
) -> JsonObject:
    """All metrics of [n, classes] scores. Shares run from 0 to 1."""
    present = targets > 0
    best = scores.argmax(1)[:, None] == np.arange(len(classes))
    chosen = (scores > 0) & (targets != 0) if multilabel else best
    counts, hits = present.sum(0), (present & chosen).sum(0)
    precisions, recalls = map(_ratio, hits, chosen.sum(0)), map(_ratio, hits, counts)
    per_class = [
        {"class": name, "images": int(n), "precision": precision, "recall": recall}
        for name, n, precision, recall in zip(
            classes, counts, precisions, recalls, strict=True
        )
    ]
    if multilabel:
        for row, class_scores, truth in zip(
            per_class, scores.T, targets.T, strict=True
        ):
            area = (
                scoring.average_precision(class_scores, truth)
                if row["images"]
                else None
            )
            row["average_precision"] = area
        mean = scoring.mean_average_precision(scores, targets) if counts.any() else None
        return {
            "images": len(scores),
            "mean_average_precision": mean,
            "average_precision_method": "VOC 2007, 11-point interpolated",
            "per_class": per_class,
        }

    accuracy = float(hits.sum() / len(scores))
    balanced = scoring.mean_class_accuracy(scores, targets)
    group_ids = np.arange(len(scores)) if groups is None else groups
    trials = np.array(
        [scoring.effective_count(group_ids[x]) for x in present.T if x.any()]
    )
    shares = hits[counts > 0] / counts[counts > 0]
    interval = scoring.wilson_interval
    return {
        "images": len(scores),
        "accuracy": accuracy,
        "accuracy_interval": interval(accuracy, scoring.effective_count(group_ids)),
        "mean_class_accuracy": balanced,
        "mean_class_accuracy_interval": scoring.interval_of_mean(shares, trials),
        "per_class": per_class,
        "confusion": (present.T.astype(int) @ best).tolist(),
    }


def _ratio(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None


def percent(share: float | None) -> str:
    """Gives "87.5%", or a dash for what cannot be known."""
    return "–" if share is None else f"{100 * share:.1f}%"


def headlines(metrics: JsonObject) -> list[tuple[str, str]]:
    """The main figures, each as a name and a text."""
    lines = []
    if "mean_average_precision" in metrics:
        name = "Mean average precision (VOC 2007, 11-point)"
        lines.append((name, percent(metrics["mean_average_precision"])))
    names = {"accuracy": "Accuracy", "mean_class_accuracy": "Mean per-class accuracy"}
    lines += [
        (name, _rate(metrics, key)) for key, name in names.items() if key in metrics
    ]
    for point in metrics.get("operating_points", []):
        lines += point_lines(point)
    if "pixel_auc" in metrics:
        auc, overlap = percent(metrics["pixel_auc"]), percent(metrics["aupro"])
        lines.append(("Maps against masks", f"pixel AUC {auc}, AUPRO {overlap}"))
    return lines


def cautions(metrics: JsonObject) -> list[tuple[str, list[tuple[str, str]]]]:
    """Returns each reason why the figures may be too high, with corrected ones."""
    count, seen, notes = metrics["near_duplicates"], metrics["trained_on"], []

    def add(key: str, text: str) -> None:
        rest = metrics[f"without_{key}"]
        text += " Without them:" if rest else " That leaves nothing to judge by."
        notes.append((text, headlines(rest) if rest else []))

    if seen:
        images = plural(metrics["images"], "image")
        add("training_images", f"The model was trained on {seen} of these {images}.")
    if count > seen:
        text = f"A leak: of these images, {count:,} had a near-duplicate in training."
        add("near_duplicates", text)
    if shared := metrics["shared_groups"]:
        text = f"A leak: images of the groups {some(shared)} were in training too."
        add("shared_groups", text)
    if faulty := metrics.get("faulty_masks"):
        notes.append((f"The maps' scores leave out images: {some(faulty, 5)}.", []))
    if not metrics["near_duplicates_checked"]:
        text = "Near-duplicates were not looked for: there are no signatures."
        notes.append((text, []))
    return notes


def point_lines(point: JsonObject) -> list[tuple[str, str]]:
    """A threshold's figures, as `headlines` has them."""
    classes = some(point["classes"])
    names = {
        "recall": f"Recall of {classes}",
        "precision": f"Precision of {classes}",
        "false_alarms": "False alarms",
    }
    lines = [
        (name, _rate(point, key))
        for key, name in names.items()
        if point[key] is not None
    ]
    if point.get("auc") is not None:
        auc, precision = percent(point["auc"]), percent(point["average_precision"])
        lines.append(("At any threshold", f"AUC {auc}, average precision {precision}"))
    return lines


def _rate(metrics: JsonObject, key: str) -> str:
    low, high = map(percent, metrics[f"{key}_interval"])
    return f"{percent(metrics[key])} (95% interval {low} to {high})"
