"""Chooses what depends on the data, by cross-validation on the training images."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe, channel_values
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.numerics import aligned_zeros
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.encoder.encoder import PureEncoder
from bvwc_jax.encoder.names import MAIN, channel_key
from bvwc_jax.heads.kernels import gram_matrix
from bvwc_jax.host.progress import log
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.cache import Arrays
from bvwc_jax.runtime.plan import encode_images, encode_with_each
from bvwc_jax.training.folds import Folds, Quality
from bvwc_jax.training.least_squares import LeastSquares
from bvwc_jax.training.training_set import TrainingSet
from bvwc_jax.training.vocabulary import learn_vocabulary

# Folds cost almost nothing here, and with many, each trains on nearly all images.
_FOLDS = 30
_PROBE_WORDS = 128
_PROBE_SAMPLES = 40_000
# A choice that doubles the work or more must lower the loss by this share.
_WORTHWHILE = 0.01
_LEAST_IMAGES = 200


class Chooser:
    """Compares settings on the same images: all, or up to `choose.images` of them.

    Attributes:
      chosen: The values so far, by dotted key.
    """

    def __init__(self, training: TrainingSet, recipe: Recipe) -> None:
        dataset, seed = training.dataset, training.seed
        room = int(recipe.runtime.memory_gb * 1e9 / 4 / recipe.width)
        limit = min(recipe.choose.images, max(room, _LEAST_IMAGES))
        self._rows = _balanced_rows(dataset, limit, seed)
        units = training.relatives.around(self._rows)[self._rows]
        self._folds = Folds.of(dataset.select(self._rows), units, _FOLDS, seed)
        self._targets = self._folds.dataset.targets
        division = self._rows, self._targets, self._folds.assigned
        self._inputs = [training.content, *division]
        self._training, self._recipe, self._c = training, recipe, recipe.classifier.c
        self.chosen: dict[str, Any] = {}

    @property
    def usable(self) -> bool:
        """Whether there are images enough to hold some out."""
        return self._folds.usable

    def _features(self, encoders: Sequence[PureEncoder]) -> list[np.ndarray]:
        """Each encoder's features of this host's share of the images."""
        images = self._training.share_of(self._rows)
        matrices = [aligned_zeros(len(images), each.width) for each in encoders]
        stream = encode_with_each(images, encoders, self._recipe.runtime)
        for row, features in enumerate(stream):
            for matrix, feature in zip(matrices, features, strict=True):
                matrix[row] = feature
        return matrices

    def _judge(self, gram: np.ndarray) -> Quality:
        fitted = LeastSquares(gram, self._c)
        return self._folds.quality(fitted.held_out(self._targets, self._folds.assigned))

    def _compare(
        self, key: str, encoders: dict[Any, PureEncoder]
    ) -> dict[Any, Quality]:
        def compute() -> Arrays:
            matrices = self._features(list(encoders.values()))
            return {"quality": [self._judge(_gram(matrix)) for matrix in matrices]}

        inputs = [self._inputs, self._c, list(encoders.values())]
        rows = self._training.cache.run("choice", inputs, compute)["quality"]
        judged = dict(zip(encoders, itertools.starmap(Quality, rows), strict=True))
        for value, each in judged.items():
            log.info("%s=%s: %s", key, value, each)
        return judged

    def position_and_views(self, config: ConfigDict) -> ConfigDict:
        """Tries them on a cheap form of the main channel, and gives the new config."""
        main, choose = channel_values(flatten(config))[MAIN], self._recipe.choose
        cheap = {
            "descriptor.stride": 2 * main["descriptor.stride"],
            "codebook.size": min(main["codebook.size"], _PROBE_WORDS),
            "codebook.samples": min(main["codebook.samples"], _PROBE_SAMPLES),
            "codebook.subspaces": 1,
            "coding.neighbors": min(main["coding.neighbors"], _PROBE_WORDS),
        }

        def compare(key: str, values: Iterable[Any]) -> dict[Any, Quality]:
            base = cheap | self.chosen
            configs = {x: get_config(main, base | {key: x}) for x in values}
            learn = functools.partial(learn_vocabulary, self._training)
            return self._compare(key, {x: learn(c).encoder for x, c in configs.items()})

        if choose.positions:
            key = "transform.position"
            judged = compare(key, map(float, choose.positions))
            self.chosen[key] = min(judged, key=judged.__getitem__)
        if choose.views:
            key = "pooling.views"
            judged = compare(key, ("one", "mirror"))
            # Pictures with a left and a right also have an "up".
            if judged["mirror"].loss <= judged["one"].loss * (1 + _WORTHWHILE):
                judged |= compare(key, ["all"])
            best = "one"
            for views, each in judged.items():
                if each.loss < judged[best].loss * (1 - _WORTHWHILE):
                    best = views
            self.chosen[key] = best
            for name, (channel, _) in self._recipe.channels.items():
                if not channel.descriptor.symmetry:
                    self.chosen[channel_key(name, key)] = "one"
        return get_config(config, self.chosen)

    def weights(
        self, encoder: PureEncoder
    ) -> tuple[PureEncoder, Iterator[np.ndarray] | None]:
        """The encoder with its channels' weights chosen.

        If that took encoding any images, this host's features come too, so that none
        is encoded twice.
        """
        grid, main = self._recipe.choose.weights, encoder.parts[MAIN][0].blend.weight
        before = dict(zip(encoder.parts, encoder.weights, strict=True))
        toll = self._recipe.choose.caution / len(self._rows)
        matrices: dict[str, np.ndarray] = {}

        def compute() -> Arrays:
            ends = np.cumsum(encoder.widths)[:-1]
            parts = np.hsplit(self._features([encoder])[0], ends)
            matrices.update(zip(before, parts, strict=True))
            grams = [_gram(matrices[name]) / gain**2 for name, gain in before.items()]
            weights, best = _best_weights(grams, main, grid, self._judge, toll)
            return {"weights": weights, "quality": best}

        inputs = [self._inputs, self._c, grid, toll, encoder]
        best = self._training.cache.run("weights", inputs, compute)
        weights = dict(zip(before, best["weights"].tolist(), strict=True))
        listed = ", ".join(f"{name} {weight:g}" for name, weight in weights.items())
        log.info("Channel weights %s: %s", listed, Quality(*best["quality"]))
        self.chosen |= {
            channel_key(n, "pooling.weight"): x for n, x in weights.items() if n != MAIN
        }
        chosen = encoder.reweighted(weights)
        if not matrices:
            return chosen, None
        parts = [
            (matrices[name], np.float32(gain / before[name]))
            for name, gain in zip(chosen.parts, chosen.weights, strict=True)
        ]
        return chosen, self._all_features(chosen, parts)

    def _all_features(
        self, encoder: PureEncoder, parts: list[tuple[np.ndarray, np.float32]]
    ) -> Iterator[np.ndarray]:
        """`parts` are each channel's features of the compared images, and a factor."""
        share = parallel.host_share(len(self._training.dataset))
        compared, done = np.isin(share, self._rows), itertools.count()
        rest = self._training.share_of(np.array(share, int)[~compared])
        others = encode_images(rest, encoder, self._recipe.runtime)
        for at_hand in compared:
            if at_hand:
                row = next(done)
                yield np.concatenate([x[row] * gain for x, gain in parts])
            else:
                yield next(others)


