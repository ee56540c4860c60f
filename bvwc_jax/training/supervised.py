"""Trains a model on labelled images that have been checked."""

import functools
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.values import flatten
from bvwc_jax.models.encoder import Encoder, with_record
from bvwc_jax.models.model import Model, assemble, score_scanned
from bvwc_jax.models.model_file import Head
from bvwc_jax.models.record import Record
from bvwc_jax.progress import log, plural, progress, quietly
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.features import Features, holding
from bvwc_jax.runtime.plan import encode_images
from bvwc_jax.settings import require
from bvwc_jax.training import balance, inputs, keeping, signing
from bvwc_jax.training.classifier import (
    ROUGH_TOLERANCE,
    classifier_folds,
    solver_for,
    train_classifier,
)
from bvwc_jax.training.held_out import Folds
from bvwc_jax.training.learn import Trained, learn_encoder, provenance
from bvwc_jax.training.solvers import Solver
from bvwc_jax.training.training_set import TrainingSet

# Comparing all pairs of more images is worth it only for a threshold or probabilities.
_MOST_COMPARED = 10_000
_OF_THE_CLASSIFIER = (
    "chosen",
    "cross_validation",
    "operating_points",
    "offsets",
    "class_gains",
    "normal_classes",
)
_SCORES_ALONE = {
    **{f"classifier.{name}": 0.0 for name in ("recall", "precision", "false_alarms")},
    **{f"classifier.{name}": "" for name in ("positive", "negative")},
    "classifier.calibrate": False,
    "classifier.balance": False,
    **keeping.NOTHING,
}


def train_model(
    training: TrainingSet,
    asked: ConfigDict,
    ready: Encoder | None = None,
    words: np.ndarray | None = None,
) -> Model:
    """`ready` is an encoder to keep, and `words` a codebook."""
    recipe, dataset = Recipe.of(asked), training.dataset
    settings, identities = recipe.classifier, training.scan.identities
    inputs.check_classes(dataset)
    folds = classifier_folds(dataset, identities, settings, training.seed)
    log.info(
        "Training on %s of %s%s",
        plural(len(dataset), "image"),
        plural(len(dataset.classes), "class"),
        ", with any number of labels each" if dataset.multilabel else "",
    )
    signed = {}
    if recipe.keep.signatures:
        signed = signing.sign(training, (ready or recipe).framing)
    relied_on = settings.calibrate or settings.goal
    linked: Sequence[Hashable] = identities
    if relied_on or len(dataset) <= _MOST_COMPARED:
        linked = signing.with_near_duplicates(training, signed)
    if relied_on:
        folds = _apart(training, linked, settings.folds) or folds

    apart = linked if relied_on else None
    trained = Trained(ready) if ready else learn_encoder(training, asked, words, apart)
    rescore = None
    if folds and trained.validation:
        folds = trained.validation  # The words have been fitted to the others' labels.
    if folds and relied_on and recipe.needs_labels and not ready:
        rescore = functools.partial(_scores_by_other_words, training, asked, folds)
    elif folds and ready:
        _warn_if_seen(ready, training, bool(relied_on and recipe.needs_labels))

    held, doubtful = None, list[tuple[int, int]]()
    with _training_features(training, trained) as features:
        solver = solver_for(features, dataset, settings, recipe.runtime)
        classifier, fitted, scores = train_classifier(
            solver, dataset, folds, settings, rescore
        )
        if recipe.keep.novelty:
            without = functools.partial(_held_out, solver, dataset.targets, fitted)
            held, doubtful = keeping.hold_out(training, linked, scores, without)
    kept = keeping.provenance_of(training, signed, doubtful)
    if held:
        kept["novelty"] = keeping.novelty_reference(training, trained.encoder, held)
    chose_c = bool(folds and settings.c_grid)
    record = _record(training, trained.encoder.record, asked, fitted, chose_c, kept)
    head = Head(classifier, dataset.classes, dataset.multilabel, settings.kernel)
    return assemble(with_record(trained.encoder, record), head)


