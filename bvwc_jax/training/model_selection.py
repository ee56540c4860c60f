"""Chooses channel weights, position and views by cross-validation."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe, channel_values
from bvwc_jax.configs.sections import SvmSettings
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.numerics import aligned_zeros
from bvwc_jax.core.random_bits import seed_of
from bvwc_jax.encoder.encoder import PureEncoder
from bvwc_jax.encoder.hyperparameters import as_number
from bvwc_jax.encoder.names import MAIN, channel_key
from bvwc_jax.heads import least_squares
from bvwc_jax.heads.channel_weights import choose_weights
from bvwc_jax.host.progress import log
from bvwc_jax.method.sampling import balanced_rows
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.cache import Arrays
from bvwc_jax.runtime.plan import encode_with_each
from bvwc_jax.training.encoding import encode_rows
from bvwc_jax.training.folds import Folds, HeldOutQuality
from bvwc_jax.training.solvers import ClosedFormSolver
from bvwc_jax.training.training_set import TrainingSet
from bvwc_jax.training.vocabulary import learn_vocabulary

_PROBE_WORDS = 128
_PROBE_SAMPLES = 40_000
# A choice that doubles the work or more must lower the loss by this share.
_WORTHWHILE = 0.01
_LEAST_IMAGES = 200


def compared_images(recipe: Recipe) -> int:
    """The most images that settings are compared on."""
    room = int(recipe.runtime.memory_gb * 1e9 / 4 / recipe.width)
    return min(recipe.choose.images, max(room, _LEAST_IMAGES))


def _gram(features: np.ndarray) -> least_squares.CentredGram:
    return least_squares.centred_gram(jax.device_put(features))


class SettingsChooser:
    """Compares settings on the same images: all, or up to `choose.images` of them.

    Attributes:
      chosen: The values so far, by dotted key.
    """

    def __init__(self, training: TrainingSet, recipe: Recipe) -> None:
        dataset = training.dataset
        limit = compared_images(recipe)
        present = np.column_stack([dataset.targets > 0, ~(dataset.targets > 0).any(1)])
        self._rows = balanced_rows(seed_of(np.asarray(training.key)), present, limit)
        group_ids = training.image_groups.group_ids_for(self._rows)[self._rows]
        # Least squares holds out each group alone at no cost.
        self._folds = Folds(dataset.select(self._rows), group_ids, group_ids)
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
        matrices = [aligned_zeros(len(images), encoder.width) for encoder in encoders]
        stream = encode_with_each(images, encoders, self._recipe.runtime)
        for row, features in enumerate(stream):
            for matrix, feature in zip(matrices, features, strict=True):
                matrix[row] = feature
        return matrices

    def _judge(self, features: np.ndarray) -> HeldOutQuality:
        solver = ClosedFormSolver(features, SvmSettings(), None)
        return self._folds.quality(
            solver.held_out(self._targets, self._c, self._folds.assigned)
        )

    def _compare(
        self, key: str, encoders: dict[Any, PureEncoder]
    ) -> dict[Any, HeldOutQuality]:
        def compute() -> Arrays:
            matrices = self._features(list(encoders.values()))
            return {"quality": [self._judge(matrix) for matrix in matrices]}

        inputs = [self._inputs, self._c, list(encoders.values())]
        rows = self._training.cache.run("choice", inputs, compute)["quality"]
        judged = dict(
            zip(encoders, itertools.starmap(HeldOutQuality, rows), strict=True)
        )
        for value, quality in judged.items():
            log.info("%s=%s: %s", key, value, quality)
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

        def compare(key: str, values: Iterable[Any]) -> dict[Any, HeldOutQuality]:
            base = cheap | self.chosen
            configs = {value: get_config(main, base | {key: value}) for value in values}
            learn = functools.partial(learn_vocabulary, self._training)
            return self._compare(
                key, {key: learn(c).encoder for key, c in configs.items()}
            )

        if choose.positions:
            key = "transform.position"
            judged = compare(key, map(float, choose.positions))
            self.chosen[key] = min(judged, key=judged.__getitem__)
        if choose.views:
            key = "pooling.views"
            judged = compare(key, ("one", "mirror"))
            # If mirroring hurts, the pictures have an orientation, so turns would hurt
            # too.
            if judged["mirror"].loss <= judged["one"].loss * (1 + _WORTHWHILE):
                judged |= compare(key, ["all"])
            best = "one"
            for views, quality in judged.items():
                if quality.loss < judged[best].loss * (1 - _WORTHWHILE):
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
        choose, folds = self._recipe.choose, self._folds
        before = dict(zip(encoder.parts, encoder.weights, strict=True))
        matrices: dict[str, np.ndarray] = {}

        def compute() -> Arrays:
            count = len(self._training.share_of(self._rows))
            for name, width in zip(before, encoder.widths, strict=True):
                matrices[name] = aligned_zeros(count, width)
            ends = np.cumsum(encoder.widths)[:-1]
            for row, feature in enumerate(self._encode(self._rows, encoder)):
                for name, part in zip(before, np.split(feature, ends), strict=True):
                    matrices[name][row] = part
            gathered = map(parallel.gather_rows, matrices.values())
            # Each width needs a program, and in threads they compile at once.
            grams = list(
                parallel.thread_map(_gram, gathered, self._recipe.runtime.threads)
            )
            with parallel.blas_threads_for(len(self._rows)):
                best = choose_weights(
                    grams,
                    np.array([x.blend.weight for _, x in encoder.channels], np.float32),
                    np.unique(choose.weights),
                    self._targets,
                    folds.judged_targets,
                    least_squares.fold_blocks(folds.assigned),
                    c=self._c,
                    penalty=choose.caution / len(self._rows),
                    allowed=np.ones(len(before) - 1, bool),
                    multilabel=folds.dataset.multilabel,
                    most_missing=least_squares.most_missing(self._targets),
                )
                score = folds.score(np.asarray(best.held_out))
            return {"weights": best.weights, "quality": (float(best.loss), score)}

        inputs = [self._inputs, self._c, choose, encoder]
        best = self._training.cache.run("weights", inputs, compute)
        weights = dict(zip(before, map(as_number, best["weights"]), strict=True))
        listed = ", ".join(f"{name} {weight:g}" for name, weight in weights.items())
        log.info("Channel weights %s: %s", listed, HeldOutQuality(*best["quality"]))
        self.chosen |= {
            channel_key(n, "pooling.weight"): weight
            for n, weight in weights.items()
            if n != MAIN
        }
        chosen = encoder.reweighted(
            {name: weight for name, weight in weights.items() if weight}
        )
        if not matrices:
            return chosen, None
        parts = [
            (matrices[name], np.float32(gain / before[name]))
            for name, gain in zip(chosen.parts, chosen.weights, strict=True)
        ]
        return chosen, self._all_features(chosen, parts)

    def _encode(self, rows: np.ndarray, encoder: PureEncoder) -> Iterator[np.ndarray]:
        return encode_rows(self._training, rows, encoder, self._recipe.keep.novelty)

    def _all_features(
        self, encoder: PureEncoder, parts: list[tuple[np.ndarray, np.float32]]
    ) -> Iterator[np.ndarray]:
        """Yields every image's feature, reusing those that the choice has computed.

        `parts` has each channel's features of the compared images, and its new factor.
        """
        share = parallel.host_share(len(self._training.dataset))
        compared, done = np.isin(share, self._rows), itertools.count()
        others = self._encode(np.array(share, int)[~compared], encoder)
        for at_hand in compared:
            if at_hand:
                row = next(done)
                yield np.concatenate([x[row] * gain for x, gain in parts])
            else:
                yield next(others)
