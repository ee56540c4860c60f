"""Checks and converts the arguments of training, before the long work starts."""

import collections
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.loading import ConfigLike, get_config, stated_values
from bvwc_jax.configs.presets import PRESETS
from bvwc_jax.configs.sections import AFTER_THE_ENCODER, defaults
from bvwc_jax.configs.values import convert, flatten
from bvwc_jax.core.errors import InputError, plural, require, some
from bvwc_jax.core.stages import stage_values
from bvwc_jax.datasets import table
from bvwc_jax.datasets.dataset import Dataset, Label, warn_of_lookalikes
from bvwc_jax.datasets.folders import split_folders, unwrapped
from bvwc_jax.datasets.listing import Images, as_samples, list_images
from bvwc_jax.datasets.reading import read_dataset
from bvwc_jax.datasets.voc import find_voc
from bvwc_jax.descriptors.precomputed import LocalFeatures, Precomputed
from bvwc_jax.host.files import PathLike, as_path
from bvwc_jax.host.progress import log
from bvwc_jax.images.loading import ImageSource, name_of
from bvwc_jax.model.encoder import Encoder
from bvwc_jax.model.pretrained_weights import with_weights

NEEDS_LABELS = "This codebook needs labels. Give them, or use the preset llc or vlad."


def check_seed(seed: int) -> None:
    """Fails for a seed that NumPy or JAX would refuse or wrap."""
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**31:
        raise InputError(f"The seed must be a whole number from 0 to 2³¹ - 1: {seed}.")


def as_dataset(
    images: Dataset | Images,
    labels: Iterable[Label | Iterable[Label]] | None,
    groups: Iterable[Label] | None = None,
    split: str = "train",
    classes: Sequence[Label] = (),
) -> Dataset:
    """The labelled images that the arguments of `fit` stand for."""
    if labels is not None and not isinstance(images, Dataset):
        dataset = Dataset.from_labels(list_images(as_samples(images)), labels, groups)
        warn_of_lookalikes(dataset)
        return dataset
    if labels is None and groups is None:
        if isinstance(images, Dataset):
            return images
        if isinstance(images, str | os.PathLike):
            return read_dataset(images, split, classes=classes)
    raise InputError(
        "Give images with their labels, or else only a Dataset, a folder of class "
        "folders or a CSV manifest."
    )


def check_classes(dataset: Dataset, least: int = 2) -> None:
    """Fails unless there are enough classes, each with an image."""
    counts = (dataset.targets > 0).sum(0)
    if empty := [c for c, n in zip(dataset.classes, counts, strict=True) if not n]:
        raise InputError(f"There is no readable image of {some(empty, 10)}.")
    if len(dataset.classes) < least:
        raise InputError(
            "Training needs two or more classes, but there is only "
            f"{plural(len(dataset.classes), 'class')}: {some(dataset.classes)}. "
            "If the class folders lie deeper, give the folder that holds them."
        )


def warn_of_conflicts(dataset: Dataset, hashes: Sequence[str]) -> None:
    """Names the copies of one image that have different labels."""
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


def warn_of_lone_groups(dataset: Dataset) -> None:
    """Says so if groups are given, and yet keep nothing together."""
    if dataset.groups and len(set(dataset.groups)) == len(dataset) > 1:
        log.warning(
            "Every image has a group of its own, so the groups keep nothing together. "
            "A group should name the specimen, which all its pictures share."
        )


def warn_of_one_answer(scores: np.ndarray, dataset: Dataset) -> None:
    """Says so if images of several classes all get the same labels."""
    answers = scores > 0 if dataset.multilabel else scores.argmax(1)[:, None]
    if (answers == answers[0]).all() and (dataset.targets != dataset.targets[0]).any():
        log.warning(
            "The classifier gives every image the same label. Look for blank images, a "
            "wrong image.range, a class that outnumbers the rest, or a small "
            "classifier.c."
        )


def is_manifest(path: PathLike) -> bool:
    """Whether a path names a table of images."""
    return as_path(path).suffix.lower() in (*table.SUFFIXES, ".txt")


def as_unlabelled(images: Images, **selection: Any) -> Dataset:
    """The images as one class. Of divided data or a manifest, the training images.

    `selection` is for `list_images`.
    """
    if isinstance(images, str | os.PathLike):
        path = as_path(images)
        if is_manifest(path) or find_voc(path):
            images = read_dataset(path).images
        elif path.is_dir() and "train" in (splits := split_folders(unwrapped(path))):
            log.info(
                "The data is divided into splits: reading only its training images"
            )
            images = splits["train"]
    listed = list_images(images, **selection)
    return Dataset(listed, (0,), np.ones((len(listed), 1), np.int8))


def labels_on_disk(images: Any) -> Dataset:
    """The classes of a folder or manifest, for a codebook that needs some."""
    require(isinstance(images, str | os.PathLike), NEEDS_LABELS)
    try:
        return read_dataset(images)
    except InputError as error:
        raise InputError(f"{NEEDS_LABELS} {error}") from error


def config_for(images: Sequence[ImageSource], config: ConfigLike) -> ConfigDict:
    """The config, with what follows from its weights, or from given `LocalFeatures`."""
    return with_weights(get_config(config, settings_for(images)))


def settings_for(images: Sequence[ImageSource]) -> dict[str, Any]:
    """What follows from given `LocalFeatures`, by dotted key."""
    if not len(images) or not isinstance(images[0], LocalFeatures):
        return {}
    shape = np.shape(images[0].descriptors)
    require(len(shape) == 2, f"Descriptors must have the shape [n, d], not {shape}.")
    return stage_values(Precomputed(width=shape[1]))


def config_after(
    encoder: Encoder, config: ConfigLike, start: ConfigDict | None = None
) -> ConfigDict:
    """Returns the config for training on a ready encoder.

    Only the classifier and the runtime come from `config`. The rest is the encoder's,
    or that of `start`.
    """
    is_preset = isinstance(config, str) and config in PRESETS
    given = flatten(get_config(config)) if is_preset else stated_values(config)
    record, changes = encoder.current_record, {}
    resolved = record.values
    for key, value in given.items():
        if key.startswith(AFTER_THE_ENCODER):
            changes[key] = value
        elif key not in resolved and key not in defaults():
            get_config(resolved, {key: value})  # Raises the error for a mistyped key.
            raise InputError(f"The encoder is used as it is, so {key} cannot be set.")
        else:
            of_encoder = resolved.get(key, defaults().get(key))
            require(
                convert(key, value, type(of_encoder))
                in (of_encoder, record.asked.get(key)),
                f"The encoder has {key}={of_encoder}, and is used as it is. Set only "
                "classifier.*, keep.* and runtime.*, or repeat its own settings.",
            )
    # C is chosen anew, or else starts from what was asked for.
    own_c = {"classifier.c": record.asked["classifier.c"]}
    return get_config(resolved | own_c if start is None else start, changes)
