"""Compares configs on the same held-out folds."""

import itertools
import time
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.images import name_of
from bvwc_jax.data.splits import linked_units
from bvwc_jax.errors import InputError
from bvwc_jax.evaluation import leaks
from bvwc_jax.evaluation.evaluate import Evaluation
from bvwc_jax.evaluation.metrics import figures, flagged_columns
from bvwc_jax.models.model import Model, score_scanned
from bvwc_jax.progress import log
from bvwc_jax.runtime.cache import Cache
from bvwc_jax.runtime.scan import scan
from bvwc_jax.training import decisions, inputs, keeping, scoring
from bvwc_jax.training.fit import fit
from bvwc_jax.training.held_out import held_out_folds
from bvwc_jax.training.training_set import TrainingSet

# Up to this share of leaked images are left out. More would leave too few, or untypical
# ones, so the folds are drawn again.
_MOST_LEFT_OUT = 0.1
_RESAMPLES = 200

# For each repeat, the images that each fold holds out.
Plans = list[list[np.ndarray]]
# Models, each with the rows that it scored.
Judges = list[tuple[Model, np.ndarray]]


class CrossValidation(NamedTuple):
    """The `results` of crossval.json, and the recommended config's first repeat."""

    results: dict[str, Any]
    evaluation: Evaluation
    judges: Judges


class _Run(NamedTuple):
    scores: list[np.ndarray]
    judges: Judges
    row: dict[str, Any]


def cross_validate(
    dataset: Dataset,
    configs: Mapping[str, ConfigDict],
    *,
    folds: int,
    repeats: int,
    seed: int,
    skip_unreadable: bool = False,
    group_duplicates: bool = False,
) -> CrossValidation:
    """Trains everything, the vocabulary too, once for each fold, repeat and config."""
    inputs.check_seed(seed)
    inputs.check_classes(dataset)
    recipes = list(map(Recipe.of, configs.values()))
    for recipe in recipes:
        decisions.check(dataset, recipe.classifier)
    first = recipes[0]
    scanned = scan(
        dataset.images, first.framing, first.runtime, skip_unreadable=skip_unreadable
    )
    dataset = dataset.select(scanned.rows)
    inputs.warn_of_lone_groups(dataset)

    def plans_of(identities: Sequence[Hashable]) -> Plans:
        return [
            held_out_folds(dataset, identities, folds, seed + r) for r in range(repeats)
        ]

    plans = plans_of(scanned.identities)
    pairs = leaks.near_pairs(
        TrainingSet(dataset, scanned, seed, Cache(), first.runtime), first
    )
    links = [scanned.identities, dataset.groups]
    units = linked_units(len(dataset), links, () if pairs is None else pairs)
    if group_duplicates:
        plans = plans_of(units.tolist())
    twins = [_across(plan, pairs) for plan in plans]
    names = {row: name_of(dataset.images[x], x) for row, x in twins[0].items()}
    leaked = leaks.named(dataset, None if pairs is None else names)
    clean = [np.setdiff1d(np.arange(len(dataset)), list(each)) for each in twins]

    runs = honest = {
        name: _run(name, dataset, x, plans, seed) for name, x in configs.items()
    }
    if len(twins[0]) > _MOST_LEFT_OUT * len(dataset):
        try:
            apart = plans_of(units.tolist())
        except InputError as error:
            log.warning("Near-duplicates cannot be kept in one fold. %s", error)
        else:
            log.info("Training again, with near-duplicates in one fold")
            honest = {
                name: _run(name, dataset, x, apart, seed) for name, x in configs.items()
            }
            clean = [np.arange(len(dataset))] * repeats
    # With no image left, there is no score but the flattering one.
    corrected = any(twins) and all(map(len, clean))
    judged = clean if corrected else [np.arange(len(dataset))] * repeats
    for name, run in runs.items():
        score = _score(honest[name].scores, dataset, judged)
        run.row["score_without_near_duplicates"] = score if corrected else None
    best, as_good = _as_good_as_the_best(honest, dataset, judged, units, seed)
    chosen = min(as_good, key=lambda name: runs[name].row["predict_ms_per_image"])
    results = {
        "metric": "mean_average_precision"
        if dataset.multilabel
        else "mean_class_accuracy",
        "images": len(dataset),
        "grouped": dataset.groups is not None or group_duplicates,
        "seed": seed,
        "skipped": scanned.skipped,
        "held_out": _listed(dataset, plans),
        **leaked,
        "folds_drawn_again": honest is not runs,
        "held_out_again": None if honest is runs else _listed(dataset, apart),
        "configs": {name: run.row for name, run in runs.items()},
        "best": best,
        "recommended": chosen,
    }

    scores, judges = honest[chosen].scores[0], honest[chosen].judges

    def figures_of(own: np.ndarray, rows: np.ndarray) -> dict[str, Any]:
        flagged = flagged_columns(judges[0][0])
        grouped = Dataset(
            dataset.images, dataset.classes, dataset.targets, tuple(units.tolist())
        )
        return figures(own[rows], grouped.select(rows), dataset.multilabel, flagged)

    every = np.arange(len(dataset))
    metrics = {
        **figures_of(scores, every),
        "classes": list(dataset.classes),
        "config": chosen,
        "trained_on": 0,
        "without_training_images": None,
        **leaked,
        "without_near_duplicates": figures_of(scores, clean[0]) if corrected else None,
        "shared_groups": [],
        "without_shared_groups": None,
        "unknown_classes": {},
        "skipped": scanned.skipped,
    }
    if honest is not runs:
        metrics["with_near_duplicates"] = figures_of(runs[chosen].scores[0], every)
    return CrossValidation(results, Evaluation(metrics, dataset, scores), judges)


