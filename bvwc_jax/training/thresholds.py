"""Sets and moves a detector's two thresholds: on an image's score, and on its map."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.copies.relatives import Relatives
from bvwc_jax.copies.twins import copies_only
from bvwc_jax.core.errors import require
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.walk import Images, list_images
from bvwc_jax.heads.detector import CLASSES
from bvwc_jax.heads.maps import CoarseMap
from bvwc_jax.host.progress import quietly
from bvwc_jax.method.model import PureModel
from bvwc_jax.runtime.judging import judge_images
from bvwc_jax.runtime.scan import Scan
from bvwc_jax.storage.encoder import with_record
from bvwc_jax.storage.model import Model, as_model
from bvwc_jax.training import decisions, scoring

# The shares of good pixels for which a model keeps the values that they exceed.
_SHARES = np.logspace(-8, np.log10(0.5), 40)
# By default a mask marks this share of good pixels, or in large images so many cells.
_USUAL_SHARE, _USUAL_CELLS = 0.001, 8
_LEAST_GOOD, _MOST_NOVEL = 10, 0.05
_FIRST = np.array([1, 0], np.float32)


def held_out(scores: Any, units: Any, maps: Sequence[CoarseMap]) -> dict[str, Any]:
    """Sums up good images' raw scores and maps as JSON, to move thresholds later."""
    noted = {"scores": np.float64(scores).tolist(), "units": np.int64(units).tolist()}
    if not maps:
        return noted
    ends = (np.ceil(each.extent).astype(int) for each in maps)
    cells = [x.values[:h, :w].ravel() for x, (h, w) in zip(maps, ends, strict=True)]
    values = np.quantile(np.concatenate(cells), 1 - _SHARES).tolist()
    share = min(_USUAL_SHARE, _USUAL_CELLS / np.mean(list(map(len, cells))))
    return noted | {"pixels": values, "usual_share": float(share)}


def pixel_limit(noted: dict[str, Any], share: float = 0) -> float:
    """Returns the map value that this share of the good pixels exceeded."""
    share = share or noted["usual_share"]
    return float(np.interp(np.log(share), np.log(_SHARES), noted["pixels"]))


class Judged(NamedTuple):
    """The raw `scores` of some images, their group ids, and which of them are novel."""

    scores: np.ndarray
    units: np.ndarray
    novel: np.ndarray


_NONE = Judged(np.empty(0), np.empty(0, int), np.empty(0, bool))


def with_thresholds(
    head: Any, noted: dict[str, Any], goal: dict[str, float], defects: Judged = _NONE
) -> tuple[Any, dict[str, Any]]:
    """Returns the head with thresholds for a goal, and diagnostics with its rates."""
    good, units = np.array(noted["scores"]), np.array(noted["units"])
    truth = np.arange(len(good) + len(defects.scores)) >= len(good)
    novel = np.r_[np.isin(np.arange(len(good)), noted.get("novel", [])), defects.novel]
    scores = np.r_[good, defects.scores]
    # No threshold lets a novel image pass, so it counts as the worst of its side.
    for side in (x for x in (truth, ~truth) if x.any()):
        scores[side & novel] = scores[side].max()
    every_unit = np.r_[units, units.max() + 1 + defects.units]
    point: dict[str, Any]
    if truth.any() and not goal:
        point = {"goal": {}, "threshold": _between(scores, truth)}
    else:
        point = decisions.threshold_for(goal, scores, truth, every_unit, 0 * every_unit)
    if "recall" in goal:  # A margin below the faintest defect must not stop good parts.
        usual = decisions.threshold_for({}, good, truth[~truth], units, 0 * units)
        floor = min(usual["threshold"], float(scores[truth].min()) - 1e-5)
        point["threshold"] = max(point["threshold"], floor)
    rates = scoring.rates(novel | (scores > point["threshold"]), truth, every_unit)
    rates |= {} if truth.any() else {"precision": None, "precision_interval": None}
    point = {"classes": [CLASSES[0]], **point, **rates}
    head = dataclasses.replace(head, bias=-np.float32(point["threshold"]) * _FIRST)
    return _with_mask(head, noted), {"operating_points": [point], "held_out": noted}


def _with_mask(head: Any, noted: dict[str, Any]) -> Any:
    if not head.gives_maps:
        return head
    limit = pixel_limit(noted, share := noted.get("mask_false_alarms", 0))
    # Unless a rate is asked for, an image that is stopped always has a mask.
    limit = limit if share else min(limit, -head.bias[0])
    return dataclasses.replace(head, mask_limit=np.array(limit, np.float32))


def _between(scores: np.ndarray, truth: np.ndarray) -> float:
    """Halfway between two scores, where missed defects and false alarms are fewest."""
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
    """Returns a detector with other thresholds. Nothing is trained again.

    Args:
      model: One that learned from good images alone, or its file.
      false_alarms: The share of good images that may be stopped.
      defects: Images of defects. Without a rate, the threshold lies where the shares
        of missed defects and of false alarms add up to the least.
      recall: The share of such defects to catch.
      good: New good images, in place of those that training held out.
      mask_false_alarms: The share of good pixels that masks may mark.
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

    noted = model.diagnostics.get("held_out", {})
    if good is not None:
        scanned, new, maps = _judged(model, good)
        seen = len(model.training_hashes.intersection(scanned.hashes))
        require(
            not seen,
            f"The model was trained on {seen} of the good images. Give new ones.",
        )
        require(
            len(set(new.units)) >= _LEAST_GOOD,
            f"A threshold needs {_LEAST_GOOD} or more different good images.",
        )
        require(
            new.novel.mean() <= (false_alarms or _MOST_NOVEL),
            f"{new.novel.sum()} of the {len(new.novel)} good images are unfamiliar as "
            "a whole, so no threshold lets them pass. The conditions have changed "
            "since training: train again, with images such as these.",
        )
        noted = noted | held_out(new.scores, new.units, maps or ())
        noted["novel"] = np.flatnonzero(new.novel).tolist()
        if not stated and defects is None:  # The same goal, on these images.
            rate = model.config.classifier.false_alarms
            stated = {"false_alarms": rate} if rate else {}
    require(noted, "This detector keeps no scores of good images. Give some as good.")
    if mask_false_alarms:
        require(head.gives_maps, "This detector gives no masks. Train it again.")
        noted = noted | {"mask_false_alarms": mask_false_alarms}
    if not moves:
        changes: Any = {"diagnostics": model.diagnostics | {"held_out": noted}}
        return dataclasses.replace(model, head=_with_mask(head, noted), **changes)
    bad = _NONE if defects is None else _judged(model, defects)[1]
    head, diagnostics = with_thresholds(head, noted, stated, bad)
    asked = {"classifier.false_alarms": stated.get("false_alarms", 0.0)}
    record = dataclasses.replace(
        model.record,
        asked=model.record.asked | asked,
        diagnostics=model.diagnostics | diagnostics,
    )
    return Model(with_record(model.encoder, record), head, model.reference, record)


def _judged(model: Model, images: Images) -> tuple[Scan, Judged, Any]:
    """Scores images with a detector's thresholds taken out. It also gives their maps."""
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
    # With no class to learn, copies stay one unit even if they are all that was given.
    dataset = Dataset(scanned.images, CLASSES, np.zeros((count, 2), np.int8))
    proof = copies_only(scanned, encoder.framing, runtime)
    with quietly():
        units = Relatives(
            dataset, scanned.identities, scanned.thumbnails, None, proof
        ).units
    return (
        scanned,
        Judged(judged.scores[:, 0] - float(bias[0]), units, novel),
        judged.map,
    )