def _gram(features: np.ndarray) -> np.ndarray:
    return np.asarray(gram_matrix(jax.device_put(parallel.gather_rows(features))))


def _balanced_rows(dataset: Dataset, limit: int, seed: int) -> np.ndarray:
    """Up to `limit` sorted rows, taken from the classes in turn."""
    order = np.random.default_rng(seed).permutation(len(dataset))
    labels, turns = dataset.labels[order], np.empty(len(order), int)
    for label in np.unique(labels):
        turns[labels == label] = np.arange(np.sum(labels == label))
    return np.sort(order[np.argsort(turns, kind="stable")[:limit]])


def _best_weights(
    grams: Sequence[np.ndarray],
    main: float,
    grid: Sequence[float],
    judge: Callable[[np.ndarray], Quality],
    toll: float,
) -> tuple[tuple[float, ...], Quality]:
    """Moves one further weight at a time along the grid, for as long as that helps.

    Each step from the grid's middle must lower the loss by the `toll`: words that were
    fitted to a few images make those images' residuals look worse than new ones' are.
    """
    values, tried = sorted(set(map(float, grid))), dict[tuple[int, ...], Quality]()

    def weights_at(places: tuple[int, ...]) -> tuple[float, ...]:
        return main, *(values[place] for place in places)

    def loss(places: tuple[int, ...]) -> float:
        if places not in tried:
            squares = np.square(weights_at(places), dtype=np.float32)
            tried[places] = judge(np.tensordot(squares / squares.sum(), stacked, 1))
        steps = sum(abs(place - len(values) // 2) for place in places)
        return tried[places].loss + toll * steps

    stacked = np.stack(grams)
    best, last = (len(values) // 2,) * (len(grams) - 1), None
    while best != last:
        last = best
        for index in range(len(best)):
            places = [best[index] + step for step in (0, -1, 1)]
            inside = (place for place in places if 0 <= place < len(values))
            near = [(*best[:index], x, *best[index + 1 :]) for x in inside]
            best = min(near, key=loss)
    return weights_at(best), tried[best]
