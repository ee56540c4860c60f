"""Training, from images to a model."""

import collections
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from bvwc_jax.configs.channels import SECTIONS, feature_width
from bvwc_jax.configs.loading import ConfigLike, get_config
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.folders import Images, list_images
from bvwc_jax.data.images import ImageSource, name_of
from bvwc_jax.data.sources import read_dataset
from bvwc_jax.errors import InputError
from bvwc_jax.files import PathLike
from bvwc_jax.pipeline import parallel
from bvwc_jax.pipeline.classifier import train_classifier, uses_dual
from bvwc_jax.pipeline.codebook_file import with_codebook
from bvwc_jax.pipeline.encode import encode
from bvwc_jax.pipeline.features import Features, holding
from bvwc_jax.pipeline.held_out import Folds, held_out_folds
from bvwc_jax.pipeline.learn import TOO_FEW, Learned, learn_encoder
from bvwc_jax.pipeline.model import Model
from bvwc_jax.pipeline.scan import scan
from bvwc_jax.pipeline.stages import Stages
from bvwc_jax.progress import log, plural, some


def fit(
    images: Dataset | Images,
    labels: Iterable[Any] | None = None,
    *,
    config: ConfigLike = "bvwc",
    seed: int = 0,
    groups: Iterable[Any] | None = None,
    codebook: PathLike | np.ndarray | None = None,
    workdir: PathLike | None = None,
    skip_unreadable: bool = False,
) -> Model:
    """Learns a vocabulary and a classifier.

    After `jax.distributed.initialize`, every host must make the same call. Each
    reads only its share of the images, and all get the model.

    Args:
      images: Paths or arrays. Without `labels`: a `Dataset`, or what
        `read_dataset` reads.
      labels: For each image a name or number, or a list of them.
      config: What `get_config` takes.
      seed: Fixes the result.
      groups: With `labels`, each image's source. Choosing C and calibrating keep
        a group in one fold.
      codebook: Ready [words, 128] words, or their .npy or .mat file.
      workdir: Keeps finished stages, so that an interrupted fit picks up.
      skip_unreadable: Leave out unreadable images, in place of failing.
    """
    started = time.perf_counter()
    asked, words = with_codebook(get_config(config), codebook)
    check_seed(seed)
    stages = Stages(workdir)
    listed = as_dataset(images, labels, groups)
    check_classes(listed)
    uses_dual(asked, len(listed), feature_width(asked))

    found = scan(
        listed.images, asked, skip_unreadable=skip_unreadable, across_hosts=True
    )
    named = listed.select(found.rows)
    check_classes(named)
    _warn_of_conflicts(named, found.hashes)
    dataset = Dataset(found.images, named.classes, named.targets, named.groups)
    settings, folds = asked.classifier, None
    if settings.calibrate:
        held_out_folds(dataset, found.identities, settings.folds, seed)
    if settings.c_grid or settings.calibrate:
        folds = Folds.of(dataset, found.identities, settings.folds, seed)
        if not folds.usable:
            log.warning("Choosing C %s: keeping %g.", TOO_FEW, settings.c)
            folds = None
    log.info(
        "Training on %s of %s%s",
        plural(len(dataset), "image"),
        plural(len(dataset.classes), "class"),
        ", with any number of labels each" if dataset.multilabel else "",
    )

    learned = learn_encoder(dataset, found, asked, seed, stages, words)
    encoder, diagnostics = learned.encoder, learned.diagnostics
    if folds and learned.validation:
        folds = learned.validation  # The words have been fitted to the others' labels.
    with _training_features(dataset.images, found.hashes, learned, stages) as features:
        classifier, fitted = train_classifier(features, dataset, folds, encoder.config)
    encoder.config.classifier.c = c = fitted.pop("c")
    if folds and settings.c_grid:
        diagnostics.setdefault("chosen", {})["classifier.c"] = c
    diagnostics |= {
        "seed": int(seed),
        "images": len(dataset),
        "skipped": found.skipped,
        **fitted,
    }
    log.info("Trained in %.0f s", time.perf_counter() - started)
    return Model(
        encoder.config,
        dataset.classes,
        encoder.vocabulary,
        classifier,
        dataset.multilabel,
        frozenset(found.hashes),
        diagnostics,
    )


def check_seed(seed: int) -> None:
    """Fails for a seed that NumPy or JAX would refuse or wrap."""
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**31:
        raise InputError(f"The seed must be a whole number from 0 to 2³¹ - 1: {seed}.")


def as_dataset(
    images: Dataset | Images,
    labels: Iterable[Any] | None,
    groups: Iterable[Any] | None = None,
    split: str = "train",
) -> Dataset:
    """The labelled images that the arguments of `fit` stand for."""
    if labels is not None and not isinstance(images, Dataset):
        return Dataset.from_labels(list_images(images), labels, groups)
    if labels is None and groups is None:
        if isinstance(images, Dataset):
            return images
        if isinstance(images, str | os.PathLike):
            return read_dataset(images, split)
    raise InputError(
        "Give images with their labels, or else only a Dataset, a folder of class "
        "folders or a CSV manifest."
    )


def check_classes(dataset: Dataset) -> None:
    """Fails unless there are two or more classes, each with an image."""
    counts = (dataset.targets > 0).sum(0)
    if empty := [c for c, n in zip(dataset.classes, counts, strict=True) if not n]:
        raise InputError(f"There is no readable image of {some(empty, 10)}.")
    if len(dataset.classes) < 2:
        raise InputError(
            "Training needs two or more classes, but found only "
            f"{some(dataset.classes) or 0}. "
            "If the class folders lie deeper, give the folder that holds them."
        )


def _warn_of_conflicts(dataset: Dataset, hashes: Sequence[str]) -> None:
    copies = collections.defaultdict(list)
    for row, digest in enumerate(hashes):
        copies[digest].append(row)
    conflicts = [
        " = ".join(name_of(dataset.images[row], row) for row in rows)
        for rows in copies.values()
        if np.any(dataset.targets[rows] != dataset.targets[rows[0]])
    ]
    if conflicts:
        log.warning("The same image has different labels: %s", some(conflicts, 10))


def _training_features(
    images: Sequence[ImageSource], hashes: list[str], learned: Learned, stages: Stages
) -> AbstractContextManager[Features]:
    """This host's features, kept as a stage if there is a work folder."""
    encoder, config = learned.encoder, learned.encoder.config
    share = parallel.host_share(len(images))
    stream = learned.features or encode([images[row] for row in share], encoder)
    settings = [config[section] for section in ("image", "channels", *SECTIONS)]
    inputs = [hashes[share.start : share.stop], settings, encoder.vocabulary]
    path = stages.path("features", inputs, ".f32")
    return holding(stream, len(share), encoder.width, config.runtime.memory_gb, path)
