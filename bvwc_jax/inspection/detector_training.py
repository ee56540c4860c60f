"""Trains a defect detector from good images alone.

It learns the words of good images, and sets a threshold on images that it held out.
"""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.sections import SvmSettings
from bvwc_jax.core.errors import plural, require, some
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.heads.anomaly_map import AnomalyMapHead
from bvwc_jax.heads.coarse_map import CoarseMap
from bvwc_jax.heads.detector import CLASSES
from bvwc_jax.heads.head import columns_of
from bvwc_jax.heads.novelty import Novelty
from bvwc_jax.host.progress import log, progress, quietly
from bvwc_jax.inspection.map_scaling import rescaled, scaled_head
from bvwc_jax.inspection.outliers import outliers
from bvwc_jax.inspection.thresholds import held_out, pixel_limit, with_thresholds
from bvwc_jax.inspection.training_views import RelitImages, crops_of, varied_copies
from bvwc_jax.method.model import decide, judgement
from bvwc_jax.model.encoder import Encoder
from bvwc_jax.model.model import Model
from bvwc_jax.pooling.maps import CELL
from bvwc_jax.runtime import backbone_cache, parallel
from bvwc_jax.runtime.image_validation import ImageStatistics
from bvwc_jax.runtime.plan import encode_images, run_on
from bvwc_jax.training import input_checks
from bvwc_jax.training.automatic_settings import automatic_settings
from bvwc_jax.training.encoder_fit import learn_encoder
from bvwc_jax.training.folds import Folds
from bvwc_jax.training.novelty import learn_novelty
from bvwc_jax.training.recording import recorded
from bvwc_jax.training.training_set import TrainingSet
from bvwc_jax.training.vocabulary import learn_vocabulary

_LEAST_GROUPS = 3
_FOLDS, _FOLDS_OF_MANY, _MANY_IMAGES = 5, 3, 150
_MOST_HELD_OUT, _OUTLIER_ROUNDS = 2000, 2
_LEAST_SHRUNK, _MOST_SHRUNK = 1.1, 4
_LEAST_LIMIT = 0.3

_decide = jax.jit(decide)


def good_images(
    images: Any, labels: Any, groups: Any, settings: SvmSettings
) -> Dataset:
    """Returns the good images among the arguments of `fit`.

    They are all the images, or the classes that `classifier.negative` names.
    """
    require(
        settings.goal.keys() <= {"false_alarms"} and not settings.calibrate,
        "Good images alone can set classifier.false_alarms, but no recall, precision "
        "or probabilities. Those need examples of defects.",
    )
    named = isinstance(images, str | os.PathLike) and (
        settings.negative or input_checks.is_manifest(images)
    )
    if not (named or isinstance(images, Dataset) or labels is not None):
        return unlabelled(images, groups)
    dataset = input_checks.as_dataset(images, labels, groups)
    require(
        settings.negative or len(dataset.classes) == 1,
        f"The images have the classes {some(dataset.classes, 10)}. Name the good one "
        "by classifier.negative.",
    )
    names, present = settings.negative or str(dataset.classes[0]), dataset.targets > 0
    columns = columns_of(names, dataset.classes, "classifier.negative")
    rows = np.flatnonzero(present.any(1) & ~np.delete(present, columns, 1).any(1))
    good, classes = dataset.select(rows), tuple(dataset.classes[c] for c in columns)
    return Dataset(good.images, classes, good.targets[:, columns], good.groups)


def unlabelled(images: Any, groups: Any = None, **selection: Any) -> Dataset:
    """The images as one class. Its name is that of the folder that holds them all."""
    found, name = input_checks.as_unlabelled(images, **selection).images, CLASSES[1]
    folders = {
        Path(os.path.abspath(item)).parent for item in found if isinstance(item, Path)
    }
    if folders:
        name = (root := Path(os.path.commonpath(folders))).name or name
        if len(below := {x.relative_to(root).parts[0] for x in folders - {root}}) > 1:
            log.warning(
                "The images of all these folders are taken as good: %s. To take only "
                "one class, name it by classifier.negative.",
                some(sorted(below), 10),
            )
    return Dataset.from_labels(found, [name] * len(found), groups)


