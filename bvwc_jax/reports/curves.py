"""Draws the ROC, precision-recall and calibration curves of the evaluation report."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.training import scoring

_BINS, _LEAST_IN_A_BIN = 10, 10
_BLUE, _GREY = "#2f6fc4", "#9aa4b1"


def curves(
    dataset: Dataset,
    scores: np.ndarray,
    probabilities: np.ndarray | None,
    multilabel: bool,
    flagged: Sequence[Sequence[int]],
) -> list[dict[str, str]]:
    """Each curve's `url` and `caption`. `flagged` has the thresholds' classes."""
    classes, targets = dataset.classes, dataset.targets
    if len(flagged) == 1:
        sides = flagged
        what = f"Flagging {', '.join(str(classes[c]) for c in flagged[0])}."
    elif len(classes) == 2 and not multilabel:
        rarer = int((targets > 0).sum(0).argmin())
        sides, what = [[rarer]], f"Flagging {classes[rarer]}."
    else:
        sides = [[column] for column in range(len(classes))]
        what = "Grey: each class against the rest. Blue: all of them together."
    decisions = [
        scoring.decision(scores, targets, side, multilabel)[:2] for side in sides
    ]
    decisions = [(x, truth) for x, truth in decisions if 0 < truth.sum() < len(truth)]
    if not decisions:
        return []
    margins, truth = map(np.concatenate, zip(*decisions, strict=True))
    areas = scoring.areas(margins, truth)
    roc, precision = _axes("False alarms", "Recall"), _axes("Recall", "Precision")
    roc.plot([0, 1], [0, 1], ":", color=_GREY)
    for of_class in decisions if len(decisions) > 1 else ():
        _draw(roc, precision, *of_class, color=_GREY, linewidth=0.6)
    _draw(roc, precision, margins, truth, color=_BLUE, linewidth=2)
    now = scoring.rates(margins > 0, truth, np.arange(len(truth)))
    roc.plot(now["false_alarms"], now["recall"], "ko")
    precision.plot(now["recall"], now["precision"] or 0, "ko")
    what += " The dot is where the model decides."
    alone = decisions[0] if len(sides) == 1 else None
    mean = areas["average_precision"]
    return [
        _picture(roc, f"ROC: the area is {areas['auc']:.1%}. {what}"),
        _picture(precision, f"The average precision is {mean:.1%}."),
        _calibration(dataset, scores, probabilities, multilabel, alone),
    ]


def _axes(across: str, up: str) -> Any:
    axes = Figure((3.6, 3.3), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.grid(alpha=0.3)
    return axes


def _draw(
    roc: Any, precision: Any, margins: np.ndarray, truth: np.ndarray, **style: Any
) -> None:
    _, hits, flagged = scoring.sweep(margins, truth)
    recalls, alarms = hits / hits[-1], (flagged - hits) / np.sum(~truth)
    roc.plot(np.r_[0, alarms], np.r_[0, recalls], **style)
    shares = np.r_[hits[0] / flagged[0], hits / flagged]
    precision.step(np.r_[0, recalls], shares, **style)


def _calibration(
    dataset: Dataset,
    scores: np.ndarray,
    probabilities: np.ndarray | None,
    multilabel: bool,
    decision: tuple[np.ndarray, np.ndarray] | None,
) -> dict[str, str]:
    values = scores if probabilities is None else probabilities
    targets = dataset.targets
    up = "Share that is right"
    if decision and probabilities is None:
        (stated, right), up = decision, "Share that should be flagged"
    elif multilabel:
        stated, right = values[targets != 0], targets[targets != 0] > 0
    else:
        stated, right = values.max(1), values.argmax(1) == dataset.labels
    count = int(np.clip(len(stated) // _LEAST_IN_A_BIN, 1, _BINS))
    bins = np.array_split(np.argsort(stated), count)
    axes = _axes("Score" if probabilities is None else "Stated probability", up)
    if probabilities is None:
        axes.autoscale(axis="x")
        caption = "Calibration: how far a score can be trusted."
        caption += " Scores are not probabilities."
    else:
        axes.plot([0, 1], [0, 1], ":", color=_GREY)
        caption = "Calibration: probabilities that hold lie on the dotted line."
    means = ([values[x].mean() for x in bins] for values in (stated, right))
    axes.plot(*means, "o-", color=_BLUE)
    return _picture(axes, f"{caption} Each dot has an equal share of the images.")


def _picture(axes: Any, caption: str) -> dict[str, str]:
    axes.figure.savefig(buffer := io.BytesIO(), format="png", dpi=160)
    content = base64.b64encode(buffer.getvalue()).decode()
    return {"url": f"data:image/png;base64,{content}", "caption": caption}
