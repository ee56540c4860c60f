"""A model from good images alone: what is far from all their words is anomalous."""

import dataclasses
import os
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.classifiers.classifier import Classifier
from bvwc_jax.classifiers.kernels import LINEAR
from bvwc_jax.configs import presets
from bvwc_jax.configs.loading import ConfigLike, get_config, stated_values
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.sections import SvmSettings
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.walk import Globs
from bvwc_jax.encoder.names import MAIN
from bvwc_jax.models.encoder import with_record
from bvwc_jax.models.model import NORMAL_CLASSES, Model, assemble
from bvwc_jax.models.model_file import Head
from bvwc_jax.pooling.strangeness import Strangeness
from bvwc_jax.progress import log, plural, progress, quietly, some
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.features import collect
from bvwc_jax.runtime.plan import encode_images
from bvwc_jax.settings import require
from bvwc_jax.training import decisions, inputs, keeping, signing
from bvwc_jax.training.keeping import HeldOut, sample_folds
from bvwc_jax.training.learn import learn_encoder
from bvwc_jax.training.training_set import TrainingSet
from bvwc_jax.training.vocabulary import learn_vocabulary

_LEAST_UNITS = 3


def normal_config(config: ConfigLike) -> ConfigLike:
    """A config's counterpart for good images alone, which keeps its main descriptor."""
    if isinstance(config, str) and config in presets.FOR_NORMAL_ONLY:
        return presets.FOR_NORMAL_ONLY[config]
    values = stated_values(config)
    recipe = Recipe.of(get_config(values))
    if isinstance(recipe.channels[MAIN].channel.pooling, Strangeness):
        return values
    dropped = (
        "channels.",
        "choose.",
        "finetune.",
        "pooling.",
        "coding.",
        "projection.",
    )
    kept = {key: x for key, x in values.items() if not key.startswith(dropped)}
    return kept | presets.STRANGENESS


def listed(images: Any, labels: Any, groups: Any, config: ConfigLike) -> Dataset:
    """The good images that the arguments of `fit` stand for."""
    settings = Recipe.of(get_config(config)).classifier
    is_path = isinstance(images, str | os.PathLike)
    if isinstance(images, Dataset) or labels is not None:
        dataset = inputs.as_dataset(images, labels, groups)
    elif is_path and (settings.negative or inputs.is_manifest(images)):
        dataset = inputs.as_dataset(images, None, groups)
    else:
        dataset = unlabelled(images, groups)
    return _good_images(dataset, settings)


def unlabelled(images: Any, groups: Any = None, exclude: Globs = ()) -> Dataset:
    """The images as one class. Its name is that of the folders that hold them all."""
    found = inputs.as_unlabelled(images, exclude).images
    folders = {x.absolute().parent for x in found if isinstance(x, Path)}
    name = NORMAL_CLASSES[1]
    if folders:
        root = Path(os.path.commonpath(folders))
        name = "/".join(root.parts[-2:])
        below = {x.relative_to(root).parts[0] for x in folders - {root}}
        if len(below) > 1:
            log.warning(
                "The images of all these folders are taken as good: %s. To take only "
                "one class, name it by classifier.negative.",
                some(sorted(below), 10),
            )
    return Dataset.from_labels(found, [name] * len(found), groups)


def _good_images(dataset: Dataset, settings: SvmSettings) -> Dataset:
    """Those of the one class, or of the classes that `classifier.negative` names."""
    require(
        settings.goal.keys() <= {"false_alarms"} and not settings.calibrate,
        "Good images alone can set classifier.false_alarms, but no recall, precision "
        "or probabilities. Those need examples of defects.",
    )
    require(
        settings.negative or len(dataset.classes) == 1,
        f"The images have the classes {some(dataset.classes, 10)}. Name the good one "
        "by classifier.negative.",
    )
    columns = [0]
    if settings.negative:
        columns = decisions.columns_of(
            settings.negative, dataset.classes, "classifier.negative"
        )
    present = dataset.targets > 0
    rows = np.flatnonzero(present.any(1) & ~np.delete(present, columns, 1).any(1))
    good = dataset.select(rows)
    classes = tuple(dataset.classes[column] for column in columns)
    return Dataset(good.images, classes, good.targets[:, columns], good.groups)


def train_detector(training: TrainingSet, asked: ConfigDict) -> Model:
    """Its threshold is set on images that the words had not seen."""
    recipe, dataset = Recipe.of(asked), training.dataset
    log.info("Training on %s", plural(len(dataset), "good image"))
    signed = signing.sign(training, recipe.framing) if recipe.keep.signatures else {}
    identities = signing.with_near_duplicates(training, signed)
    if len(set(identities)) < _LEAST_UNITS:  # As from a fixed camera.
        identities = list(training.scan.identities)
    classifier, held, point = _classifier(training, identities, asked)
    encoder = learn_encoder(training, asked).encoder
    kept = keeping.provenance_of(training, signed)
    if recipe.keep.novelty:
        kept["novelty"] = keeping.novelty_reference(training, encoder, held, True)
    about = {"operating_points": [point], "normal_classes": list(dataset.classes)}
    record = dataclasses.replace(
        encoder.record, diagnostics=encoder.diagnostics | about, kept=kept
    )
    head = Head(classifier, NORMAL_CLASSES, False, LINEAR)
    return assemble(with_record(encoder, record), head)


def _classifier(
    training: TrainingSet, identities: Sequence[Hashable], config: ConfigDict
) -> tuple[Classifier, HeldOut, dict[str, Any]]:
    recipe = Recipe.of(config)
    dataset, settings, width = training.dataset, recipe.classifier, recipe.width
    masks, units = sample_folds(dataset, identities, training.seed)
    require(
        len(set(units)) >= _LEAST_UNITS,
        f"Training needs {_LEAST_UNITS} or more different good images, or groups.",
    )
    scores = np.zeros((len(dataset), 2), np.float32)
    for mask in progress(masks, "Holding images out"):
        scores[mask, 0] = _strangeness_without(training, config, mask)
    rows = np.flatnonzero(np.any(masks, 0))
    # Scores are in standard deviations of good images. That of "normal" is always 0.
    scale = np.array([1 / max(scores[rows, 0].std(), 1e-3), 0], np.float32)
    held = Dataset(
        dataset.select(rows).images, NORMAL_CLASSES, np.tile([-1, 1], (len(rows), 1))
    )
    if not settings.goal:
        settings = dataclasses.replace(settings, false_alarms=presets.FALSE_ALARMS)
    scores = scores[rows] * scale
    point = decisions.operating_point(scores, held, units[rows], [0], settings, False)
    bias = np.array([-point["threshold"], 0], np.float32)
    classifier = Classifier(np.tile(scale, (width, 1)), bias)
    return classifier, HeldOut(rows, units[rows], scores + bias), point


def _strangeness_without(
    training: TrainingSet, config: ConfigDict, held: np.ndarray
) -> np.ndarray:
    part = training.select(np.flatnonzero(~held))
    with quietly():
        encoder = learn_vocabulary(part, config).encoder
    share = parallel.host_share(len(held))
    images = [training.dataset.images[row] for row in share if held[row]]
    features = encode_images(images, encoder, training.runtime)
    return parallel.gather_rows(collect(features, len(images), encoder.width)).sum(1)
