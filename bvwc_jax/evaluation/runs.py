"""Runs configs on the same folds, sharing the stages that they have in common."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.host.files import PathLike
from bvwc_jax.host.progress import log, quietly
from bvwc_jax.runtime.cache import Arrays, Cache
from bvwc_jax.storage.model import Model, model_from_bytes, model_to_bytes
from bvwc_jax.training import scoring
from bvwc_jax.training.folds import Folds
from bvwc_jax.training.supervised import encoder_settings, train_models
from bvwc_jax.training.training_set import TrainingSet
from bvwc_jax.training.trials import Trial, tried


class Run(NamedTuple):
    """A config's trials in each plan. A trial's `model` is a function that gives it."""

    repeats: list[list[Trial]]
    splits: list[float]


def run_configs(
    configs: Mapping[str, ConfigDict],
    set_for: Callable[[Recipe], TrainingSet],
    plans: list[Folds],
    workdir: PathLike | None = None,
) -> dict[str, Run]:
    """With a work folder, each finished step is kept there, and is not done again."""
    lean = {name: get_config(x, {"keep.novelty": False}) for name, x in configs.items()}
    groups = collections.defaultdict(list)
    for name, config in lean.items():
        groups[encoder_settings(config)].append(name)
    runs = {name: Run([[] for _ in plans], []) for name in configs}
    folds = [(i, held) for i, plan in enumerate(plans) for held in plan.masks]
    dataset, in_memory = plans[0].dataset, Cache()
    for number, (repeat, held) in enumerate(folds, 1):
        # One set of the other images, so that its samples and words are shared.
        rests: dict[TrainingSet, TrainingSet] = {}
        for names in groups.values():
            own, rows = [lean[name] for name in names], np.flatnonzero(held)
            training = set_for(Recipe.of(own[0]))
            step = _Step(
                training, held, plans[0].units, own, not repeat, workdir, in_memory
            )
            done = step.run(rests)
            for place, (name, scores) in enumerate(
                zip(names, done["scores"], strict=True)
            ):
                model = functools.partial(step.model, place)
                trial = Trial(rows, model, scores, *done["seconds"].tolist())
                score = scoring.headline(
                    scores, dataset.targets[rows], dataset.multilabel
                )
                runs[name].repeats[repeat].append(trial)
                runs[name].splits.append(score)
                split = f"split {number} of {len(folds)}"
                log.info("%s, %s: %.1f%%", name, split, 100 * score)
    return runs


class _Step(NamedTuple):
    """One fold of some configs that share an encoder."""

    training: TrainingSet
    held: np.ndarray
    units: np.ndarray
    configs: list[ConfigDict]
    keeps_models: bool
    workdir: PathLike | None
    in_memory: Cache

    def run(self, rests: dict[TrainingSet, TrainingSet]) -> Arrays:
        training, targets = self.training, self.training.dataset.targets

        def compute() -> Arrays:
            if training not in rests:
                rests[training] = training.select(np.flatnonzero(~self.held))
            learn = functools.partial(train_models, rests[training], self.configs)
            done = tried(training, self.held, learn)
            files = (model_to_bytes(each.model) for each in done if self.keeps_models)
            models = {
                f"model{i}": np.frombuffer(x, np.uint8) for i, x in enumerate(files)
            }
            return {
                "scores": [x.scores for x in done],
                "seconds": done[0][3:],
                **models,
            }

        # Less the runtime, so that a run that ran out of memory can go on with less.
        recipes = [Recipe.of(config)[:-1] for config in self.configs]
        division = self.held, self.units, self.keeps_models
        # A cache that is made anew holds no earlier step's models in memory.
        cache = Cache(self.workdir) if self.workdir else self.in_memory
        return cache.run(
            "trial", [training.content, targets, division, recipes], compute
        )

    def model(self, place: int) -> Model:
        with quietly():
            model = model_from_bytes(self.run({})[f"model{place}"].tobytes())
        runtime = self.configs[place].runtime
        return dataclasses.replace(model, config={"runtime": runtime})
