"""From images to features, over every channel and view."""

import collections
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from bvwc_jax.configs.channels import MAIN, channel_configs, feature_width
from bvwc_jax.data.images import ImageSource
from bvwc_jax.pipeline import channel, parallel
from bvwc_jax.pipeline.channel import Recipe, Vocabulary
from bvwc_jax.pipeline.describe import Padded, describer, map_images
from bvwc_jax.pipeline.stages import fingerprint
from bvwc_jax.pooling import feature_norm
from bvwc_jax.progress import progress


class Encoder(NamedTuple):
    """A vocabulary, and the config that says how to code and pool with it."""

    config: ConfigDict
    vocabulary: Vocabulary

    @property
    def width(self) -> int:
        """The length of a feature."""
        return feature_width(self.config)

    @property
    def channels(self) -> dict[str, "Encoder"]:
        """The encoder of each channel in use, in the order of the feature."""
        main = self.vocabulary._replace(channels=None)
        vocabularies = {MAIN: main, **(self.vocabulary.channels or {})}
        return {
            name: Encoder(config, vocabularies[name])
            for name, config in channel_configs(self.config).items()
        }

    @property
    def weights(self) -> list[float]:
        """What each channel is multiplied by. Their squares add up to 1."""
        weights = [c.pooling.weight for c in channel_configs(self.config).values()]
        return [weight / math.hypot(*weights) for weight in weights]


def average_views(features: Sequence[Array], normalization: str) -> Array:
    """A channel's feature, from those of its views."""
    if len(features) == 1:
        return features[0]
    mean = sum(features[1:], features[0]) / len(features)
    return mean / feature_norm(mean, normalization)


def _join(
    channels: list[list[Array]], weights: Array, normalizations: tuple[str, ...]
) -> Array:
    parts = zip(channels, weights, normalizations, strict=True)
    return jnp.concatenate([weight * average_views(x, n) for x, weight, n in parts])


class _Steps:
    """The compiled calls that some channels need, each made once for a batch."""

    def __init__(self, channels: Sequence[Encoder]) -> None:
        self._calls: dict[Any, tuple[Callable[..., Any], list[Any]]] = {}
        self._neighbors: dict[Any, int] = collections.defaultdict(int)
        self._on_device: dict[Any, Vocabulary] = {}
        for config, vocabulary in channels:
            space, k = tuple(map(id, vocabulary)), Recipe.of(config).neighbors
            self._neighbors[space] = max(self._neighbors[space], k)
            self._on_device[space] = parallel.replicate(vocabulary)

    def _add(self, key: Any, call: Callable[..., Any], *inputs: Any) -> Any:
        self._calls.setdefault((key, *inputs), (call, list(inputs)))
        return (key, *inputs)

    def _views(self, config: ConfigDict, vocabulary: Vocabulary) -> Iterator[Any]:
        recipe, space = Recipe.of(config), tuple(map(id, vocabulary))
        shared, transform = self._on_device[space], recipe.transform
        locate = parallel.batched(channel.locate, self._neighbors[space])
        finish = parallel.batched(channel.finish, recipe)
        prepare = parallel.batched(channel.prepare, transform)
        plain = not (
            transform.root or transform.position or config.transform.whiten_dim
        )
        described = self._add(fingerprint(config.descriptor), describer(config), None)
        for moves, view in channel.views_of(config).items():
            image = described
            if view is not None or not plain:
                arrays = (parallel.replicate(view), channel.whitening_of(shared))
                image = self._add(
                    (moves, transform, id(vocabulary.whitening)),
                    lambda batch, arrays=arrays: prepare(batch, arrays),
                    described,
                )
            located = self._add(space, lambda batch: locate(batch, shared), image)
            yield self._add(recipe, lambda *both: finish(both, shared), image, located)

    def add(self, encoder: Encoder) -> Any:
        """Adds an encoder's calls, and gives the key of its features."""
        channels = encoder.channels.values()
        keys = [list(self._views(*each)) for each in channels]
        if len(keys) == len(keys[0]) == 1:
            return keys[0][0]
        normalizations = tuple(each.config.pooling.normalization for each in channels)
        weights = parallel.replicate(np.array(encoder.weights, np.float32))

        def join(*features: Array) -> Array:
            rest = iter(features)
            nested = [[next(rest) for _ in views] for views in keys]
            return parallel.batched(_join, normalizations)(nested, weights)

        return self._add(id(encoder), join, *(key for views in keys for key in views))

    def run(self, keys: Sequence[Any], batch: Padded) -> list[Array]:
        """The results of these keys."""
        results: dict[Any, Any] = {None: batch}
        for key, (call, inputs) in self._calls.items():
            results[key] = call(*(results[name] for name in inputs))
        return [results[key] for key in keys]


def encode_with_each(
    images: Sequence[ImageSource], encoders: Sequence[Encoder]
) -> Iterator[list[np.ndarray]]:
    """Yields each image's feature under every encoder.

    The images are read as the first says. Channels share what they have in common:
    descriptors, and with the very same arrays, the transform and the search.
    """
    steps = _Steps([c for encoder in encoders for c in encoder.channels.values()])
    keys = [steps.add(encoder) for encoder in encoders]
    features = map_images(
        functools.partial(steps.run, keys), images, encoders[0].config
    )
    yield from progress(features, "Encoding", len(images))


def encode(images: Sequence[ImageSource], encoder: Encoder) -> Iterator[np.ndarray]:
    """Yields each image's feature."""
    return (features[0] for features in encode_with_each(images, [encoder]))
