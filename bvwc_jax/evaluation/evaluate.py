"""Scores a model on labelled images."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.walk import Images
from bvwc_jax.errors import InputError
from bvwc_jax.evaluation.metrics import summarize
from bvwc_jax.models.model import Model, check_model, score_images
from bvwc_jax.progress import log, plural, some
from bvwc_jax.training.inputs import as_dataset, warn_of_one_answer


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
) -> Evaluation:
    """Matches classes by name, and scores with and without the training images.

    Args:
      model: A trained model.
      images: As in `fit`.
      labels: As in `fit`.
      split: Which part to read, if `images` is a folder with splits.
      skip_unreadable: Leave out and count unreadable images, in place of failing.

    Returns:
      The `metrics`, the `dataset` that was scored, and its `scores`.
    """
    check_model(model)
    given = as_dataset(images, labels, split=split, classes=model.classes)
    known, unknown = _with_model_classes(given, model)
    scanned, scores = score_images(model, known.images, skip_unreadable, hashed=True)
    dataset = known.select(scanned.rows)
    multilabel = model.multilabel or dataset.multilabel
    if not multilabel:
        warn_of_one_answer(scores, dataset)
    new = np.array([digest not in model.training_hashes for digest in scanned.hashes])
    without = None
    if new.any() and not new.all():
        without = summarize(
            scores[new], dataset.targets[new], model.classes, multilabel
        )
    metrics = {
        **summarize(scores, dataset.targets, model.classes, multilabel),
        "classes": list(model.classes),
        "trained_on": int(np.sum(~new)),
        "without_training_images": without,
        "unknown_classes": unknown,
        "skipped": scanned.skipped,
    }
    return Evaluation(metrics, dataset, scores)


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
