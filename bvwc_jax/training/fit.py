"""`fit` and `fit_encoder`, which check their arguments and start the right training."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bvwc_jax.configs.detectors import detector_config
from bvwc_jax.configs.loading import ConfigLike, get_config, opened_config
from bvwc_jax.configs.presets import DEFAULT
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.errors import require
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.ignored import read_ignored
from bvwc_jax.data.images import ImageSource
from bvwc_jax.data.walk import Images
from bvwc_jax.host.files import PathLike
from bvwc_jax.host.progress import log
from bvwc_jax.runtime import memory
from bvwc_jax.runtime.cache import Cache
from bvwc_jax.storage.encoder import Encoder
from bvwc_jax.storage.model import Model, as_encoder
from bvwc_jax.storage.ready_codebook import with_codebook
from bvwc_jax.training import decisions, detector, inputs
from bvwc_jax.training.learn import learn_encoder
from bvwc_jax.training.preparation import checked_set
from bvwc_jax.training.signing import signed
from bvwc_jax.training.supervised import train_model
from bvwc_jax.training.training_set import prepare


class _Default(str):
    """A preset's name that can be told from the same name when it is given."""


_AUTO = _Default(DEFAULT)


def fit(
    images: Dataset | Images,
    labels: Iterable[Any] | None = None,
    *,
    config: ConfigLike = _AUTO,
    seed: int = 0,
    groups: Iterable[Any] | None = None,
    codebook: PathLike | np.ndarray | None = None,
    workdir: PathLike | None = None,
    skip_unreadable: bool = False,
    encoder: Encoder | Model | PathLike | None = None,
    normal_only: bool = False,
    overrides: Mapping[str, Any] | None = None,
    ignore: ImageSource | None = None,
    keep_outliers: bool = False,
) -> Model:
    """Learns an encoder and a classifier.

    After `jax.distributed.initialize`, every host must make the same call. Each
    reads only its share of the images, and all get the model.

    Args:
      images: Paths, arrays or `LocalFeatures`. Without `labels`: a `Dataset`, or
        what `read_dataset` reads. Arrays are RGB, which OpenCV's are not.
      labels: For each image a name or number, or a list of them.
      config: What `get_config` takes. With `encoder`, the default is its config,
        and only `classifier.*`, `keep.*` and `runtime.*` can differ from that.
      seed: Fixes the result.
      groups: With `labels`, each image's source. No fold parts a group.
      codebook: Ready [words, 128] words, or their .npy or .mat file.
      workdir: Keeps finished stages, so that an interrupted fit picks up.
      skip_unreadable: Leave out unreadable images, in place of failing.
      encoder: A trained encoder or model, or its file. Its encoder is kept as it
        is, and only the classifier is learned, for any classes.
      normal_only: The images are all good, and need no labels. The model then has the
        classes "anomalous" and "normal".
      overrides: Changes to the config by dotted key, such as `{"coding.theta": 5}`.
      ignore: A mask of the images' proportions, as a file or an array. The model never
        reads the pixels that are white in it.
      keep_outliers: With `normal_only`, also learn from the images that look defective
        beside the others. Otherwise those are named and left out.

    Returns:
      The `Model`.
    """
    started = time.perf_counter()
    inputs.check_seed(seed)
    cache, ready = Cache(workdir), None if encoder is None else as_encoder(encoder)
    require(not ready or codebook is None, "Give an encoder or a codebook, not both.")
    require(normal_only or not keep_outliers, "keep_outliers is for normal_only.")
    mask = None if ignore is None else read_ignored(ignore)
    if mask is not None:
        overrides = {**(overrides or {}), "image.ignore": mask.boxes}
    if normal_only:
        require(
            ready is None and codebook is None,
            "Training on good images alone learns its own words, so it takes no "
            "encoder or codebook.",
        )
        config, changes = opened_config(config), flatten(overrides or {})
        settings = Recipe.of(detector_config(config, changes)).classifier
        listed = detector.good_images(images, labels, groups, settings)
        config = detector_config(config, changes | inputs.settings_for(listed.images))
    else:
        if ready:
            config = inputs.config_after(ready, {} if config is _AUTO else config)
            config = inputs.config_after(ready, overrides or {}, start=config)
        elif overrides:
            config = get_config(config, overrides)
        listed = inputs.as_dataset(images, labels, groups)
        decisions.check(listed, Recipe.of(get_config(config)).classifier)
    asked = get_config(config) if ready else inputs.config_for(listed.images, config)
    asked, words = with_codebook(asked, codebook)
    recipe = Recipe.of(asked)
    training = checked_set(listed, recipe, seed, cache, skip_unreadable, ready)
    if mask is not None:
        mask.check_fits(training.scan.sizes, training.scan.names)
    if normal_only:
        model = detector.train_detector(training, asked, keep_outliers)
    else:
        model = train_model(training, asked, ready, words)
    log.info("Trained in %.0f s", time.perf_counter() - started)
    return model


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
    training = signed(prepare(listed, recipe, seed, cache, skip_unreadable), recipe)
    if recipe.needs_labels:
        inputs.check_classes(training.dataset, least=1)
    return learn_encoder(training, asked, words).encoder
