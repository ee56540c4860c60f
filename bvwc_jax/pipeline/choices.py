"""Chooses what depends on the data, by cross-validation on the training images."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.classifiers.kernels import gram_matrix
from bvwc_jax.configs.channels import channel_configs, channel_key, feature_width
from bvwc_jax.configs.loading import get_config
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.pipeline import parallel
from bvwc_jax.pipeline.encode import Encoder, encode_with_each
from bvwc_jax.pipeline.features import aligned_zeros
from bvwc_jax.pipeline.held_out import Folds, Quality, quality, ridge_scores
from bvwc_jax.pipeline.stages import Arrays, Stages
from bvwc_jax.pipeline.vocabulary import VocabularyLearner
from bvwc_jax.progress import log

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

    def __init__(
        self,
        dataset: Dataset,
        identities: Sequence[Hashable],
        config: ConfigDict,
        seed: int,
        stages: Stages,
    ) -> None:
        room = int(config.runtime.memory_gb * 1e9 / 4 / feature_width(config))
        limit = min(config.choose.images, max(room, _LEAST_IMAGES))
        self._rows = _balanced_rows(dataset, limit, seed)
        self._all, self._subset = dataset, dataset.select(self._rows)
        self._folds = Folds.of(
            self._subset, [identities[row] for row in self._rows], _FOLDS, seed
        )
        self._inputs = [list(identities), self._rows, self._subset.targets]
        self._inputs.append(self._folds.assigned)
        self._c, self._stages = config.classifier.c, stages
        self.chosen: dict[str, Any] = {}

    @property
    def usable(self) -> bool:
        """Whether there are images enough to hold some out."""
        return self._folds.usable

    def _features(self, encoders: Sequence[Encoder]) -> list[np.ndarray]:
        """Each encoder's features of this host's share of the images."""
        share = parallel.host_share(len(self._all))
        images = [self._all.images[row] for row in self._rows if row in share]
        matrices = [aligned_zeros(len(images), each.width) for each in encoders]
        for row, features in enumerate(encode_with_each(images, encoders)):
            for matrix, feature in zip(matrices, features, strict=True):
                matrix[row] = feature
        return matrices

    def _judge(self, gram: np.ndarray) -> Quality:
        subset, folds = self._subset, self._folds
        scores = ridge_scores(gram, subset.targets, folds.masks, self._c)
        return quality(scores, subset.targets, folds.lonely, self._all.multilabel)

    def _compare(self, key: str, encoders: dict[Any, Encoder]) -> dict[Any, Quality]:
        def compute() -> Arrays:
            matrices = self._features(list(encoders.values()))
            return {"quality": [self._judge(_gram(matrix)) for matrix in matrices]}

        inputs = [self._inputs, self._c, [_what_encodes(e) for e in encoders.values()]]
        rows = self._stages.run("choice", inputs, compute)["quality"]
        found = dict(zip(encoders, itertools.starmap(Quality, rows), strict=True))
        for value, each in found.items():
            log.info("%s=%s: %.1f%% held out, loss %.3f", key, value, *_shown(each))
        return found

    def position_and_views(
        self, config: ConfigDict, learner: VocabularyLearner
    ) -> ConfigDict:
        """Tries them on a cheap form of the main channel, and gives the new config."""
        main = next(iter(channel_configs(config).values()))
        cheap = {
            "descriptor.stride": 2 * main.descriptor.stride,
            "codebook.size": min(main.codebook.size, _PROBE_WORDS),
            "codebook.samples": min(main.codebook.samples, _PROBE_SAMPLES),
            "codebook.subspaces": 1,
            "coding.neighbors": min(main.coding.neighbors, _PROBE_WORDS),
        }

        def probe(changes: dict[str, Any]) -> Encoder:
            return learner.learn(get_config(main, cheap | self.chosen | changes))[0]

        if key := config.choose.positions and "transform.position":
            values = map(float, config.choose.positions)
            found = self._compare(key, {x: probe({key: x}) for x in values})
            self.chosen[key] = min(found, key=found.__getitem__)
        if key := config.choose.views and "pooling.views":
            found = self._compare(key, {x: probe({key: x}) for x in ("one", "mirror")})
            # Pictures with a left and a right also have an "up".
            if found["mirror"].loss <= found["one"].loss * (1 + _WORTHWHILE):
                found |= self._compare(key, {"all": probe({key: "all"})})
            best = "one"
            for views, each in found.items():
                if each.loss < found[best].loss * (1 - _WORTHWHILE):
                    best = views
            self.chosen[key] = best
        return get_config(config, self.chosen)

    def weights(self, encoder: Encoder) -> tuple[Encoder, Iterator[np.ndarray] | None]:
        """The encoder with its channels' weights chosen.

        If that took encoding every training image, this host's features come too.
        """
        channels, grid = encoder.channels, encoder.config.choose.weights
        main = encoder.config.pooling.weight
        matrices: dict[str, np.ndarray] = {}

        def compute() -> Arrays:
            found = self._features([encoder])[0]
            ends = np.cumsum([each.width for each in channels.values()])
            matrices.update(zip(channels, np.hsplit(found, ends[:-1]), strict=True))
            grams = [
                _gram(matrix) / weight**2
                for matrix, weight in zip(
                    matrices.values(), encoder.weights, strict=True
                )
            ]
            weights, best = _best_weights(grams, main, grid, self._judge)
            return {"weights": weights, "quality": best}

        inputs = [self._inputs, self._c, grid, _what_encodes(encoder)]
        found = self._stages.run("weights", inputs, compute)
        weights = dict(zip(channels, found["weights"].tolist(), strict=True))
        log.info(
            "Channel weights %s: %.1f%% held out, loss %.3f",
            ", ".join(f"{name} {weight:g}" for name, weight in weights.items()),
            *_shown(Quality(*found["quality"])),
        )
        changes = {channel_key(n, "pooling.weight"): x for n, x in weights.items()}
        self.chosen |= dict(list(changes.items())[1:])
        kept = {
            n: v for n, v in (encoder.vocabulary.channels or {}).items() if weights[n]
        }
        chosen = Encoder(
            get_config(encoder.config, changes),
            encoder.vocabulary._replace(channels=kept or None),
        )
        if not matrices or len(self._rows) < len(self._all):
            return chosen, None
        before = dict(zip(channels, encoder.weights, strict=True))
        parts = [
            (matrices[name], np.float32(weight / before[name]))
            for name, weight in zip(chosen.channels, chosen.weights, strict=True)
        ]
        return chosen, (
            np.concatenate([matrix[row] * gain for matrix, gain in parts])
            for row in range(len(parts[0][0]))
        )


def _shown(found: Quality) -> tuple[float, float]:
    return 100 * found.score, found.loss


def _what_encodes(encoder: Encoder) -> list[Any]:
    settings = {k: v for k, v in encoder.config.items() if k != "runtime"}
    return [settings, encoder.vocabulary]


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
) -> tuple[tuple[float, ...], Quality]:
    """Moves one further weight at a time along the grid, for as long as that helps."""
    values, tried = sorted(set(map(float, grid))), dict[tuple[int, ...], Quality]()

    def weights_at(places: tuple[int, ...]) -> tuple[float, ...]:
        return main, *(values[place] for place in places)

    def loss(places: tuple[int, ...]) -> float:
        if places not in tried:
            squares = np.square(weights_at(places), dtype=np.float32)
            tried[places] = judge(np.tensordot(squares / squares.sum(), stacked, 1))
        return tried[places].loss

    stacked = np.stack(grams)
    best, last = (len(values) // 2,) * (len(grams) - 1), None
    while best != last:
        last = best
        for index in range(len(best)):
            near = [
                (*best[:index], place, *best[index + 1 :])
                for place in (best[index], best[index] - 1, best[index] + 1)
                if 0 <= place < len(values)
            ]
            best = min(near, key=loss)
    return weights_at(best), tried[best]
