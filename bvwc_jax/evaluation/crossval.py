"""Compares configs on the same held-out folds."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.core.errors import plural, some
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.evaluation import leaks
from bvwc_jax.evaluation.evaluate import Evaluation, assess
from bvwc_jax.evaluation.runs import Run, run_configs
from bvwc_jax.evaluation.sweeps import point_name
from bvwc_jax.host.files import PathLike
from bvwc_jax.host.progress import log, quietly
from bvwc_jax.runtime.cache import Cache
from bvwc_jax.training import decisions, inputs, scoring
from bvwc_jax.training.fit import check_room_for, checked_set
from bvwc_jax.training.folds import Folds
from bvwc_jax.training.training_set import TrainingSet, prepare
from bvwc_jax.training.trials import Trial, pooled

_RESAMPLES = 200


class CrossValidation(NamedTuple):
    """The `results` of crossval.json, and the recommended config's first repeat."""

    results: dict[str, Any]
    evaluation: Evaluation
    trials: list[Trial]


def cross_validate(
    listed: Dataset,
    bases: Mapping[str, Sequence[tuple[Mapping[str, str], ConfigDict]]],
    *,
    folds: int,
    repeats: int,
    seed: int,
    skip_unreadable: bool = False,
    group_duplicates: bool = True,
    workdir: PathLike | None = None,
) -> CrossValidation:
    """Trains everything, the vocabulary too, once for each fold, repeat and config.

    `bases` has for each name the points of a grid, each with its config. Those of one
    name share what stages they can, and a `workdir` keeps what is finished.
    """
    inputs.check_seed(seed)
    points = {
        point_name(base, point): (base, point, inputs.config_for(listed.images, config))
        for base, grid in bases.items()
        for point, config in grid
    }
    recipes = [Recipe.of(config) for *_, config in points.values()]
    for recipe in recipes:
        decisions.check(listed, recipe.classifier)
        check_room_for(listed, recipe, Cache())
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

    sets = {_reading(recipes[0]): first}

    def set_for(recipe: Recipe) -> TrainingSet:
        if (reading := _reading(recipe)) not in sets:
            if len(sets) > 1:  # Each holds decoded images.
                sets.popitem()
            with quietly():
                training = prepare(dataset, recipe, seed, Cache())
            near = functools.partial(first.relatives.among, every)
            sets[reading] = dataclasses.replace(training, near=near)
        return sets[reading]

    runs, rows, leaders = dict[str, Run](), dict[str, Any](), []
    judged = clean if corrected else [every] * repeats
    for base in bases:
        own = {name: x[2] for name, x in points.items() if x[0] == base}
        runs |= run_configs(own, set_for, plans, workdir)
        fair = {name: _score(_scores(runs[name]), dataset, judged) for name in own}
        leaders.append(max(fair, key=fair.__getitem__))
        for name, config in own.items():
            rows[name] = _row(runs[name], dataset) | {"config": config.to_dict()}
            rows[name]["score_without_near_duplicates"] = (
                fair[name] if corrected else None
            )
            rows[name] |= {"base": base, "point": points[name][1]}
    contenders = {name: _scores(runs[name]) for name in leaders}
    best, as_good = _as_good_as_the_best(contenders, plans[0], judged, seed)
    chosen = min(as_good, key=lambda name: rows[name]["predict_ms_per_image"])

    done = [x._replace(model=x.model()) for x in runs[chosen].repeats[0]]
    scores = pooled(done)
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
        "configs": rows,
        "best": best,
        "recommended": chosen,
    }
    return CrossValidation(results, Evaluation(metrics, dataset, scores), done)


def _reading(recipe: Recipe) -> tuple[Any, ...]:
    return recipe.framing, recipe.choose.scale, recipe.runtime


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
    runs: Mapping[str, Any], folds: Folds, rows: list[np.ndarray], seed: int
) -> tuple[str, list[str]]:
    """The best, and all within a standard error of it, by resampling whole units."""

    def scores(drawn: list[np.ndarray]) -> list[float]:
        return [_score(own, folds.dataset, drawn) for own in runs.values()]

    rng, count, resampled = np.random.default_rng(seed), folds.units.max() + 1, []
    for _ in range(_RESAMPLES if len(runs) > 1 else 1):
        times = np.bincount(rng.integers(count, size=count), minlength=count)
        drawn = [np.repeat(kept, times[folds.units[kept]]) for kept in rows]
        resampled.append(scores(drawn if all(map(len, drawn)) else rows))
    own, table, names = np.array(scores(rows)), np.array(resampled), list(runs)
    close = own.max() - own <= np.std(table - table[:, [own.argmax()]], 0)
    return names[own.argmax()], [names[index] for index in np.flatnonzero(close)]


def _scores(run: Run) -> list[np.ndarray]:
    return list(map(pooled, run.repeats))


def _row(run: Run, dataset: Dataset) -> dict[str, Any]:
    every = [trial for repeat in run.repeats for trial in repeat]
    times = [(x.training_seconds, x.scoring_seconds / len(x.rows)) for x in every]
    seconds, each = np.median(times, 0).tolist()  # The first also compiles.
    rows = [np.arange(len(dataset))] * len(run.repeats)
    return {
        "score": _score(_scores(run), dataset, rows),
        "standard_deviation": float(np.std(run.splits, ddof=1)),
        "splits": run.splits,
        "train_seconds": seconds,
        "predict_ms_per_image": 1000 * each,
    }
