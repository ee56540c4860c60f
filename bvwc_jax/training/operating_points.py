"""Computes class weights, and thresholds for a recall, precision or false alarms."""

import math

import numpy as np

from bvwc_jax.configs.sections import SvmSettings
from bvwc_jax.core.errors import InputError, require, some
from bvwc_jax.core.types import JsonObject
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.heads import bounds
from bvwc_jax.heads.head import columns_of
from bvwc_jax.host.progress import log
from bvwc_jax.training import scoring
from bvwc_jax.training.folds import Folds
from bvwc_jax.training.input_checks import check_classes

_USUAL_GOAL = {"false_alarms": 0.05}


def check(dataset: Dataset, settings: SvmSettings) -> None:
    """Fails now for settings that do not fit these classes."""
    check_classes(dataset)
    require(
        settings.goal or not (settings.positive or settings.negative),
        "classifier.positive and negative are for a threshold. Set classifier.recall, "
        "precision or false_alarms too.",
    )
    image_weights(dataset, settings)
    wanted_classes(dataset, settings)


def image_weights(dataset: Dataset, settings: SvmSettings) -> np.ndarray | None:
    """[n] what each image's loss is multiplied by: its classes' greatest weight."""
    if not (stated := settings.class_weights):
        return None
    present, weights = dataset.targets > 0, np.ones(len(dataset.classes))
    if stated == "balanced":
        weights = present.sum(0).mean() / present.sum(0)
    else:
        for name, _, number in (part.rpartition("=") for part in stated.split(",")):
            try:
                weight = float(number)
            except ValueError:
                weight = math.nan
            require(
                name and 1e-3 <= weight <= 1e3,
                "classifier.class_weights must be balanced, or like crack=5,dent=2 "
                f"with weights from 0.001 to 1000, not {stated}.",
            )
            key = "classifier.class_weights"
            weights[columns_of(name, dataset.classes, key)] = weight
    return np.where(present.any(1), (present * weights).max(1), 1).astype(np.float32)


def wanted_classes(dataset: Dataset, settings: SvmSettings) -> list[list[int]]:
    """For each threshold, the classes that it flags."""
    if not settings.goal:
        return []
    every = list(range(len(dataset.classes)))
    if settings.positive:
        columns = columns_of(settings.positive, dataset.classes, "classifier.positive")
    elif settings.negative:
        rest = columns_of(settings.negative, dataset.classes, "classifier.negative")
        columns = [column for column in every if column not in rest]
    elif dataset.multilabel:
        columns = every
    else:
        raise InputError(
            "A threshold needs classifier.positive, the classes to catch, or "
            f"classifier.negative, the good ones. They are {some(dataset.classes, 10)}."
        )
    require(
        columns and (dataset.multilabel or columns != every),
        "A threshold needs a class to catch, and a class to let pass.",
    )
    return [[column] for column in columns] if dataset.multilabel else [columns]


def operating_point(
    scores: np.ndarray, folds: Folds, columns: list[int], settings: SvmSettings
) -> JsonObject:
    """The threshold that flags these classes, from held-out scores."""
    dataset, held = folds.dataset, folds.held
    targets, multilabel = dataset.targets[held], dataset.multilabel
    margins, truth, rows = scoring.decision(scores, targets, columns, multilabel)
    group_ids, assigned = folds.group_ids[held][rows], folds.assigned[held][rows]
    point = threshold_for(settings.goal, margins, truth, group_ids, assigned)
    return {"classes": [dataset.classes[column] for column in columns], **point}


def threshold_for(
    stated: dict[str, float],
    margins: np.ndarray,
    truth: np.ndarray,
    group_ids: np.ndarray,
    assigned: np.ndarray,
) -> JsonObject:
    """Sets a threshold on held-out margins, and returns it with its rates.

    Nine in ten such thresholds meet the `stated` goal on new images.

    With no goal, as a detector may have, it is for a little under 5% false alarms.
    """
    ((goal, rate),), flagged = (asked := stated or _USUAL_GOAL).items(), None
    if goal == "precision":
        threshold, sure = _for_precision(margins, truth, group_ids, rate)
        if not sure:
            message = (
                "No threshold is sure of a precision of %g on these held-out images"
            )
            log.warning(f"{message}, or they are too few: taking the best.", rate)
        # The threshold is picked for its precision, so that must be judged elsewhere.
        flagged = margins > threshold
        for in_fold in (assigned == fold for fold in np.unique(assigned)):
            if truth[~in_fold].any():
                others = margins[~in_fold], truth[~in_fold], group_ids[~in_fold]
                flagged[in_fold] = margins[in_fold] > _for_precision(*others, rate)[0]
    elif goal == "recall":
        name = f"a recall of {rate:g}"
        threshold = -_exceeded_by(-margins[truth], group_ids[truth], 1 - rate, name)
        # Obvious defects widen the spread, which lowers the bound. If the two classes
        # do not overlap, the threshold is not lowered below the highest good score.
        others = margins[~truth]
        if len(others) and others.max() < margins[truth].min():
            threshold = max(threshold, float(others.max()))
    elif not stated:
        # The final codebook differs from those of the folds. That shifts the scores,
        # most of all when the images are few.
        leeway = 2 * margins.std() / len(margins) ** 0.5 + 1e-5
        threshold = bounds.expected_bound(margins, rate) + float(leeway)
        if (trials := scoring.effective_count(group_ids)) < 1 / rate - 1:
            threshold = max(
                threshold, bounds.predicted_bound(margins, trials, rate / 2)
            )
    else:
        name = f"{rate:g} false alarms"
        threshold = _exceeded_by(margins[~truth], group_ids[~truth], rate, name)
    flagged = margins > threshold if flagged is None else flagged
    rates = scoring.rates(flagged, truth, group_ids)
    if not truth.any():  # Good images alone.
        rates |= {"precision": None, "precision_interval": None}
    return {"goal": asked, "threshold": threshold, **rates}


def _exceeded_by(
    values: np.ndarray, group_ids: np.ndarray, share: float, goal: str
) -> float:
    """Returns a threshold that at most this share of new values exceeds."""
    require(len(values), f"There is no held-out image to set {goal} by.")
    trials = scoring.effective_count(group_ids)
    if trials < (needed := bounds.needed_for(share)):
        log.warning(
            "%d different held-out images or groups are too few to be sure of %s, "
            "which takes %d. The threshold leaves a margin beyond them.",
            *(round(trials), goal, needed),
        )
    return bounds.upper_bound(values, trials, share) + 1e-5


def _for_precision(
    margins: np.ndarray, truth: np.ndarray, group_ids: np.ndarray, wanted: float
) -> tuple[float, bool]:
    """Returns the threshold for a precision, and whether it surely reaches that."""
    steps, hits, flagged = scoring.sweep(margins, truth)
    worth = scoring.effective_count(group_ids) / len(group_ids)
    least = bounds.least_share(hits * worth, flagged * worth)
    # Lower the threshold from the best bound until it first fails. Lower ones would
    # pass only by chance.
    best = int(least.argmax())
    passing = int(np.cumprod(least[best:] >= wanted).sum())
    return float(steps[best + max(passing - 1, 0)]) - 1e-5, bool(passing)
