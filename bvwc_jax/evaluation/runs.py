"""Trains and scores configs on splits.

`crossval` and the papers' tables both use this loop. `result_store.py` keeps what it
has finished.
"""

import collections
import itertools
import json
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.loading import ConfigLike, get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.core.errors import require
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.datasets.splits import Split
from bvwc_jax.evaluation.result_store import ResultStore
from bvwc_jax.fitting import fit_encoder
from bvwc_jax.host.files import PathLike
from bvwc_jax.host.progress import log
from bvwc_jax.model.encoder import Encoder
from bvwc_jax.model.model import Model
from bvwc_jax.runtime.cache import Arrays, Cache, fingerprint
from bvwc_jax.runtime.plan import encode_images
from bvwc_jax.training import input_checks, operating_points, scoring
from bvwc_jax.training.encoder_fit import learn_encoder
from bvwc_jax.training.fold_models import scores_of
from bvwc_jax.training.preparation import checked_set
from bvwc_jax.training.supervised import encoder_settings, train_models
from bvwc_jax.training.training_set import TrainingSet

# Trains on features, with their data set, the config and the seed. It gives the
# function that scores features, and its diagnostics.
Classifier = Callable[
    [np.ndarray, Dataset, ConfigDict, int],
    tuple[Callable[[np.ndarray], np.ndarray], dict[str, Any]],
]

_SCORED_AT_ONCE = 128


class SplitResult(NamedTuple):
    """One config on one split.

    Attributes:
      config: The config's name.
      split: The `Split`.
      scores: [test images, classes].
      score: The mean per-class accuracy, or for several labels the mean AP.
      diagnostics: Those of the model.
      training_seconds: The time for training, including stages that other configs
        shared.
      scoring_seconds: The time for scoring all the test images.
    """

    config: str
    split: Split
    scores: np.ndarray
    score: float
    diagnostics: dict[str, Any]
    training_seconds: float
    scoring_seconds: float


def run_splits(
    dataset: Dataset,
    configs: Mapping[str, ConfigLike],
    splits: Iterable[Split],
    *,
    workdir: PathLike | None = None,
    classifiers: Mapping[str, Classifier] | None = None,
    finished_only: bool = False,
) -> Iterator[SplitResult]:
    """Trains and scores each config on each split, as `fit` and `evaluate` would.

    Configs share the stages that they have in common, but no result depends on which
    others were asked for.

    Args:
      dataset: All images.
      configs: By name, what `get_config` takes.
      splits: The divisions of the images.
      workdir: Keeps each result. It is computed again if its code, data or settings
        have changed, and one line says which.
      classifiers: By a config's name, a function that trains in place of its
        classifier. `function(features, dataset, config, seed)` gives a function that
        scores features, and a dict of diagnostics.
      finished_only: Give only the results that the work folder holds.

    Returns:
      An iterator of `SplitResult`s, split by split.

    Examples:
      >>> dataset = bv.read_dataset("photos")
      >>> rows = np.arange(len(dataset))
      >>> split = bv.Split("even against odd", 0, rows[::2], rows[1::2])
      >>> for result in bv.run_splits(dataset, {"BVWC": "bvwc"}, [split]):
      ...     print(result.config, result.score > 0.5)
      BVWC True
    """
    loaded = side_by_side(configs).items()
    resolved = {name: input_checks.config_for(dataset.images, x) for name, x in loaded}
    loop = SplitLoop(dataset, ImagesAsGiven(dataset), workdir, classifiers or {})
    for split in splits:
        yield from loop.run(resolved, split, finished_only=finished_only)


def side_by_side(configs: Mapping[str, ConfigLike]) -> dict[str, ConfigDict]:
    """Loads configs, and fails if a later one replaces an earlier one's stage."""
    loaded, code = {}, {}
    for name, config in configs.items():
        loaded[name] = get_config(config)
        code[name] = fingerprint(Recipe.of(loaded[name]))
    for name, config in loaded.items():
        require(
            code[name] == fingerprint(Recipe.of(config)),
            f"A later config registers another stage under a name that {name} uses, so "
            "both would run the same code. Register each under a name of its own.",
        )
    return loaded


class ImagesAsGiven:
    """Reads each split's images anew, exactly as `fit` does."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def training_set(
        self, recipe: Recipe, split: Split, ready: Encoder | None
    ) -> TrainingSet:
        """The split's training images."""
        listed = self._dataset.select(split.train)
        operating_points.check(listed, recipe.classifier)
        return checked_set(listed, recipe, split.seed, Cache(), False, ready)

    def test_images(self, recipe: Recipe, split: Split) -> Sequence[Any]:
        """The split's test images."""
        return self._dataset.select(split.test).images

    @property
    def settings(self) -> Any:
        """What else its results depend on."""
        return None


def reading_of(recipe: Recipe) -> tuple[Any, ...]:
    """Equal for configs that can share decoded images."""
    return (
        recipe.preprocessing,
        recipe.choose.scale,
        recipe.keep.signatures,
        recipe.runtime,
    )


