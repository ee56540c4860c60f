"""Learns the whole encoder: its automatic settings, its words, and any fine-tuning."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.values import flatten
from bvwc_jax.host.progress import log
from bvwc_jax.model.encoder import Encoder, with_record
from bvwc_jax.runtime.image_validation import ImageStatistics
from bvwc_jax.training.automatic_settings import automatic_settings, idle_channels
from bvwc_jax.training.finetune import finetune
from bvwc_jax.training.folds import TOO_FEW, Folds
from bvwc_jax.training.model_selection import SettingsChooser
from bvwc_jax.training.training_set import TrainingSet
from bvwc_jax.training.vocabulary import learn_vocabulary


class TrainedEncoder(NamedTuple):
    """A learned encoder, and the by-products that the classifier can reuse.

    Attributes:
      encoder: With its record.
      features: This host's features, if choosing the settings has already computed
        them.
      validation: After fine-tuning, the fold that was held out from it.
    """

    encoder: Encoder
    features: Iterator[np.ndarray] | None = None
    validation: Folds | None = None


def learn_encoder(
    training: TrainingSet,
    asked: ConfigDict,
    words: np.ndarray | None = None,
    statistics: ImageStatistics | None = None,
) -> TrainedEncoder:
    """Learns the encoder that a config describes from a training set.

    Args:
      training: The images.
      asked: The config, as the user gave it.
      words: A ready codebook, in place of clustering.
      statistics: The statistics for the automatic settings, in place of the training
        set's own.
    """
    dataset, scan = training.dataset, statistics or training.scan.statistics
    if chosen := idle_channels(Recipe.of(asked), scan):
        log.info("The images have no colour, so its channel is left out")
    automatic = automatic_settings(Recipe.of(asked), scan)
    if side := automatic.get("image.max_side"):
        log.info("The images are small, so each is brought to %d pixels", side)
    if automatic.get("image.range"):
        log.info("All images are read from black %g to white %g", *scan.value_range)
    config = get_config(asked, automatic | chosen)
    recipe, chooser, features, fold = Recipe.of(config), None, None, None
    weigh = recipe.choose.weights and len(recipe.used) > 1
    if recipe.choose.positions or recipe.choose.views or weigh:
        chooser = SettingsChooser(training, recipe)
        if chooser.usable:
            config = chooser.position_and_views(config)
        else:
            log.warning("Choosing settings %s: keeping the config's.", TOO_FEW)
    encoder, adjusted, diagnostics = learn_vocabulary(training, config, words)
    training.samples.clear()
    if chooser and chooser.usable:
        if weigh:
            encoder, features = chooser.weights(encoder)
        chosen |= chooser.chosen
    if recipe.finetune.epochs:
        group_ids, count = training.image_groups.group_ids, recipe.classifier.folds
        fold = Folds.validation(dataset, group_ids, count, training.seed)
        if fold.usable:
            encoder, tuning = finetune(encoder, training, fold, recipe)
            diagnostics, features = diagnostics | tuning, None
        else:
            log.warning("Fine-tuning %s: skipping it.", TOO_FEW)
            fold = None
    diagnostics |= {"chosen": chosen} if chosen else {}
    values = flatten(get_config(asked, automatic | adjusted | chosen))
    resolved = {
        key: value for key, value in values.items() if not key.startswith("runtime.")
    }
    record = training.record(asked, resolved, diagnostics)
    return TrainedEncoder(with_record(encoder, record), features, fold)
