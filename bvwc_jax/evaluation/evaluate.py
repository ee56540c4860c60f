"""Scores a model on labelled images."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.data.dataset import Dataset, Label
from bvwc_jax.data.walk import Images
from bvwc_jax.errors import InputError
from bvwc_jax.evaluation import leaks
from bvwc_jax.evaluation.metrics import figures, flagged_columns
from bvwc_jax.models.model import Model, check_model, score_images
from bvwc_jax.progress import log, plural, some
from bvwc_jax.settings import require
from bvwc_jax.training.decisions import columns_of
from bvwc_jax.training.inputs import as_dataset, warn_of_lone_groups, warn_of_one_answer

_GOOD_NAMES = ("good", "normal", "ok")


class Evaluation(NamedTuple):
    """What `evaluate` gives.

    Attributes:
      metrics: As in metrics.json.
      dataset: The images that were scored, with the model's classes.
      scores: [images, classes].
    """

    metrics: dict[str, Any]
    dataset: Dataset
    scores: np.ndarray


def evaluate(
    model: Model,
    images: Dataset | Images,
    labels: Iterable[Any] | None = None,
    *,
    split: str = "test",
    skip_unreadable: bool = False,
    normal: Label | None = None,
) -> Evaluation:
    """Matches classes by name, and scores with and without what the model has seen.

    Args:
      model: A trained model.
      images: As in `fit`.
      labels: As in `fit`.
      split: Which part to read, if `images` is a folder with splits.
      skip_unreadable: Leave out and count unreadable images, in place of failing.
      normal: For a model of good images alone, the good class, unless it has the name
        of the training folder or one such as "good". All others are anomalous.

    Returns:
      The `metrics`, the `dataset` that was scored, and its `scores`.
    """
    check_model(model)
    require(
        model.normal_only or normal is None,
        "Naming the good class is for a model trained on good images alone.",
    )
    given = as_dataset(images, labels, split=split, classes=expected_classes(model))
    if model.normal_only:
        known, unknown = _good_or_not(given, model, normal), dict[str, int]()
    else:
        known, unknown = _with_model_classes(given, model)
    scanned, scores = score_images(model, known.images, skip_unreadable, hashed=True)
    dataset = known.select(scanned.rows)
    multilabel = model.multilabel or dataset.multilabel
    if not multilabel and not model.normal_only:
        warn_of_one_answer(scores, dataset)
    flagged = flagged_columns(model)
    alike = np.arange(len(dataset))
    if flagged:
        alike = leaks.alike(model, dataset.images)

    def without(left_out: np.ndarray) -> dict[str, Any] | None:
        if left_out.all() or not left_out.any():
            return None
        rows = np.flatnonzero(~left_out)
        return figures(
            scores[rows],
            dataset.select(rows),
            multilabel,
            flagged,
            alike[rows].tolist(),
        )

    seen = np.array([digest in model.training_hashes for digest in scanned.hashes])
    twins = leaks.near_training_images(model, dataset.images)
    near = np.isin(np.arange(len(dataset)), list(twins or ()))
    shared = leaks.shared_groups(model, dataset)
    warn_of_lone_groups(dataset)
    in_shared = np.isin(list(map(str, dataset.groups or ())), shared)
    metrics = {
        **figures(scores, dataset, multilabel, flagged, alike.tolist()),
        "classes": list(model.classes),
        "trained_on": int(seen.sum()),
        "without_training_images": without(seen),
        **leaks.named(dataset, twins),
        "without_near_duplicates": without(near | seen) if twins else None,
        "shared_groups": shared,
        "without_shared_groups": without(in_shared),
        "unknown_classes": unknown,
        "skipped": scanned.skipped,
    }
    if model.normal_only:
        kinds = given.targets[scanned.rows].T > 0
        metrics["flagged_by_class"] = [
            {
                "class": name,
                "images": int(own.sum()),
                "flagged": float(np.mean(scores[own, 0] > 0)),
            }
            for name, own in zip(given.classes, kinds, strict=True)
            if own.any()
        ]
    return Evaluation(metrics, dataset, scores)


def expected_classes(model: Model) -> tuple[Label, ...]:
    """The names that a test set's classes are likely to have."""
    names = model.diagnostics.get("normal_classes", ())
    parts = [part for name in names for part in (name, *str(name).split("/")[::-1])]
    return (*parts, *_GOOD_NAMES) if model.normal_only else model.classes


def _good_or_not(dataset: Dataset, model: Model, normal: Label | None) -> Dataset:
    """The images with the model's two classes."""
    if normal is not None:
        good = columns_of(str(normal), dataset.classes, "--normal")
    else:
        known = {str(name).casefold() for name in expected_classes(model)}
        good = [c for c, x in enumerate(dataset.classes) if str(x).casefold() in known]
    require(
        good,
        f"Which of the classes {some(dataset.classes, 10)} is the good one? Name it by "
        "--normal.",
    )
    log.info("Taking %s as good", some(dataset.classes[c] for c in good))
    bad = np.delete(dataset.targets > 0, good, 1).sum(1) > 0
    targets = np.where(bad[:, None], [1, -1], [-1, 1]).astype(np.int8)
    return Dataset(dataset.images, model.classes, targets, dataset.groups)


def _with_model_classes(
    dataset: Dataset, model: Model
) -> tuple[Dataset, dict[str, int]]:
    """The images that can be scored, and the image counts of unknown classes."""
    # By text too: a folder named 3 is the class 3.
    columns: dict[Any, int] = {str(name): c for c, name in enumerate(model.classes)}
    columns |= {name: c for c, name in enumerate(model.classes)}
    targets = np.full((len(dataset), len(model.classes)), -1, np.int8)
    unknown, foreign = {}, np.zeros(len(dataset), bool)
    for name, column in zip(dataset.classes, dataset.targets.T, strict=True):
        index = columns.get(name, columns.get(str(name)))
        if index is not None:
            targets[:, index] = column
        elif np.any(column > 0):
            unknown[str(name)] = int(np.sum(column > 0))
            foreign |= column > 0
    rows = np.flatnonzero(~foreign | (targets > 0).any(1))
    if unknown and not len(rows):
        raise InputError(
            f"The model knows none of the classes {some(unknown, 5)}. Its classes are "
            f"{some(model.classes, 5)}."
        )
    if unknown:
        log.warning(
            "The model does not know %s: %s left out of the scores.",
            some(unknown, 10),
            plural(len(dataset) - len(rows), "image"),
        )
    matched = Dataset(dataset.images, model.classes, targets, dataset.groups)
    return matched.select(rows), unknown
