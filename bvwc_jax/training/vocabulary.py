"""Learns the encoder that one config asks for, choosing nothing."""

import functools

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.recipe import Recipe, uninherited
from bvwc_jax.configs.values import flatten
from bvwc_jax.method.vocabulary import Learned, learn_channels
from bvwc_jax.training.channel_data import ChannelData
from bvwc_jax.training.training_set import TrainingSet


def learn_vocabulary(
    training: TrainingSet, config: ConfigDict, words: np.ndarray | None = None
) -> Learned:
    """Learns every channel. `words` is a ready codebook, in place of clustering."""
    recipe = Recipe.of(config)
    data = functools.partial(ChannelData, training, recipe.framing)
    encoder, adjusted, noted = learn_channels(recipe.used, data, recipe.framing, words)
    adjusted = uninherited(adjusted, flatten(config), recipe.used)
    return Learned(encoder, adjusted, {key: x.item() for key, x in noted.items()})
