"""`evaluate`, which scores a model on labelled images and checks them for leaks."""

import itertools
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.copies.image_groups import ImageGroups
from bvwc_jax.copies.near_duplicates import copies_only
from bvwc_jax.core.errors import plural, require, some
from bvwc_jax.core.types import JsonObject
from bvwc_jax.datasets.dataset import Dataset, Label
from bvwc_jax.datasets.ground_truth import masks_of
from bvwc_jax.datasets.listing import Images
from bvwc_jax.evaluation import leaks
from bvwc_jax.evaluation.metrics import figures
from bvwc_jax.evaluation.pixel_metrics import against_masks
from bvwc_jax.evaluation.provenance import provenance
from bvwc_jax.evaluation.text_summary import summary
from bvwc_jax.heads.head import Head
from bvwc_jax.host.files import PathLike
from bvwc_jax.host.progress import log, quietly
from bvwc_jax.model.model import Model, as_model
from bvwc_jax.runtime.judging import judge_images
from bvwc_jax.training.input_checks import (
    as_dataset,
    warn_of_lone_groups,
    warn_of_one_answer,
)

_MOST_CLASSES_SHOWN = 12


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

    def __repr__(self) -> str:
        return summary(self.metrics, _MOST_CLASSES_SHOWN)


def evaluate(
    model: Model,
    images: Dataset | Images,
    labels: Iterable[Label | Iterable[Label]] | None = None,
    *,
    split: str = "test",
    skip_unreadable: bool = False,
    normal: Label | None = None,
    masks: PathLike | None = None,
) -> Evaluation:
    """Scores a model on labelled images, and checks them for leaks from training.

    Classes are matched by name. If some images were trained on, or are near-duplicates
    of such, the figures are also given without them.

    Args:
      model: A trained model, or its file.
      images: As in `fit`.
      labels: As in `fit`.
      split: Which part to read, if `images` is a folder with splits.
      skip_unreadable: Leave out and count unreadable images, in place of failing.
      normal: For a model of good images alone, the good class, unless it has the name
        of the training folder or one such as "good". All others are anomalous.
      masks: For such a model, the folder of its defects' masks. Without it, they are
        looked for beside the images, and in folders such as "ground_truth".

    Returns:
      The `metrics`, the `dataset` that was scored, and its `scores`.

    Examples:
      >>> evaluation = bv.evaluate(bv.load("model.npz"), "held_out")
      >>> evaluation.metrics["accuracy"] > 0.5, evaluation.metrics["trained_on"]
      (True, 0)
    """
    head, runtime = (model := as_model(model)).head, model.encoder.runtime
    given = as_dataset(images, labels, split=split, classes=head.expected)
    targets, columns = head.match(given.classes, given.targets, normal)
    rows, unknown = _known(given, targets, columns, head)
    given, targets = given.select(rows), targets[rows]
    mapped = head.gives_maps or masks is not None
    masks_of([], masks)  # Fails now if there is no such folder.
    scanned, (scores, _, _, maps) = judge_images(
        model,
        given.images,
        runtime,
        skip_unreadable=skip_unreadable,
        hashed=True,
        maps=mapped,
    )
    matched = Dataset(given.images, head.classes, targets, given.groups)
    warn_of_lone_groups(dataset := matched.select(scanned.rows))
    near_duplicates, near = leaks.look_up(model, scanned)
    preprocessing = model.encoder.preprocessing
    verify = copies_only(scanned, preprocessing, runtime) if head.normal_only else None
    image_groups = ImageGroups(
        dataset, scanned.identities, scanned.thumbnails, near, verify
    )
    with quietly():  # Only a threshold's intervals count related images once.
        group_ids = image_groups.group_ids if head.flagged else None
    seen = leaks.trained_on(model, dataset, scanned)
    groups = model.record.training.get("groups", ())
    metrics = assess(scores, dataset, head, group_ids, near_duplicates, seen, groups)
    metrics |= {"unknown_classes": unknown, "skipped": scanned.skipped}
    metrics["provenance"] = provenance(dataset, [model.config])
    metrics["training_images_known"] = bool(model.training_hashes)
    if mapped:
        truth = dataset.targets[:, 0] > 0, masks
        metrics |= against_masks(
            dataset.images, scanned.sizes, maps, *truth, preprocessing.ignored
        )
    if head.normal_only:
        log.info(
            "The good class is: %s", some(itertools.compress(given.classes, columns))
        )
        kinds = zip(given.classes, given.targets[scanned.rows].T > 0, strict=True)
        metrics["flagged_by_class"] = [
            {
                "class": name,
                "images": len(class_scores),
                "flagged": float(np.mean(class_scores > 0)),
            }
            for name, members in kinds
            if len(class_scores := scores[members, 0])
        ]
    elif "confusion" in metrics:
        warn_of_one_answer(scores, dataset)
    return Evaluation(metrics, dataset, scores)


def assess(
    scores: np.ndarray,
    dataset: Dataset,
    head: Head,
    group_ids: np.ndarray | None,
    near_duplicates: leaks.NearDuplicateNames,
    seen: bool | np.ndarray = False,
    trained_groups: Collection[str] = (),
) -> JsonObject:
    """The content of metrics.json: of all images, and without each kind of leak."""
    every, multilabel = np.arange(len(dataset)), head.multilabel or dataset.multilabel

    def of(rows: np.ndarray) -> JsonObject:
        row_groups = None if group_ids is None else group_ids[rows]
        part = scores[rows], dataset.select(rows)
        return figures(*part, multilabel, head.flagged, row_groups)

    def without(left_out: bool | np.ndarray) -> JsonObject | None:
        return of(every[~left_out]) if 0 < np.sum(left_out) < len(every) else None

    groups = list(map(str, dataset.groups or ()))
    near = np.isin(every, list(near_duplicates or ()))
    shared = sorted(set(trained_groups).intersection(groups))
    return {
        **of(every),
        "classes": list(head.classes),
        "trained_on": int(np.sum(seen)),
        **leaks.named(dataset, near_duplicates, shared),
        "without_training_images": without(seen),
        "without_near_duplicates": without(near | seen) if near_duplicates else None,
        "without_shared_groups": without(np.isin(groups, shared)),
        "unknown_classes": {},
    }


def _known(
    given: Dataset, targets: np.ndarray, columns: list[int | None], head: Head
) -> tuple[np.ndarray, dict[str, int]]:
    """The images that can be scored, and the image counts of unknown classes."""
    foreign = (given.targets > 0) & [column is None for column in columns]
    counts = zip(given.classes, foreign.sum(0).tolist(), strict=True)
    unknown = {str(name): count for name, count in counts if count}
    rows = np.flatnonzero(~foreign.any(1) | (targets > 0).any(1))
    require(
        len(rows) or not unknown,
        f"The model knows none of the classes {some(unknown, 5)}. Its classes are "
        f"{some(head.classes, 5)}.",
    )
    if unknown:
        names, count = some(unknown, 10), plural(len(given) - len(rows), "image")
        log.warning(
            "The model does not know %s: %s left out of the scores.", names, count
        )
    return rows, unknown
