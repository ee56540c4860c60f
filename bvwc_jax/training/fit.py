"""Training, from images to an encoder or a model."""

import dataclasses
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from bvwc_jax.configs.loading import ConfigLike
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.values import flatten
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.walk import Images
from bvwc_jax.encoder.framing import Framing
from bvwc_jax.files import PathLike
from bvwc_jax.models.encoder import Encoder, with_record
from bvwc_jax.models.model import Model, as_encoder, assemble
from bvwc_jax.models.model_file import Head
from bvwc_jax.models.ready_codebook import with_codebook
from bvwc_jax.models.record import Record
from bvwc_jax.progress import log, plural
from bvwc_jax.runtime import memory, parallel
from bvwc_jax.runtime.cache import Cache
from bvwc_jax.runtime.features import Features, check_spill, holding
from bvwc_jax.runtime.plan import encode_images
from bvwc_jax.runtime.scan import scan
from bvwc_jax.settings import require
from bvwc_jax.training import inputs
from bvwc_jax.training.classifier import classifier_folds, train_classifier, uses_dual
from bvwc_jax.training.learn import Trained, learn_encoder, provenance
from bvwc_jax.training.training_set import TrainingSet


class _Default(str):
    """A preset's name that can be told from the same name when it is given."""


_BVWC = _Default("bvwc")


def fit(
    images: Dataset | Images,
    labels: Iterable[Any] | None = None,
    *,
    config: ConfigLike = _BVWC,
    seed: int = 0,
    groups: Iterable[Any] | None = None,
    codebook: PathLike | np.ndarray | None = None,
    workdir: PathLike | None = None,
    skip_unreadable: bool = False,
    encoder: Encoder | Model | PathLike | None = None,
) -> Model:
    """Learns an encoder and a classifier.

    After `jax.distributed.initialize`, every host must make the same call. Each
    reads only its share of the images, and all get the model.

    Args:
      images: Paths, arrays or `LocalFeatures`. Without `labels`: a `Dataset`, or
        what `read_dataset` reads.
      labels: For each image a name or number, or a list of them.
      config: What `get_config` takes. With `encoder`, the default is its config,
        and only `classifier.*` and `runtime.*` can differ from that.
      seed: Fixes the result.
      groups: With `labels`, each image's source. Choosing C and calibrating keep
        a group in one fold.
      codebook: Ready [words, 128] words, or their .npy or .mat file.
      workdir: Keeps finished stages, so that an interrupted fit picks up.
      skip_unreadable: Leave out unreadable images, in place of failing.
      encoder: A trained encoder or model, or its file. Its encoder is kept as it
        is, and only the classifier is learned, for any classes.

    Returns:
      The `Model`.
    """
    started = time.perf_counter()
    inputs.check_seed(seed)
    cache, ready = Cache(workdir), None if encoder is None else as_encoder(encoder)
    if ready:
        require(codebook is None, "Give an encoder or a codebook, not both.")
        asked, words = (
            inputs.config_after(ready, {} if config is _BVWC else config),
            None,
        )
    listed = inputs.as_dataset(images, labels, groups)
    inputs.check_classes(listed)
    if not ready:
        asked, words = with_codebook(inputs.config_for(listed.images, config), codebook)
    recipe = Recipe.of(asked)
    settings, runtime = recipe.classifier, recipe.runtime
    width = (ready or recipe).width
    dual = uses_dual(settings, runtime, len(listed), width)
    share = len(parallel.host_share(len(listed)))
    memory.check_training(recipe, share, len(listed.classes), dual)
    if cache.folder:
        cache.check_room(4 * share * width)
    else:
        check_spill(share, width, runtime.memory_gb)
    training = _training_set(
        listed, recipe, (ready or recipe).framing, seed, cache, skip_unreadable
    )
    dataset = training.dataset
    inputs.check_classes(dataset)
    folds = classifier_folds(dataset, training.scan.identities, settings, seed)
    log.info(
        "Training on %s of %s%s",
        plural(len(dataset), "image"),
        plural(len(dataset.classes), "class"),
        ", with any number of labels each" if dataset.multilabel else "",
    )

    trained = Trained(ready) if ready else learn_encoder(training, asked, words)
    before = trained.encoder.record
    if folds and trained.validation:
        folds = trained.validation  # The words have been fitted to the others' labels.
    elif folds and before.diagnostics.get("finetune_best_epoch"):
        log.warning(
            "The encoder was fine-tuned: on images that it saw, C and the "
            "probabilities will be too confident."
        )
    with _training_features(training, trained) as features:
        classifier, fitted = train_classifier(
            features, dataset, folds, settings, runtime
        )

    own = {
        k: x
        for k, x in flatten(asked).items()
        if k.startswith(inputs.AFTER_THE_ENCODER)
    }
    c = {"classifier.c": fitted.pop("c")}
    diagnostics = {
        k: x
        for k, x in before.diagnostics.items()
        if k not in ("chosen", "cross_validation")
    }
    chosen = {
        k: x for k, x in before.diagnostics.get("chosen", {}).items() if k not in c
    }
    chosen |= c if folds and settings.c_grid else {}
    record = Record.of(
        before.asked | own,
        before.asked | before.settled | own | c,
        diagnostics
        | ({"chosen": chosen} if chosen else {})
        | provenance(training)
        | fitted,
        before.training_hashes.union(training.scan.hashes),
    )
    log.info("Trained in %.0f s", time.perf_counter() - started)
    head = Head(classifier, dataset.classes, dataset.multilabel, settings.kernel)
    return assemble(with_record(trained.encoder, record), head)