def _held_out(
    solver: Solver, targets: np.ndarray, fitted: dict[str, Any], folds: np.ndarray
) -> np.ndarray:
    """Held-out scores on the scale of the fitted classifier's."""
    scores = solver.held_out(targets, fitted["c"], folds, ROUGH_TOLERANCE)
    return balance.raised(scores, np.array(fitted.get("class_gains", 1), np.float32))


def _apart(
    training: TrainingSet, linked: Sequence[Hashable], count: int
) -> Folds | None:
    """Folds that no near-duplicates cross, if every class can then be held out."""
    folds = Folds.of(training.dataset, linked, count, training.seed)
    if not folds.lonely.any():
        return folds
    log.warning(
        "All images of a class are near-duplicates or of one group, so they cannot be "
        "held out together. The threshold or probabilities will be too confident."
    )
    return None


def _scores_by_other_words(
    training: TrainingSet, asked: ConfigDict, folds: Folds, c: float
) -> np.ndarray:
    """Held-out scores, each fold's by a codebook that has not seen its labels."""
    config = get_config(asked, _SCORES_ALONE | {"classifier.c": c})
    dataset = training.dataset
    scores = np.zeros(dataset.targets.shape, np.float32)
    log.info("The codebook reads labels, so it is learned again for each fold")
    for mask in progress(folds.masks, "Holding images out"):
        with quietly():
            model = train_model(training.select(np.flatnonzero(~mask)), config)
        share = parallel.host_share(len(dataset))
        images = [dataset.images[row] for row in share if mask[row]]
        scores[mask] = parallel.gather_rows(score_scanned(model, images))
    return scores[folds.held]


def _warn_if_seen(ready: Encoder, training: TrainingSet, needs_labels: bool) -> None:
    if ready.diagnostics.get("finetune_best_epoch"):
        log.warning(
            "The encoder was fine-tuned: on images that it saw, C and the "
            "probabilities will be too confident."
        )
    elif needs_labels and ready.record.training_hashes & set(training.scan.hashes):
        log.warning(
            "The encoder's codebook saw these images' labels, so the threshold or "
            "probabilities may be too confident. To mend that, train without it."
        )


def _record(
    training: TrainingSet,
    before: Record,
    asked: ConfigDict,
    fitted: dict[str, Any],
    chose_c: bool,
    kept: dict[str, bytes],
) -> Record:
    own = {
        k: x
        for k, x in flatten(asked).items()
        if k.startswith(inputs.AFTER_THE_ENCODER)
    }
    c = {"classifier.c": fitted.pop("c")}
    diagnostics = {
        k: x for k, x in before.diagnostics.items() if k not in _OF_THE_CLASSIFIER
    }
    chosen = {
        k: x for k, x in before.diagnostics.get("chosen", {}).items() if k not in c
    }
    chosen |= c if chose_c else {}
    return Record.of(
        before.asked | own,
        before.asked | before.settled | own | c,
        diagnostics
        | ({"chosen": chosen} if chosen else {})
        | provenance(training)
        | fitted,
        before.training_hashes.union(training.scan.hashes),
        kept,
    )


def _training_features(
    training: TrainingSet, trained: Trained
) -> AbstractContextManager[Features]:
    """This host's features, kept as a stage if there is a work folder."""
    encoder, runtime = trained.encoder, training.runtime
    share = parallel.host_share(len(training.dataset))
    rows = slice(share.start, share.stop)
    stream = trained.features or encode_images(
        training.dataset.images[rows], encoder, runtime
    )
    content = [
        training.scan.hashes[rows],
        encoder.vocabulary,
        encoder.structure,
        encoder.framing,
    ]
    path = training.cache.path("features", content, ".f32")
    return holding(
        map(_finite, stream), len(share), encoder.width, runtime.memory_gb, path
    )


def _finite(feature: np.ndarray) -> np.ndarray:
    require(
        np.isfinite(feature).all(),
        "A feature has NaN or ∞. If the coder or the pooling is your own, try it on "
        "flat patches, equal distances and empty cells.",
    )
    return feature
