"""A model from good images alone: what is far from all their words is anomalous."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.sections import SvmSettings
from bvwc_jax.core.errors import plural, require, some
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.descriptors.grid import GridDescriptor
from bvwc_jax.heads.detector import CLASSES
from bvwc_jax.heads.head import columns_of
from bvwc_jax.heads.mapper import Mapper
from bvwc_jax.host.progress import log, progress, quietly
from bvwc_jax.method.model import decide, judgement
from bvwc_jax.pooling.maps import CELL
from bvwc_jax.runtime import parallel, trunks
from bvwc_jax.runtime.plan import encode_images, run_on
from bvwc_jax.storage.model import Model
from bvwc_jax.training import inputs
from bvwc_jax.training.crops import crops_of, with_shifted
from bvwc_jax.training.folds import Folds
from bvwc_jax.training.learn import learn_encoder
from bvwc_jax.training.novelty import learn_novelty
from bvwc_jax.training.recording import recorded
from bvwc_jax.training.scales import rescaled, scaled_head
from bvwc_jax.training.suiting import suited_settings
from bvwc_jax.training.thresholds import held_out, pixel_limit, with_thresholds
from bvwc_jax.training.training_set import TrainingSet
from bvwc_jax.training.vocabulary import learn_vocabulary

_LEAST_UNITS = 3
_FOLDS, _FOLDS_OF_MANY, _MANY_IMAGES = 5, 3, 150
_MOST_SHRUNK = 4
_LEAST_LIMIT = 0.3

_decide = jax.jit(decide)


def good_images(
    images: Any, labels: Any, groups: Any, settings: SvmSettings
) -> Dataset:
    """Of the arguments of `fit`: the one class, or those of `classifier.negative`."""
    require(
        settings.goal.keys() <= {"false_alarms"} and not settings.calibrate,
        "Good images alone can set classifier.false_alarms, but no recall, precision "
        "or probabilities. Those need examples of defects.",
    )
    named = isinstance(images, str | os.PathLike) and (
        settings.negative or inputs.is_manifest(images)
    )
    if not (named or isinstance(images, Dataset) or labels is not None):
        return unlabelled(images, groups)
    dataset = inputs.as_dataset(images, labels, groups)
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
    found, name = inputs.as_unlabelled(images, **selection).images, CLASSES[1]
    folders = {Path(os.path.abspath(x)).parent for x in found if isinstance(x, Path)}
    if folders:
        name = (root := Path(os.path.commonpath(folders))).name or name
        if len(below := {x.relative_to(root).parts[0] for x in folders - {root}}) > 1:
            log.warning(
                "The images of all these folders are taken as good: %s. To take only "
                "one class, name it by classifier.negative.",
                some(sorted(below), 10),
            )
    return Dataset.from_labels(found, [name] * len(found), groups)


def train_detector(training: TrainingSet, asked: ConfigDict) -> Model:
    """Its threshold is set on images that the words had not seen."""
    recipe, dataset = Recipe.of(asked), training.dataset
    log.info("Training on %s", plural(len(dataset), "good image"))
    rows = np.flatnonzero(sampled := training.sampled)
    # The more images there are, the less the words miss those of one fold.
    count = _FOLDS if len(dataset) < _MANY_IMAGES else _FOLDS_OF_MANY
    folds = Folds.covering(dataset, training.relatives, rows, training.seed, count)
    require(
        len(set(folds.units)) >= _LEAST_UNITS,
        f"Training needs {_LEAST_UNITS} or more different good images, or groups.",
    )
    _warn_of_shrinking(training)
    with trunks.remembering(1e9 * recipe.runtime.memory_gb):
        return _trained(training, asked, folds, sampled)


def _warn_of_shrinking(training: TrainingSet) -> None:
    sizes, framing = training.scan.sizes, training.framing
    factor = np.median([max(x) / max(framing.shape(*x)) for x in sizes])
    if factor > _MOST_SHRUNK and not framing.precomputed:
        log.warning(
            "The images are shrunk %.1f-fold, so a defect under about %d pixels across "
            "may pass. To score at full resolution, add --config.image.tiles.",
            *(factor, 6 * factor),
        )


def _trained(
    training: TrainingSet, asked: ConfigDict, folds: Folds, sampled: np.ndarray
) -> Model:
    suited = get_config(
        asked, suited_settings(Recipe.of(asked), training.scan.statistics)
    )
    recipe, runtime, pooling = Recipe.of(suited), training.runtime, suited.pooling
    pieces, sources = training, np.arange(len(training.dataset))
    if recipe.image.tiles:
        tile = tuple(CELL * cells for cells in pooling.map_shape)
        pieces, sources = crops_of(training, tile, folds.held)
    parted = Folds(pieces.dataset, folds.units[sources], folds.assigned[sources])

    descriptors = [each.channel.descriptor for each in recipe.used.values()]
    on_grids = all(isinstance(each, GridDescriptor) for each in descriptors)

    def for_words(own: TrainingSet) -> TrainingSet:
        return with_shifted(own) if on_grids and not recipe.image.tiles else own

    encoders, maps = [], []
    with quietly():
        for mask in progress(parted.masks, "Holding images out"):
            rest = for_words(pieces.select(np.flatnonzero(~mask)))
            encoders.append(own := learn_vocabulary(rest, suited).encoder)
            held = encode_images(pieces.share_of(np.flatnonzero(mask)), own, runtime)
            features = np.stack(parallel.gather_lists(held))
            maps.append(features.reshape(len(features), -1, *pooling.map_shape))
    fields = {"good": training.dataset.classes, "strangest": pooling.strangest}

    def head_without(fold: int | None) -> Mapper:
        others = [x for number, x in enumerate(maps) if number != fold] or maps
        return scaled_head(np.concatenate(others), encoders[0].weights, **fields)

    # Neither its words nor its scales have seen an image that sets a threshold.
    judged, units = [], []
    for fold, (own, mask) in enumerate(zip(encoders, folds.masks, strict=True)):
        images, deciders = (
            training.share_of(np.flatnonzero(mask)),
            (head_without(fold), None),
        )
        if recipe.image.tiles:  # Its maps were of crops.
            each = run_on(images, judgement, own, runtime, deciders)
            judged += parallel.gather_lists(each)
        else:
            judged += [
                jax.device_get(_decide(x.ravel(), None, deciders)) for x in maps[fold]
            ]
        units += folds.units[mask].tolist()
    scores = [each.scores[0] for each in judged]
    noted = held_out(scores, units, [each.map for each in judged])
    # So the map of a good image is about -1, where its threshold is 0.
    factor = 1 / max(pixel_limit(noted), _LEAST_LIMIT)
    noted |= {k: [factor * x for x in noted[k]] for k in ("scores", "pixels")}
    head = rescaled(head_without(None), factor)
    head, diagnostics = with_thresholds(head, noted, recipe.classifier.goal)

    encoder, reference = learn_encoder(for_words(pieces), asked).encoder, None
    if recipe.keep.novelty:
        margins = np.zeros((parted.held.sum(), len(CLASSES)), np.float32)
        reference = learn_novelty(
            pieces, encoder, head, parted, sampled[sources], margins
        )
        head = dataclasses.replace(head, novelty_limit=reference.far_out)
    return recorded(training, asked, encoder, head, reference, diagnostics, {})