def fit_encoder(
    images: Dataset | Images,
    labels: Iterable[Any] | None = None,
    *,
    config: ConfigLike = "llc",
    seed: int = 0,
    groups: Iterable[Any] | None = None,
    codebook: PathLike | np.ndarray | None = None,
    workdir: PathLike | None = None,
    skip_unreadable: bool = False,
) -> Encoder:
    """Learns an encoder, from images alone wherever the method allows.

    The arguments are those of `fit`. Labels count if they are given, or `images` is
    a `Dataset`. A bilevel codebook needs them, and also takes them from class
    folders or a manifest. Without them, nothing is chosen or fine-tuned.

    Returns:
      The `Encoder`.
    """
    inputs.check_seed(seed)
    cache, labelled = Cache(workdir), True
    if isinstance(images, Dataset) or labels is not None or groups is not None:
        listed = inputs.as_dataset(images, labels, groups)
    else:
        listed, labelled = inputs.as_unlabelled(images), False
    asked, words = with_codebook(inputs.config_for(listed.images, config), codebook)
    recipe = Recipe.of(asked)
    memory.check_training(recipe, len(listed), 0, dual=True)
    if recipe.needs_labels and not labelled:
        listed = inputs.labels_on_disk(images)
    training = _training_set(
        listed, recipe, recipe.framing, seed, cache, skip_unreadable
    )
    if recipe.needs_labels:
        inputs.check_classes(training.dataset, least=1)
    return learn_encoder(training, asked, words).encoder


def _training_set(
    listed: Dataset,
    recipe: Recipe,
    framing: Framing,
    seed: int,
    cache: Cache,
    skip_unreadable: bool,
) -> TrainingSet:
    # What the features leave of the budget saves decoding each image twice more.
    spare = 1e9 * recipe.runtime.memory_gb - 4 * len(listed) * recipe.width
    scanned = scan(
        listed.images,
        framing,
        recipe.runtime,
        skip_unreadable=skip_unreadable,
        across_hosts=True,
        spare_bytes=min(spare, 1e9 * recipe.runtime.memory_gb / 2),
    )
    readable = listed.select(scanned.rows)
    inputs.warn_of_conflicts(readable, scanned.hashes)
    dataset = dataclasses.replace(readable, images=scanned.images)
    return TrainingSet(dataset, scanned, seed, cache, recipe.runtime)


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
