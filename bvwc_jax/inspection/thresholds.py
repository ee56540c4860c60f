"""Sets and moves a detector's two thresholds: on an image's score, and on its map."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.copies.image_groups import ImageGroups
from bvwc_jax.copies.near_duplicates import copies_only
from bvwc_jax.core.errors import require
from bvwc_jax.core.types import JsonObject
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.datasets.listing import Images, list_images
from bvwc_jax.heads.anomaly_map import AnomalyMapHead
from bvwc_jax.heads.coarse_map import CoarseMap
from bvwc_jax.heads.detector import CLASSES, Detector
from bvwc_jax.host.progress import log, quietly
from bvwc_jax.method.model import PureModel
from bvwc_jax.model.encoder import with_record
from bvwc_jax.model.model import Model, as_model
from bvwc_jax.runtime.image_validation import Scan
from bvwc_jax.runtime.judging import judge_images
from bvwc_jax.training import operating_points, scoring

# A model stores the map values that these shares of good pixels exceed.
_SHARES = np.logspace(-8, np.log10(0.5), 40)
# By default a mask marks this share of good pixels, but in a large image no more than
# this many cells.
_USUAL_SHARE, _USUAL_CELLS = 0.001, 8
_LEAST_GOOD, _MOST_NOVEL = 10, 0.05
_FIRST = np.array([1, 0], np.float32)


def held_out(scores: Any, group_ids: Any, maps: Sequence[CoarseMap]) -> JsonObject:
    """Sums up good images' raw scores and maps as JSON, to move thresholds later."""
    good_scores = {
        "scores": np.float64(scores).tolist(),
        "units": np.int64(group_ids).tolist(),
    }
    if not maps:
        return good_scores
    ends = (np.ceil(coarse.extent).astype(int) for coarse in maps)
    cells = [x.values[:h, :w].ravel() for x, (h, w) in zip(maps, ends, strict=True)]
    values = np.quantile(np.concatenate(cells), 1 - _SHARES).tolist()
    share = min(_USUAL_SHARE, _USUAL_CELLS / np.mean(list(map(len, cells))))
    return good_scores | {"pixels": values, "usual_share": float(share)}


def pixel_limit(good_scores: dict[str, Any], share: float = 0) -> float:
    """Returns the map value that this share of the good pixels exceeded."""
    share = share or good_scores["usual_share"]
    return float(np.interp(np.log(share), np.log(_SHARES), good_scores["pixels"]))


class RawScores(NamedTuple):
    """The raw `scores` of some images, their group ids, and which of them are novel."""

    scores: np.ndarray
    group_ids: np.ndarray
    novel: np.ndarray


_NONE = RawScores(np.empty(0), np.empty(0, int), np.empty(0, bool))


def with_thresholds(
    head: AnomalyMapHead | Detector,
    good_scores: dict[str, Any],
    goal: dict[str, float],
    defects: RawScores = _NONE,
) -> tuple[Any, JsonObject]:
    """Returns the head with thresholds for a goal, and diagnostics with its rates."""
    good, group_ids = np.array(good_scores["scores"]), np.array(good_scores["units"])
    truth = np.arange(len(good) + len(defects.scores)) >= len(good)
    novel = np.r_[
        np.isin(np.arange(len(good)), good_scores.get("novel", [])), defects.novel
    ]
    scores = np.r_[good, defects.scores]
    # No threshold lets a novel image pass, so it counts as the worst of its side.
    for side in (x for x in (truth, ~truth) if x.any()):
        scores[side & novel] = scores[side].max()
    all_group_ids = np.r_[group_ids, group_ids.max() + 1 + defects.group_ids]
    point: dict[str, Any]
    # If all the defects are flagged as novel, they say nothing about the threshold.
    if defects.novel.all():
        of_good = {name: rate for name, rate in goal.items() if name != "recall"}
        point = operating_points.threshold_for(
            of_good, scores[~truth], truth[~truth], group_ids, 0 * group_ids
        )
    elif not goal:
        point = {"goal": {}, "threshold": _between(scores, truth)}
    else:
        point = operating_points.threshold_for(
            goal, scores, truth, all_group_ids, 0 * all_group_ids
        )
    # The safety margin below the faintest defect must not flag good parts.
    if "recall" in point["goal"]:
        usual = operating_points.threshold_for(
            {}, good, truth[~truth], group_ids, 0 * group_ids
        )
        floor = min(usual["threshold"], float(scores[truth].min()) - 1e-5)
        point["threshold"] = max(point["threshold"], floor)
    rates = scoring.rates(novel | (scores > point["threshold"]), truth, all_group_ids)
    rates |= {} if truth.any() else {"precision": None, "precision_interval": None}
    point = {"classes": [CLASSES[0]], **point, **rates}
    head = dataclasses.replace(head, bias=-np.float32(point["threshold"]) * _FIRST)
    return _with_mask(head, good_scores), {
        "operating_points": [point],
        "held_out": good_scores,
    }


def _with_mask(head: Any, good_scores: dict[str, Any]) -> AnomalyMapHead | Detector:
    if not head.gives_maps:
        return head
    limit = pixel_limit(good_scores, share := good_scores.get("mask_false_alarms", 0))
    # Unless a rate is asked for, a flagged image always has something in its mask.
    limit = limit if share else min(limit, -head.bias[0])
    return dataclasses.replace(head, mask_limit=np.array(limit, np.float32))


def _between(scores: np.ndarray, truth: np.ndarray) -> float:
    """Returns the threshold with the least sum of miss rate and false alarm rate."""
    steps, hits, flagged = scoring.sweep(scores, truth)
    best = int(np.argmax(hits / truth.sum() - (flagged - hits) / (~truth).sum()))
    return float(steps[best : best + 2].mean()) - 1e-5