def _listed(dataset: Dataset, plans: Plans) -> list[list[str]]:
    return [
        [str(image) for image in itertools.compress(dataset.images, fold)]
        for plan in plans
        for fold in plan
    ]


def _across(plan: list[np.ndarray], pairs: np.ndarray | None) -> dict[int, int]:
    """For each image that has one, its best near-duplicate in another fold."""
    fold_of = np.argmax(plan, 0)
    return (
        {}
        if pairs is None
        else {int(a): int(b) for a, b in pairs[::-1] if fold_of[a] != fold_of[b]}
    )


def _score(scores: list[np.ndarray], dataset: Dataset, rows: list[np.ndarray]) -> float:
    """A fold of few groups can lack classes, so the score is of all folds at once."""
    return float(
        np.mean(
            [
                scoring.headline(own[kept], dataset.targets[kept], dataset.multilabel)
                for own, kept in zip(scores, rows, strict=True)
            ]
        )
    )


def _as_good_as_the_best(
    runs: Mapping[str, _Run],
    dataset: Dataset,
    rows: list[np.ndarray],
    units: np.ndarray,
    seed: int,
) -> tuple[str, list[str]]:
    """The best, and all within a standard error of it, by resampling whole units."""
    if len(runs) == 1:
        return next(iter(runs)), list(runs)

    def scores(drawn: list[np.ndarray]) -> list[float]:
        return [_score(run.scores, dataset, drawn) for run in runs.values()]

    rng, count, resampled = np.random.default_rng(seed), units.max() + 1, []
    for _ in range(_RESAMPLES):
        times = np.bincount(rng.integers(count, size=count), minlength=count)[units]
        drawn = [np.repeat(kept, times[kept]) for kept in rows]
        resampled.append(scores(drawn if all(map(len, drawn)) else rows))
    own, table = np.array(scores(rows)), np.array(resampled)
    errors = np.std(table - table[:, [own.argmax()]], 0)
    return list(runs)[own.argmax()], list(
        itertools.compress(runs, own.max() - own <= errors)
    )


def _run(
    name: str, dataset: Dataset, config: ConfigDict, plans: Plans, seed: int
) -> _Run:
    targets, multilabel = dataset.targets, dataset.multilabel
    settings = Recipe.of(config).classifier
    # A fold's model needs signatures only to hold images out for these.
    needed = (
        {"keep.signatures": config.keep.signatures}
        if settings.goal or settings.calibrate
        else {}
    )
    lean = get_config(config, keeping.NOTHING | needed)
    pooled, each, training, predicting, judges = [], [], [], [], []
    for plan in plans:
        scores = np.zeros(targets.shape, np.float32)
        for fold in plan:
            started, rows = time.perf_counter(), np.flatnonzero(fold)
            model = fit(dataset.select(np.flatnonzero(~fold)), config=lean, seed=seed)
            trained = time.perf_counter()
            scores[fold] = score_scanned(model, dataset.select(rows).images)
            predicting.append((time.perf_counter() - trained) / fold.sum())
            training.append(trained - started)
            each.append(scoring.headline(scores[fold], targets[fold], multilabel))
            judges += [(model, rows)] * (plan is plans[0])
            total = sum(map(len, plans))
            log.info(
                "%s, split %d of %d: %.1f%%", name, len(each), total, 100 * each[-1]
            )
        pooled.append(scores)
    row = {
        "score": _score(pooled, dataset, [np.arange(len(dataset))] * len(plans)),
        "standard_deviation": float(np.std(each, ddof=1)),
        "splits": each,
        # Medians, because the first fold also compiles.
        "train_seconds": float(np.median(training)),
        "predict_ms_per_image": 1000 * float(np.median(predicting)),
        "config": config.to_dict(),
    }
    return _Run(pooled, judges, row)
