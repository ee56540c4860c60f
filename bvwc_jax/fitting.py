"""`fit` and `fit_encoder`, which check their arguments and start the right training."""

import time
from collections.abc import Iterable

import numpy as np

from bvwc_jax.configs.detectors import detector_config
from bvwc_jax.configs.loading import ConfigLike, get_config, opened_config
from bvwc_jax.configs.presets import DEFAULT
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.errors import require
from bvwc_jax.core.types import ConfigValues
from bvwc_jax.datasets.dataset import Dataset, Label
from bvwc_jax.datasets.ignore_mask import read_ignored
from bvwc_jax.datasets.listing import Images
from bvwc_jax.host.files import PathLike
from bvwc_jax.host.progress import log
from bvwc_jax.images.loading import ImageSource
from bvwc_jax.inspection import detector_training
from bvwc_jax.model.encoder import Encoder
from bvwc_jax.model.model import Model, as_encoder
from bvwc_jax.model.ready_codebook import with_codebook
from bvwc_jax.runtime import memory
from bvwc_jax.runtime.cache import Cache
from bvwc_jax.training import input_checks, operating_points
from bvwc_jax.training.encoder_fit import learn_encoder
from bvwc_jax.training.image_signatures import signed
from bvwc_jax.training.preparation import checked_set
from bvwc_jax.training.supervised import train_model
from bvwc_jax.training.training_set import prepare


class _Default(str):
    """A preset's name that can be told from the same name when it is given."""


_AUTO = _Default(DEFAULT)


def fit(
    images: Dataset | Images,
    labels: Iterable[Label | Iterable[Label]] | None = None,
    *,
    config: ConfigLike = _AUTO,
    seed: int = 0,
    groups: Iterable[Label] | None = None,
    codebook: PathLike | np.ndarray | None = None,
    workdir: PathLike | None = None,
    skip_unreadable: bool = False,
    encoder: Encoder | Model | PathLike | None = None,
    normal_only: bool = False,
    overrides: ConfigValues | None = None,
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
      seed: The random seed.
      groups: With `labels`, each image's source. A group is never split across folds.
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

    Examples:
      >>> model = bv.fit("photos", config="bvwc")
      >>> model.predict("new/leaf.jpg")
      ['dots']
      >>> model.save("mine.npz")
    """
    started = time.perf_counter()
    input_checks.check_seed(seed)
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
        listed = detector_training.good_images(images, labels, groups, settings)
        config = detector_config(
            config, changes | input_checks.settings_for(listed.images)
        )
    else:
        if ready:
            config = input_checks.config_after(ready, {} if config is _AUTO else config)
            config = input_checks.config_after(ready, overrides or {}, start=config)
        elif overrides:
            config = get_config(config, overrides)
        listed = input_checks.as_dataset(images, labels, groups)
        operating_points.check(listed, Recipe.of(get_config(config)).classifier)
    asked = (
        get_config(config) if ready else input_checks.config_for(listed.images, config)
    )
    asked, words = with_codebook(asked, codebook)
    recipe = Recipe.of(asked)
    training = checked_set(listed, recipe, seed, cache, skip_unreadable, ready)
    if mask is not None:
        mask.check_fits(training.scan.sizes, training.scan.names)
    if normal_only:
        model = detector_training.train_detector(training, asked, keep_outliers)
    else:
        model = train_model(training, asked, ready, words)
    log.info("Trained in %.0f s", time.perf_counter() - started)
    return model


def fit_encoder(
    images: Dataset | Images,
    labels: Iterable[Label | Iterable[Label]] | None = None,
    *,
    config: ConfigLike = "llc",
    seed: int = 0,
    groups: Iterable[Label] | None = None,
    codebook: PathLike | np.ndarray | None = None,
    workdir: PathLike | None = None,
    skip_unreadable: bool = False,
) -> Encoder:
    """Learns an encoder, without labels wherever the method allows.

    Without labels, nothing is chosen or fine-tuned. A bilevel codebook needs them, and
    also takes them from class folders or a manifest.

    Args:
      images: Paths, arrays, `LocalFeatures`, a folder or a `Dataset`.
      labels: For each image a name or number, or a list of them.
      config: What `get_config` takes.
      seed: The random seed.
      groups: With `labels`, each image's source. A group is never split across folds.
      codebook: Ready [words, 128] words, or their .npy or .mat file.
      workdir: Keeps finished stages, so that an interrupted run picks up.
      skip_unreadable: Leave out unreadable images, in place of failing.

    Returns:
      The `Encoder`.

    Examples:
      >>> config = bv.get_config("llc", {"codebook.size": 48})
      >>> bv.fit_encoder("photos", config=config).encode("new").shape
      (1, 1008)
    """
    input_checks.check_seed(seed)
    cache, labelled = Cache(workdir), True
    if isinstance(images, Dataset) or labels is not None or groups is not None:
        listed = input_checks.as_dataset(images, labels, groups)
    else:
        listed, labelled = input_checks.as_unlabelled(images), False
    asked, words = with_codebook(
        input_checks.config_for(listed.images, config), codebook
    )
    recipe = Recipe.of(asked)
    memory.check_training(recipe, len(listed), 0, dual=True)
    if recipe.needs_labels and not labelled:
        listed = input_checks.labels_on_disk(images)
    training = signed(prepare(listed, recipe, seed, cache, skip_unreadable), recipe)
    if recipe.needs_labels:
        input_checks.check_classes(training.dataset, least=1)
    return learn_encoder(training, asked, words).encoder