def train_detector(
    training: TrainingSet, asked: ConfigDict, keep_outliers: bool = False
) -> Model:
    """Trains a detector, leaving out good images that look defective."""
    recipe = Recipe.of(asked)
    log.info("Training on %s", plural(len(training.dataset), "good image"))
    _say_what_it_can_see(training)
    resolved = get_config(asked, automatic_settings(recipe, training.scan.statistics))
    good, left_out = dataclasses.replace(training, aligned=True), list[str]()
    with backbone_cache.caching(1e9 * recipe.runtime.memory_gb):
        trial = _held_out_trial(good, resolved)
        # An obvious defect can hide a fainter one, so there is a second look.
        for _ in range(0 if keep_outliers else _OUTLIER_ROUNDS):
            if not (far := trial.rows[outliers(trial.scores)]).size:
                break
            left_out += [good.scan.names[row] for row in far]
            good = good.select(np.setdiff1d(np.arange(len(good.dataset)), far))
            trial = _held_out_trial(good, resolved)
        if left_out:
            log.warning(
                "Left out %s whose score stands far above the others', as a defect's "
                "would: %s. To keep a rare kind of good part, give --keep_outliers.",
                plural(len(left_out), "image"),
                some(left_out, len(left_out)),
            )
        encoder, head, reference, diagnostics = _finished(
            good, asked, trial, training.scan.statistics
        )
    diagnostics |= {"outliers": left_out}
    return recorded(training, asked, encoder, head, reference, diagnostics, {})


def _say_what_it_can_see(training: TrainingSet) -> None:
    sizes, preprocessing = training.scan.sizes, training.preprocessing
    factor = np.median([max(size) / max(preprocessing.shape(*size)) for size in sizes])
    if factor > _LEAST_SHRUNK and not preprocessing.precomputed:
        log.log(
            logging.WARNING if factor > _MOST_SHRUNK else logging.INFO,
            "The images are shrunk %.1f-fold, so a defect under about %d pixels across "
            "may pass. To score at full resolution, add --config.image.tiles.",
            *(factor, 6 * factor),
        )


class _HeldOutTrial(NamedTuple):
    """The results of scoring held-out good images.

    Attributes:
      pieces: What the words are learned from: crops, varied copies or the images
        themselves.
      folds: The folds of the pieces.
      sources: The index of each piece's image.
      head: The head that is scaled by all held-out maps. It has no threshold yet.
      rows: The images that were held out.
      group_ids: The groups of those images.
      scores: Their scores, by words and scales that had not seen them.
      maps: Their maps, made in the same way.
    """

    pieces: TrainingSet
    folds: Folds
    sources: np.ndarray
    head: AnomalyMapHead
    rows: np.ndarray
    group_ids: np.ndarray
    scores: np.ndarray
    maps: list[CoarseMap]


def _folds(training: TrainingSet, tiled: bool) -> Folds:
    count = len(training.dataset)
    # Only an image that is held out can be found to be a defect.
    rows = np.random.default_rng(training.seed).permutation(count)[:_MOST_HELD_OUT]
    rows = np.union1d(np.flatnonzero(training.sampled), [] if tiled else rows).astype(
        int
    )
    # With more images, leaving out a larger fold changes the words less.
    parts = _FOLDS if count < _MANY_IMAGES else _FOLDS_OF_MANY
    folds = Folds.covering(
        training.dataset, training.image_groups, rows, training.seed, parts
    )
    require(
        len(set(folds.group_ids)) >= _LEAST_GROUPS,
        f"Training needs {_LEAST_GROUPS} or more different good images, or groups.",
    )
    return folds