def move_threshold(
    model: Model,
    *,
    false_alarms: float | None = None,
    defects: Images | None = None,
    recall: float | None = None,
    good: Images | None = None,
    mask_false_alarms: float | None = None,
) -> Model:
    """Moves a detector's thresholds, without training it again.

    Args:
      model: One that learned from good images alone, or its file.
      false_alarms: The share of good images that may be flagged.
      defects: Images of defects. Without a rate, the threshold lies where the shares
        of missed defects and of false alarms add up to the least.
      recall: The share of such defects to catch.
      good: New good images, in place of those that training held out.
      mask_false_alarms: The share of good pixels that masks may mark.

    Returns:
      A new detector.

    Examples:
      >>> detector = bv.load("good.npz")
      >>> moved = bv.move_threshold(detector, false_alarms=0.2)
      >>> moved.config.classifier.false_alarms
      0.2
    """
    head: Any = (model := as_model(model)).head
    require(
        head.normal_only,
        "Only a detector's threshold can be moved. For a classifier, train again with "
        "--encoder=MODEL, which is quick, and classifier.recall or false_alarms.",
    )
    goal = {"false_alarms": false_alarms, "recall": recall}
    for name, rate in (goal | {"mask_false_alarms": mask_false_alarms}).items():
        valid = rate is None or 0 < rate < 1
        require(valid, f"{name} is a share above 0 and below 1, such as 0.01.")
    stated = {name: rate for name, rate in goal.items() if rate}
    require(len(stated) < 2, "Set false_alarms or recall, not both.")
    require(not recall or defects is not None, "A recall needs images of defects.")
    moves = stated or defects is not None or good is not None
    require(moves or mask_false_alarms, "Give false_alarms, defects or another goal.")

    good_scores = model.diagnostics.get("held_out", {})
    if good is not None:
        if not stated and defects is None:
            stated = _goal_for_good_images(model)
        scanned, new, maps = _judged(model, good)
        seen = len(model.training_hashes.intersection(scanned.hashes))
        require(
            not seen,
            f"The model was trained on {seen} of the good images. Give new ones.",
        )
        require(
            len(set(new.group_ids)) >= _LEAST_GOOD,
            f"A threshold needs {_LEAST_GOOD} or more different good images.",
        )
        require(
            new.novel.mean() <= stated.get("false_alarms", _MOST_NOVEL),
            f"{new.novel.sum()} of the {len(new.novel)} good images are unfamiliar as "
            "a whole, so no threshold lets them pass. The conditions have changed "
            "since training: train again, with images such as these.",
        )
        good_scores = good_scores | held_out(new.scores, new.group_ids, maps or ())
        good_scores["novel"] = np.flatnonzero(new.novel).tolist()
    require(
        good_scores, "This detector keeps no scores of good images. Give some as good."
    )
    if mask_false_alarms:
        require(head.gives_maps, "This detector gives no masks. Train it again.")
        good_scores = good_scores | {"mask_false_alarms": mask_false_alarms}
    if not moves:
        changes: Any = {"diagnostics": model.diagnostics | {"held_out": good_scores}}
        return dataclasses.replace(model, head=_with_mask(head, good_scores), **changes)
    bad = _NONE if defects is None else _judged(model, defects)[1]
    head, diagnostics = with_thresholds(head, good_scores, stated, bad)
    asked = {"classifier.false_alarms": stated.get("false_alarms", 0.0)}
    record = dataclasses.replace(
        model.record,
        asked=model.record.asked | asked,
        diagnostics=model.diagnostics | diagnostics,
    )
    return Model(with_record(model.encoder, record), head, model.reference, record)


def _goal_for_good_images(model: Model) -> dict[str, float]:
    """The model's own rate of false alarms, if it has one, to meet on new images."""
    if rate := model.config.classifier.false_alarms:
        return {"false_alarms": rate}
    points = model.diagnostics.get("operating_points", [])
    if any(point.get("recall") is not None for point in points):
        log.warning(
            "The threshold was set on defects, and is now set on good images alone. "
            "To use both, give the defects again."
        )
    return {}


def _judged(model: Model, images: Images) -> tuple[Scan, RawScores, Any]:
    """Scores images with a detector's thresholds taken out. Their maps come last."""
    head: Any = model.head
    # The novelty of a detector without maps reads its margins, so those must stay.
    bias = 0 * _FIRST if head.gives_maps else head.bias
    bare = dataclasses.replace(head, bias=bias, novelty_limit=None)
    if head.gives_maps:
        bare = dataclasses.replace(bare, mask_limit=np.float32(0))
    encoder, runtime = model.encoder, model.encoder.runtime
    scanned, judged = judge_images(
        PureModel(encoder, bare, model.reference),
        list_images(images),
        runtime,
        novelty=head.reads_novelty,
        maps=head.gives_maps,
        hashed=True,
    )
    count = len(scanned.rows)
    novel = (
        judged.novelty > head.novelty_limit
        if head.reads_novelty
        else np.zeros(count, bool)
    )
    # The targets are all 0, so that a set of nothing but copies stays one group.
    dataset = Dataset(scanned.images, CLASSES, np.zeros((count, 2), np.int8))
    verify = copies_only(scanned, encoder.preprocessing, runtime)
    with quietly():
        group_ids = ImageGroups(
            dataset, scanned.identities, scanned.thumbnails, None, verify
        ).group_ids
    return (
        scanned,
        RawScores(judged.scores[:, 0] - float(bias[0]), group_ids, novel),
        judged.map,
    )
