"""A model from good images alone: what is far from all their words is anomalous."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.sections import SvmSettings
from bvwc_jax.core.errors import plural, require, some
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.heads.detector import CLASSES, Detector
from bvwc_jax.heads.head import columns_of
from bvwc_jax.host.progress import log, quietly
from bvwc_jax.method.model import PureModel
from bvwc_jax.storage.model import Model
from bvwc_jax.training import decisions, inputs
from bvwc_jax.training.folds import Folds
from bvwc_jax.training.learn import learn_encoder
from bvwc_jax.training.novelty import learn_novelty
from bvwc_jax.training.recording import recorded
from bvwc_jax.training.suiting import suited_settings
from bvwc_jax.training.training_set import TrainingSet
from bvwc_jax.training.trials import pooled, trials
from bvwc_jax.training.vocabulary import learn_vocabulary

_LEAST_UNITS = 3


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
    nothing = np.empty(0, int)
    folds, sampled = Folds.sample(dataset, training.relatives, training.seed, nothing)
    require(
        len(set(folds.units)) >= _LEAST_UNITS,
        f"Training needs {_LEAST_UNITS} or more different good images, or groups.",
    )
    first = np.array([1, 0], np.float32)
    weights, good = np.tile(first, (recipe.width, 1)), dataset.classes
    head = Detector(
        classes=CLASSES, weights=weights, bias=0 * first, flagged=((0,),), good=good
    )

    suited = get_config(asked, suited_settings(recipe, training.scan))

    def unscaled(rest: TrainingSet) -> PureModel:
        return PureModel(learn_vocabulary(rest, suited).encoder, head, None)

    with quietly():
        margins = pooled(trials(training, folds, unscaled))
    # Scores are in standard deviations of good images.
    scale, settings = 1 / max(margins[:, 0].std(), 1e-3), recipe.classifier
    held = Dataset(dataset.images, CLASSES, np.tile([-1, 1], (len(dataset), 1)))
    judged = folds._replace(dataset=held)
    point = decisions.operating_point(margins * scale, judged, [0], settings)
    bias = -point["threshold"] * first
    head = dataclasses.replace(head, weights=weights * scale, bias=bias)
    encoder, reference = learn_encoder(training, asked).encoder, None
    if recipe.keep.novelty:
        margins = margins * scale + bias
        reference = learn_novelty(training, encoder, head, folds, sampled, margins)
        head = dataclasses.replace(head, novelty_limit=reference.far_out)
    diagnostics = {"operating_points": [point]}
    return recorded(training, asked, encoder, head, reference, diagnostics, {})