def _held_out_trial(training: TrainingSet, resolved: ConfigDict) -> _HeldOutTrial:
    recipe, runtime, pooling = Recipe.of(resolved), training.runtime, resolved.pooling
    folds = _folds(training, tiled := recipe.image.tiles)
    pieces, sources = training, np.arange(len(training.dataset))
    descriptors = [used.channel.descriptor for used in recipe.used.values()]
    on_grids = all(descriptor.on_grid for descriptor in descriptors)
    if tiled:
        tile = tuple(CELL * cells for cells in pooling.map_shape)
        pieces, sources = crops_of(training, tile, folds.held)
    elif on_grids:
        pieces, sources = varied_copies(
            training, recipe.preprocessing, training.sampled
        )
    parted = Folds(pieces.dataset, folds.group_ids[sources], folds.assigned[sources])
    held = [np.flatnonzero(mask) for mask in folds.masks]

    encoders, maps = [], []
    with quietly():
        for rows in progress(held, "Holding images out"):
            is_held = np.isin(sources, rows)
            rest = pieces.select(np.flatnonzero(~is_held))
            encoders.append(encoder := learn_vocabulary(rest, resolved).encoder)
            images: Any = training.share_of(rows)
            if tiled:
                images = pieces.share_of(np.flatnonzero(is_held))
            elif on_grids:
                images = RelitImages(images, training)
            features = np.stack(
                parallel.gather_lists(encode_images(images, encoder, runtime))
            )
            maps.append(features.reshape(len(features), -1, *pooling.map_shape))
    fields = {"good": training.dataset.classes, "strangest": pooling.strangest}

    def head_without(fold: int | None) -> AnomalyMapHead:
        others = [x for number, x in enumerate(maps) if number != fold] or maps
        return scaled_head(np.concatenate(others), encoders[0].weights, **fields)

    # The words have not seen an image that sets a threshold. With two folds or more,
    # neither have the scales.
    judged = []
    for fold, (encoder, rows) in enumerate(zip(encoders, held, strict=True)):
        heads = head_without(fold), None
        if tiled:  # Its maps were of crops.
            result = run_on(training.share_of(rows), judgement, encoder, runtime, heads)
            judged += parallel.gather_lists(result)
        else:
            judged += jax.device_get(
                [_decide(x.ravel(), None, heads) for x in maps[fold]]
            )
    rows, scores = (
        np.concatenate(held),
        np.array([result.scores[0] for result in judged]),
    )
    found = rows, folds.group_ids[rows], scores, [result.map for result in judged]
    return _HeldOutTrial(pieces, parted, sources, head_without(None), *found)


def _finished(
    training: TrainingSet,
    asked: ConfigDict,
    trial: _HeldOutTrial,
    statistics: ImageStatistics,
) -> tuple[Encoder, AnomalyMapHead, Novelty | None, dict[str, Any]]:
    """Sets the thresholds, and learns the words and the novelty from all images."""
    recipe, good_scores = (
        Recipe.of(asked),
        held_out(trial.scores, trial.group_ids, trial.maps),
    )
    # Scale the maps so that a good image is about -1, with the threshold at 0.
    factor = 1 / max(pixel_limit(good_scores), _LEAST_LIMIT)
    good_scores |= {
        name: [factor * x for x in good_scores[name]] for name in ("scores", "pixels")
    }
    head = rescaled(trial.head, factor)
    head, diagnostics = with_thresholds(head, good_scores, recipe.classifier.goal)
    # Use the statistics of all images, outliers included, since the head's map shape
    # came from them.
    encoder = learn_encoder(trial.pieces, asked, statistics=statistics).encoder
    reference = None
    if recipe.keep.novelty:
        margins = np.zeros((trial.folds.held.sum(), len(CLASSES)), np.float32)
        sampled = training.sampled[trial.sources]
        reference = learn_novelty(
            trial.pieces, encoder, head, trial.folds, sampled, margins
        )
        head = dataclasses.replace(head, novelty_limit=reference.outlier_threshold)
    return encoder, head, reference, diagnostics
