"""Compares configs on the same held-out folds."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.core.errors import plural, some
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.evaluation import leaks
from bvwc_jax.evaluation.evaluate import Evaluation, assess
from bvwc_jax.host.progress import log, quietly
from bvwc_jax.runtime.cache import Cache
from bvwc_jax.training import decisions, inputs, scoring
from bvwc_jax.training.fit import checked_set
from bvwc_jax.training.folds import Folds
from bvwc_jax.training.supervised import train_model
from bvwc_jax.training.training_set import TrainingSet
from bvwc_jax.training.trials import Trial, pooled, trials

_RESAMPLES = 200


class CrossValidation(NamedTuple):
    """The `results` of crossval.json, and the recommended config's first repeat."""

    results: dict[str, Any]
    evaluation: Evaluation
    trials: list[Trial]


class _Run(NamedTuple):
    scores: list[np.ndarray]
    first: list[Trial]
    row: dict[str, Any]


def cross_validate(
    listed: Dataset,
    configs: Mapping[str, ConfigDict],
    *,
    folds: int,
    repeats: int,
    seed: int,
    skip_unreadable: bool = False,
    group_duplicates: bool = True,
) -> CrossValidation:
    """Trains everything, the vocabulary too, once for each fold, repeat and config."""
    inputs.check_seed(seed)
    configs = {name: inputs.config_for(listed.images, x) for name, x in configs.items()}
    recipes = list(map(Recipe.of, configs.values()))
    for recipe in recipes:
        decisions.check(listed, recipe.classifier)
    first = checked_set(listed, recipes[0], seed, Cache(), skip_unreadable)
    dataset, every = listed.select(first.scan.rows), np.arange(len(first.dataset))
    apart = first if group_duplicates else dataclasses.replace(first, near=None)
    units = apart.relatives.units
    plans = [Folds.of(dataset, units, folds, seed + r) for r in range(repeats)]
    plans = [plan.of_every_class() for plan in plans]
    twins = _crossing(first, plans)
    # With no image left, there is no score but the flattering one.
    clean = [np.setdiff1d(every, list(each)) for each in twins]
    corrected = any(twins) and all(map(len, clean))

    runs, near = dict[str, _Run](), functools.partial(first.relatives.among, every)
    for (name, config), recipe in zip(configs.items(), recipes, strict=True):
        training = first
        if runs:
            with quietly():
                training = checked_set(dataset, recipe, seed, Cache(), False)
            training = dataclasses.replace(training, near=near)
        runs[name] = run = _run(name, training, config, plans)
        honest = _score(run.scores, dataset, clean) if corrected else None
        run.row["score_without_near_duplicates"] = honest
    judged = clean if corrected else [every] * repeats
    best, as_good = _as_good_as_the_best(runs, plans[0], judged, seed)
    chosen = min(as_good, key=lambda name: runs[name].row["predict_ms_per_image"])

    (scores, *_), done, _ = runs[chosen]
    grouped = dataclasses.replace(dataset, groups=tuple(units.tolist()))
    checked = twins[0] if first.near or twins[0] else None
    metrics = assess(scores, grouped, done[0].model.head, units, checked)
    metrics |= {"config": chosen, "skipped": first.scan.skipped}
    metric = "mean_average_precision" if dataset.multilabel else "mean_class_accuracy"
    copied = ("near", "skipped", "images")
    held = [np.flatnonzero(mask) for plan in plans for mask in plan.masks]
    results = {
        "metric": metric,
        "grouped": dataset.groups is not None or len(set(units)) < len(units),
        "seed": seed,
        **{key: x for key, x in metrics.items() if key.startswith(copied)},
        "held_out": [list(map(str, dataset.select(rows).images)) for rows in held],
        "configs": {name: run.row for name, run in runs.items()},
        "best": best,
        "recommended": chosen,
    }
    return CrossValidation(results, Evaluation(metrics, dataset, scores), done)


def _crossing(training: TrainingSet, plans: list[Folds]) -> list[dict[int, str]]:
    """For each plan, the near-duplicates in other folds. The rest are noted."""
    every, names = np.arange(len(training.dataset)), training.scan.names
    pairs = training.relatives.among(every, every)
    pairs = np.vstack([pairs, pairs[:, [1, 0, 2]]])
    apart = [np.ptp(plan.assigned[pairs[:, :2].astype(int)], 1) > 0 for plan in plans]
    if together := leaks.twins_of(pairs[~apart[0]], names):
        listed = some(f"{names[row]} ≈ {twin}" for row, twin in together.items())
        count = plural(len(together), "image")
        log.info("%s share a fold with their near-duplicates: %s", count, listed)
    return [leaks.twins_of(pairs[each], names) for each in apart]


def _score(scores: list[np.ndarray], dataset: Dataset, rows: list[np.ndarray]) -> float:
    """A fold of few groups can lack classes, so the score is of all folds at once."""
    pairs, targets = zip(scores, rows, strict=True), dataset.targets
    each = [scoring.headline(x[i], targets[i], dataset.multilabel) for x, i in pairs]
    return float(np.mean(each))


def _as_good_as_the_best(
    runs: Mapping[str, _Run], folds: Folds, rows: list[np.ndarray], seed: int
) -> tuple[str, list[str]]:
    """The best, and all within a standard error of it, by resampling whole units."""

    def scores(drawn: list[np.ndarray]) -> list[float]:
        return [_score(run.scores, folds.dataset, drawn) for run in runs.values()]

    rng, count, resampled = np.random.default_rng(seed), folds.units.max() + 1, []
    for _ in range(_RESAMPLES if len(runs) > 1 else 1):
        times = np.bincount(rng.integers(count, size=count), minlength=count)
        drawn = [np.repeat(kept, times[folds.units[kept]]) for kept in rows]
        resampled.append(scores(drawn if all(map(len, drawn)) else rows))
    own, table, names = np.array(scores(rows)), np.array(resampled), list(runs)
    close = own.max() - own <= np.std(table - table[:, [own.argmax()]], 0)
    return names[own.argmax()], [names[index] for index in np.flatnonzero(close)]


def _run(
    name: str, training: TrainingSet, config: ConfigDict, plans: list[Folds]
) -> _Run:
    dataset, lean = training.dataset, get_config(config, {"keep.novelty": False})
    each, done, total = [], list[list[Trial]](), sum(len(x.masks) for x in plans)
    for plan in plans:
        done.append([])
        for trial in trials(training, plan, lambda rest: train_model(rest, lean)):
            done[-1].append(trial if plan is plans[0] else trial._replace(model=None))
            targets = dataset.targets[trial.rows]
            each.append(scoring.headline(trial.scores, targets, dataset.multilabel))
            log.info(
                "%s, split %d of %d: %s", name, len(each), total, f"{each[-1]:.1%}"
            )
    scores = list(map(pooled, done))
    every = [trial for repeat in done for trial in repeat]
    times = [(x.training_seconds, x.scoring_seconds / len(x.rows)) for x in every]
    seconds, milliseconds = (
        np.median(times, 0) * [1, 1000]
    ).tolist()  # The first also compiles.
    row = {
        "score": _score(scores, dataset, [np.arange(len(dataset))] * len(plans)),
        "standard_deviation": float(np.std(each, ddof=1)),
        "splits": each,
        "train_seconds": seconds,
        "predict_ms_per_image": milliseconds,
        "config": config.to_dict(),
    }
    return _Run(scores, done[0], row)