def _without_novelty(config: ConfigDict) -> ConfigDict:
    """Scores do not depend on novelty, so learning it would only cost time."""
    return get_config(config, {"keep.novelty": False})


class SplitLoop:
    """Computes the results that its work folder lacks."""

    def __init__(
        self,
        dataset: Dataset,
        images: ImagesAsGiven,
        workdir: PathLike | None,
        classifiers: Mapping[str, Classifier],
    ) -> None:
        self._dataset, self._images, self._workdir = dataset, images, workdir
        self._classifiers = classifiers
        self._store = ResultStore(dataset, images.settings, workdir, classifiers)

    def run(
        self,
        configs: Mapping[str, ConfigDict],
        split: Split,
        *,
        finished_only: bool = False,
        keep_models: bool = False,
    ) -> Iterator[SplitResult]:
        """Yields the finished results, and then the others as they come."""
        require(
            not np.intersect1d(split.train, split.test).size
            and (split.encoder is None or np.isin(split.encoder, split.train).all()),
            f"{split.name} would learn from its own test images.",
        )
        trained_as = {
            name: _without_novelty(config) for name, config in configs.items()
        }
        keys = {
            name: self._store.key(name, trained_as[name], split) for name in trained_as
        }
        groups = collections.defaultdict[Hashable, list[str]](list)
        for name, config in trained_as.items():
            stored = self._store.result(keys[name], with_model=keep_models)
            if not finished_only:
                self._store.note_use(name, split, keys[name], reused=bool(stored))
            if stored:
                yield self._result(name, split, stored)
            elif not finished_only:
                alone = name if name in self._classifiers else None
                groups[encoder_settings(config), alone].append(name)
        sets: dict[Any, TrainingSet] = {}
        for names in groups.values():
            trained = self._trained(
                {name: trained_as[name] for name in names}, split, sets
            )
            for name, (arrays, model) in zip(names, trained, strict=True):
                self._store.add(keys[name], arrays, model if keep_models else None)
                result = self._result(name, split, arrays)
                log.info("%s, %s: %.1f%%", name, split.name, 100 * result.score)
                yield result

    def model(self, name: str, config: ConfigDict, split: Split) -> Model:
        """Loads a model that `run` has kept."""
        key = self._store.key(name, _without_novelty(config), split)
        return self._store.model(key, config.runtime)

    def _trained(
        self, configs: dict[str, ConfigDict], split: Split, sets: dict[Any, TrainingSet]
    ) -> list[tuple[Arrays, Model | None]]:
        """Trains and scores configs that share an encoder.

        `sets` keeps the training set, so that the next configs can reuse its words.
        """
        started, (name, first) = time.perf_counter(), next(iter(configs.items()))
        recipe, ready, to_train = Recipe.of(first), None, list(configs.values())
        if split.encoder is not None:
            few = self._dataset.select(split.encoder)
            ready = fit_encoder(
                few, config=first, workdir=self._workdir, seed=split.seed
            )
            heads = ({"classifier": x.classifier.to_dict()} for x in to_train)
            to_train = [input_checks.config_after(ready, head) for head in heads]
        if (reading := (reading_of(recipe), ready and ready.preprocessing)) not in sets:
            sets.clear()  # Each holds decoded images.
            sets[reading] = self._images.training_set(recipe, split, ready)
        training, tested = sets[reading], self._images.test_images(recipe, split)
        models: Sequence[Model | None]
        if classifier := self._classifiers.get(name):
            encoder = ready or learn_encoder(training, first).encoder
            features = encoder.encode(training.dataset.images)
            score, findings = classifier(features, training.dataset, first, split.seed)
            models, diagnostics = [None], [encoder.diagnostics | findings]
            trained = time.perf_counter()
            stream = encode_images(tested, encoder, recipe.runtime)
            blocks = iter(lambda: list(itertools.islice(stream, _SCORED_AT_ONCE)), [])
            scores = [np.concatenate([score(np.stack(block)) for block in blocks])]
        else:
            models = ours = train_models(training, to_train, ready)
            diagnostics, trained = [x.diagnostics for x in ours], time.perf_counter()
            scores = scores_of(ours, tested, recipe.runtime)
        seconds = np.array([trained - started, time.perf_counter() - trained])
        return [
            (
                {
                    "scores": score,
                    "seconds": seconds,
                    "noted": np.array(json.dumps(findings)),
                },
                model,
            )
            for score, findings, model in zip(scores, diagnostics, models, strict=True)
        ]

    def _result(self, name: str, split: Split, arrays: Arrays) -> SplitResult:
        scores, targets = arrays["scores"], self._dataset.targets[split.test]
        score = scoring.headline(scores, targets, self._dataset.multilabel)
        diagnostics = json.loads(str(arrays["noted"]))
        return SplitResult(
            name, split, scores, score, diagnostics, *arrays["seconds"].tolist()
        )
