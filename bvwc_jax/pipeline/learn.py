"""Learns all that comes before the classifier: choices, vocabularies, fine-tuning."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.channels import MAIN, channel_configs, channel_key
from bvwc_jax.configs.loading import get_config
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.pipeline.choices import Chooser
from bvwc_jax.pipeline.encode import Encoder
from bvwc_jax.pipeline.finetune import finetune
from bvwc_jax.pipeline.held_out import Folds
from bvwc_jax.pipeline.scan import Scan
from bvwc_jax.pipeline.stages import Stages
from bvwc_jax.pipeline.vocabulary import VocabularyLearner
from bvwc_jax.progress import log

# A stray colour image among grey ones is no reason for a channel.
_LEAST_COLORFUL = 0.05
TOO_FEW = "needs two classes that each have two different images, or groups"


class Learned(NamedTuple):
    """An encoder, and what came with it.

    Attributes:
      encoder: With every chosen and adjusted value in its config.
      diagnostics: By name.
      features: This host's, if choosing has already encoded every image.
      validation: After fine-tuning, the one fold whose labels gave no gradient.
    """

    encoder: Encoder
    diagnostics: dict[str, Any]
    features: Iterator[np.ndarray] | None
    validation: Folds | None


def learn_encoder(
    dataset: Dataset,
    found: Scan,
    config: ConfigDict,
    seed: int,
    stages: Stages,
    words: np.ndarray | None = None,
) -> Learned:
    """Learns from the images that `found` describes. `words` is a ready codebook."""
    grey = found.colorful < _LEAST_COLORFUL * len(dataset)
    chosen = _without_color(config) if grey else {}
    config = get_config(config, chosen)
    learner = VocabularyLearner(dataset, found.hashes, seed, stages)
    choose, chooser, features = config.choose, None, None
    weigh = choose.weights and len(channel_configs(config)) > 1
    if choose.positions or choose.views or weigh:
        chooser = Chooser(dataset, found.identities, config, seed, stages)
        if chooser.usable:
            config = chooser.position_and_views(config, learner)
        else:
            log.warning("Choosing settings %s: keeping the config's.", TOO_FEW)
    encoder, diagnostics = learner.learn(config, words)
    if chooser and chooser.usable:
        if weigh:
            encoder, features = chooser.weights(encoder)
        chosen |= chooser.chosen
    if chosen:
        diagnostics["chosen"] = chosen
    if config.finetune.epochs:
        fold = Folds.validation(
            dataset, found.identities, config.classifier.folds, seed
        )
        if fold.usable:
            encoder, tuning = _finetuned(encoder, dataset, found, fold, seed, stages)
            return Learned(encoder, diagnostics | tuning, None, fold)
        log.warning("Fine-tuning %s: skipping it.", TOO_FEW)
    return Learned(encoder, diagnostics, features, None)


def uses_labels(config: ConfigDict) -> bool:
    """Whether the encoder that a config gives depends on the labels."""
    choose = config.choose
    return bool(
        choose.positions or choose.views or choose.weights or config.finetune.epochs
    ) or has_bilevel_codebook(config)


def has_bilevel_codebook(config: ConfigDict) -> bool:
    """Whether some channel learns words for each class."""
    channels = channel_configs(config).values()
    return any(each.codebook.method.startswith("bilevel") for each in channels)


def _without_color(config: ConfigDict) -> dict[str, Any]:
    unused = {
        channel_key(name, "pooling.weight"): 0.0
        for name, channel in channel_configs(config).items()
        if name != MAIN and channel.descriptor.kind == "color"
    }
    if unused:
        log.info("The images have no colour, so its channel is left out")
    return unused


def _finetuned(
    encoder: Encoder,
    dataset: Dataset,
    found: Scan,
    fold: Folds,
    seed: int,
    stages: Stages,
) -> tuple[Encoder, dict[str, Any]]:
    inputs = [found.hashes, seed, dataset.targets, fold.assigned, encoder]
    tuned = stages.run(
        "finetune", inputs, lambda: finetune(encoder, dataset, fold, seed)
    )
    arrays = {name: x for name, x in tuned.items() if x.ndim}
    scalars = {name: x.item() for name, x in tuned.items() if not x.ndim}
    return Encoder(encoder.config, encoder.vocabulary._replace(**arrays)), scalars
