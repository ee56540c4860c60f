"""Trains a classifier model from a checked set of labelled images."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.sections import Choose, SvmSettings
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.errors import plural, require
from bvwc_jax.heads.classifier import FittedClassifier
from bvwc_jax.heads.rarity import with_class_gains
from bvwc_jax.host.progress import log, quietly
from bvwc_jax.model.encoder import Encoder
from bvwc_jax.model.model import Model
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.cache import fingerprint
from bvwc_jax.runtime.features import Features, holding
from bvwc_jax.training import input_checks, scoring
from bvwc_jax.training.classifier_fit import (
    ROUGH_TOLERANCE,
    head_folds,
    train_classifier,
)
from bvwc_jax.training.encoder_fit import TrainedEncoder, learn_encoder
from bvwc_jax.training.encoding import encode_rows
from bvwc_jax.training.fold_models import held_out_scores, train_fold_models
from bvwc_jax.training.folds import Folds, learnable
from bvwc_jax.training.novelty import learn_novelty
from bvwc_jax.training.recording import recorded
from bvwc_jax.training.solvers import Solver, solver_for
from bvwc_jax.training.training_set import TrainingSet

_WORST_FITS = 24
_DECIDING = "recall precision false_alarms positive negative calibrate"
_SCORES_ALONE = {
    f"classifier.{part}": getattr(SvmSettings, part) for part in _DECIDING.split()
}
_SCORES_ALONE |= {"classifier.balance": False, "keep.novelty": False}


def train_model(
    training: TrainingSet,
    asked: ConfigDict,
    ready: Encoder | None = None,
    words: np.ndarray | None = None,
) -> Model:
    """Trains one model. `ready` is an encoder to keep, and `words` a ready codebook."""
    return train_models(training, [asked], ready, words)[0]


def encoder_settings(config: ConfigDict) -> str:
    """Equal for configs that `train_models` can take together."""
    recipe, values = Recipe.of(config), flatten(config)
    if recipe.finetune.epochs or recipe.choose != Choose():  # Those fit classifiers.
        return fingerprint(values)
    return fingerprint(
        {
            value: values[value]
            for value in values
            if not value.startswith("classifier.")
        }
    )


def train_models(
    training: TrainingSet,
    configs: Sequence[ConfigDict],
    ready: Encoder | None = None,
    words: np.ndarray | None = None,
) -> list[Model]:
    """A model for each config, all on one encoder and one set of features."""
    dataset, recipes = training.dataset, list(map(Recipe.of, configs))
    input_checks.check_classes(dataset)
    log.info(
        "Training on %s of %s%s",
        plural(len(dataset), "image"),
        plural(len(dataset.classes), "class"),
        ", with any number of labels each" if dataset.multilabel else "",
    )
    grouped = dataset, training.image_groups
    each_folds = [
        head_folds(*grouped, recipe.classifier, training.seed) for recipe in recipes
    ]
    trained = (
        TrainedEncoder(ready) if ready else learn_encoder(training, configs[0], words)
    )
    with _training_features(training, trained, recipes[0].keep.novelty) as features:

        @functools.lru_cache(maxsize=1)  # One Gram matrix serves every C.
        def solver(settings: SvmSettings) -> Solver:
            return solver_for(features, dataset, settings, recipes[0].runtime)

        finishers = [
            _fit_head(training, asked, trained, bool(ready), folds, solver)
            for asked, folds in zip(configs, each_folds, strict=True)
        ]
        solver.cache_clear()
    return [finish() for finish in finishers]


def _fit_head(
    training: TrainingSet,
    asked: ConfigDict,
    trained: TrainedEncoder,
    ready: bool,
    folds: Folds | None,
    solver_of: Callable[[SvmSettings], Solver],
) -> Callable[[], Model]:
    """Fits the classifier, and returns a function that completes the model.

    That function needs no features, so they can be freed before it runs.
    """
    recipe, dataset = Recipe.of(asked), training.dataset
    settings = recipe.classifier
    if folds and trained.validation:
        folds = trained.validation  # The words have been fitted to the others' labels.
    saw_labels = bool(settings.relies_on_folds and recipe.needs_labels)
    if folds and ready:
        _warn_if_seen(trained.encoder, training, saw_labels)

    def with_relearned_words(folds: Folds, c: float) -> np.ndarray:
        log.info("The codebook reads labels, so it is learned again for each fold")
        config = get_config(asked, _SCORES_ALONE | {"classifier.c": c})
        with quietly():
            return held_out_scores(
                train_fold_models(training, folds, lambda x: train_model(x, config))
            )

    rescore = with_relearned_words if saw_labels and not ready else None
    solver = solver_of(dataclasses.replace(settings, c=1.0))
    fitted, scores = train_classifier(solver, dataset, folds, settings, rescore)
    held = recipe.keep.novelty and _hold_out(training, solver, fitted, scores)

    def finish() -> Model:
        (head, diagnostics), reference, suspects = fitted, None, []
        if held:
            reference = learn_novelty(training, trained.encoder, head, *held)
            suspects = _suspect_labels(held[0], held[2])
        c = diagnostics.pop("c")
        chosen = {"classifier.c": c} if folds and settings.c_grid else {}
        about = diagnostics, chosen, suspects
        return recorded(training, asked, trained.encoder, head, reference, *about)

    return finish


def _hold_out(
    training: TrainingSet, solver: Solver, fitted: FittedClassifier, scores: np.ndarray
) -> tuple[Folds, np.ndarray, np.ndarray]:
    """Returns folds over a sample of the images, the sample, and its held-out margins.

    The images that fit worst are held out too, to look for wrong labels.
    """
    dataset, (head, diagnostics) = training.dataset, fitted
    gaps = scoring.gaps(scores, dataset.targets, dataset.multilabel)[0]
    worst = np.argsort(-gaps)[: min(_WORST_FITS, len(dataset) // 20)]
    rows = np.union1d(np.flatnonzero(sampled := training.sampled), worst)
    folds = Folds.covering(dataset, training.image_groups, rows, training.seed)
    c, gains = diagnostics["c"], np.array(diagnostics.get("class_gains", 1), "f4")
    margins = solver.held_out(dataset.targets, c, folds.assigned, ROUGH_TOLERANCE)
    offsets = 0 if head.offsets is None else head.offsets
    return folds, sampled, with_class_gains(margins, gains) + offsets


def _suspect_labels(folds: Folds, margins: np.ndarray) -> list[tuple[int, int]]:
    """Returns the images whose labels may be wrong, each with its likelier class."""
    rows, targets = np.flatnonzero(folds.held), folds.dataset.targets[folds.held]
    found = scoring.suspect_labels(margins, targets, folds.dataset.multilabel)
    judged = learnable(targets, folds.singleton_classes & (targets > 0).any(0))
    return [(int(rows[row]), column) for row, column in found if judged[row]]


def _warn_if_seen(ready: Encoder, training: TrainingSet, saw_labels: bool) -> None:
    if ready.diagnostics.get("finetune_best_epoch"):
        log.warning(
            "The encoder was fine-tuned: on images that it saw, C and the "
            "probabilities will be too confident."
        )
    elif saw_labels and ready.record.training_hashes & set(training.scan.hashes):
        log.warning(
            "The encoder's codebook saw these images' labels, so the threshold or "
            "probabilities may be too confident. To mend that, train without it."
        )


def _training_features(
    training: TrainingSet, trained: TrainedEncoder, novelty: bool
) -> AbstractContextManager[Features]:
    """This host's features, kept as a stage if there is a work folder."""
    encoder, runtime = trained.encoder, training.runtime
    share = parallel.host_share(len(training.dataset))
    stream = trained.features or encode_rows(training, share, encoder, novelty)
    content = [training.scan.hashes[share.start : share.stop], encoder.pure]
    path = training.cache.path("features", content, ".f32")
    finite = map(_finite, stream)
    return holding(finite, len(share), encoder.width, runtime.memory_gb, path)


def _finite(feature: np.ndarray) -> np.ndarray:
    require(
        np.isfinite(feature).all(),
        "A feature has NaN or ∞. If the coder or the pooling is your own, try it on "
        "flat patches, equal distances and empty cells.",
    )
    return feature
