"""`cross_validate`, which compares configs on the same held-out folds."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.configs.loading import ConfigLike
from bvwc_jax.configs.presets import DEFAULT
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.errors import plural, require, some
from bvwc_jax.core.types import ConfigValues
from bvwc_jax.datasets.dataset import Dataset, Label
from bvwc_jax.datasets.listing import Images
from bvwc_jax.datasets.splits import Split
from bvwc_jax.evaluation import leaks, sweeps
from bvwc_jax.evaluation.comparison import paired_difference
from bvwc_jax.evaluation.evaluate import Evaluation, assess
from bvwc_jax.evaluation.provenance import provenance
from bvwc_jax.evaluation.runs import (
    ImagesAsGiven,
    SplitLoop,
    SplitResult,
    reading_of,
)
from bvwc_jax.host.files import PathLike
from bvwc_jax.host.progress import log, quietly
from bvwc_jax.model.encoder import Encoder
from bvwc_jax.runtime.cache import Cache
from bvwc_jax.training import input_checks, operating_points, scoring
from bvwc_jax.training.fold_models import FoldModel, held_out_scores, in_row_order
from bvwc_jax.training.folds import Folds
from bvwc_jax.training.preparation import check_room_for, checked_set
from bvwc_jax.training.training_set import TrainingSet, prepare

_RESAMPLES = 200


class CrossValidation(NamedTuple):
    """What `cross_validate` gives. It prints as a table.

    Attributes:
      results: As in crossval.json. Its `configs` have each one's figures.
      evaluation: Of the recommended config, on the first repeat's held-out images.
      trials: For each fold of that, its `rows`, its `model` and their `scores`.
      predictions: By config, the [repeats, images] index of each image's best class.
    """

    results: dict[str, Any]
    evaluation: Evaluation
    trials: list[FoldModel]
    predictions: dict[str, np.ndarray]

    def __repr__(self) -> str:
        return sweeps.summary(self.results)

    def plot(self) -> Any:
        """Returns a Matplotlib figure: the learning curve, or the scores of a grid."""
        return sweeps.plot(self.results)


def cross_validate(
    images: Dataset | Images,
    labels: Iterable[Label | Iterable[Label]] | None = None,
    *,
    configs: str | Sequence[str] | Mapping[str, ConfigLike] = DEFAULT,
    grid: Mapping[str, Sequence[Any]] | None = None,
    train_sizes: Sequence[int] = (),
    folds: int = 4,
    repeats: int = 1,
    seed: int = 0,
    overrides: ConfigValues | None = None,
    skip_unreadable: bool = False,
    group_duplicates: bool = True,
    workdir: PathLike | None = None,
) -> CrossValidation:
    """Compares configs on the same folds. Each fold learns its own vocabulary too.

    Args:
      images: As in `fit`.
      labels: As in `fit`.
      configs: Names of presets or config files, or a dict of configs by name. Each is
        compared with the first.
      grid: Values to try by dotted key, in every combination.
      train_sizes: For a learning curve, how many images of each class to train on.
      folds: Splits in each repeat.
      repeats: Times to reshuffle.
      seed: The random seed.
      overrides: Changes to every config, by dotted key.
      skip_unreadable: Leave out and count unreadable images, in place of failing.
      group_duplicates: Keep near-duplicates in one fold.
      workdir: Stores each finished result, and reuses it while its code, data and
        settings are unchanged.

    Returns:
      The `results` of crossval.json, and `plot()`.

    Examples:
      >>> compared = bv.cross_validate("photos", configs=["bvwc", "lsac"], folds=2)
      >>> sorted(compared.results["configs"]["lsac"]["difference"])
      ['interval', 'mean']
    """
    input_checks.check_seed(seed)
    require(folds >= 2 and repeats >= 1, "Give 2 or more folds, and 1 or more repeats.")
    points = sweeps.points_of(configs, grid or {}, flatten(overrides or {}))
    sizes = sweeps.checked_sizes(train_sizes)
    listed = input_checks.as_dataset(images, labels)
    resolved = {
        point.name: input_checks.config_for(listed.images, point.config)
        for point in points
    }
    recipes = list(map(Recipe.of, resolved.values()))
    for recipe in recipes:
        operating_points.check(listed, recipe.classifier)
        check_room_for(listed, recipe, Cache())
    first = checked_set(listed, recipes[0], seed, Cache(), skip_unreadable)
    dataset, every = listed.select(first.scan.rows), np.arange(len(first.dataset))
    apart = first if group_duplicates else dataclasses.replace(first, near=None)
    group_ids = apart.image_groups.group_ids
    plans = [Folds.of(dataset, group_ids, folds, seed + r) for r in range(repeats)]
    plans = [plan.of_every_class() for plan in plans]
    near_duplicates = _crossing(first, plans)
    # If every image has a near-duplicate in another fold, no corrected score exists.
    clean = [np.setdiff1d(every, list(duplicate)) for duplicate in near_duplicates]
    corrected = any(near_duplicates) and all(map(len, clean))
    judged = clean if corrected else [every] * repeats
    splits = {size: _splits(plans, size, seed) for size in sizes}

    with contextlib.ExitStack() as stack:
        if len(points) > 1 and not workdir:  # Their models are too many for memory.
            workdir = stack.enter_context(tempfile.TemporaryDirectory())
        loop = SplitLoop(
            dataset, _SharedImages(dataset, first, recipes[0], group_ids), workdir, {}
        )
        runs = collections.defaultdict[tuple[str, int | None], list[SplitResult]](list)
        for size, of_size in splits.items():
            for number, split in enumerate(of_size):
                shown = size == sizes[-1] and number < len(plans[0].masks)
                for result in loop.run(resolved, split, keep_models=shown):
                    runs[result.config, size].append(result)
        scores = {key: _pooled(run, plans) for key, run in runs.items()}
        fair = {key: _score(score, dataset, judged) for key, score in scores.items()}
        leaders = [
            max(
                (point.name for point in points if point.base == base),
                key=lambda x: fair[x, sizes[-1]],
            )
            for base in dict.fromkeys(point.base for point in points)
        ]
        contenders = {name: scores[name, sizes[-1]] for name in leaders}
        best, as_good = _as_good_as_the_best(contenders, plans[0], judged, seed)
        chosen = min(as_good, key=lambda name: _milliseconds(runs[name, sizes[-1]]))
        done = [
            FoldModel(
                x.split.test, loop.model(chosen, resolved[chosen], x.split), x.scores
            )
            for x in runs[chosen, sizes[-1]][: len(plans[0].masks)]
        ]

    rows, predictions = dict[str, Any](), dict[str, np.ndarray]()
    for point, size in itertools.product(points, sizes):
        key, name = (point.name, size), sweeps.sized_name(point.name, size)
        baseline = None if point is points[0] else runs[points[0].name, size]
        predictions[name] = np.argmax(scores[key], 2)
        rows[name] = {
            "score": _score(scores[key], dataset, [every] * repeats),
            "score_without_near_duplicates": fair[key] if corrected else None,
            **_figures(runs[key], baseline, len(plans[0].masks)),
            "base": point.base,
            "point": point.values | ({sweeps.TRAIN_SIZE: str(size)} if size else {}),
            "config": resolved[point.name].to_dict(),
        }
    best, chosen = (sweeps.sized_name(name, sizes[-1]) for name in (best, chosen))
    grouped = dataclasses.replace(dataset, groups=tuple(group_ids.tolist()))
    checked = near_duplicates[0] if first.near or near_duplicates[0] else None
    metrics = assess(
        held_out_scores(done), grouped, done[0].model.head, group_ids, checked
    )
    metrics |= {"config": chosen, "skipped": first.scan.skipped}
    metrics["provenance"] = provenance(dataset, resolved.values())
    metric = "mean_average_precision" if dataset.multilabel else "mean_class_accuracy"
    copied = ("near", "skipped", "images", "provenance")
    held = (dataset.select(split.test).images for split in splits[sizes[-1]])
    results = {
        "metric": metric,
        "grouped": dataset.groups is not None or len(set(group_ids)) < len(group_ids),
        "seed": seed,
        **{key: metric for key, metric in metrics.items() if key.startswith(copied)},
        "held_out": [list(map(str, images)) for images in held],
        "configs": rows,
        "best": best,
        "recommended": chosen,
    }
    evaluation = Evaluation(metrics, dataset, held_out_scores(done))
    return CrossValidation(results, evaluation, done, predictions)


class _SharedImages(ImagesAsGiven):
    """Decodes the images and finds their near-duplicates once, for all folds."""

    def __init__(
        self,
        dataset: Dataset,
        first: TrainingSet,
        recipe: Recipe,
        group_ids: np.ndarray,
    ) -> None:
        super().__init__(dataset)
        self._first, self._group_ids = first, group_ids
        self._sets = {reading_of(recipe): first}

    def _whole(self, recipe: Recipe) -> TrainingSet:
        if (reading := reading_of(recipe)) not in self._sets:
            if len(self._sets) > 1:  # Each holds decoded images.
                self._sets.popitem()
            with quietly():
                training = prepare(self._dataset, recipe, self._first.seed, Cache())
            every = np.arange(len(self._dataset))
            near = functools.partial(self._first.image_groups.among, every)
            self._sets[reading] = dataclasses.replace(training, near=near)
        return self._sets[reading]

    def training_set(
        self, recipe: Recipe, split: Split, ready: Encoder | None
    ) -> TrainingSet:
        return self._whole(recipe).select(split.train)

    def test_images(self, recipe: Recipe, split: Split) -> Sequence[Any]:
        return self._whole(recipe).share_of(split.test)

    @property
    def settings(self) -> np.ndarray:
        return self._group_ids


def _splits(plans: list[Folds], size: int | None, seed: int) -> list[Split]:
    """Returns a split for each fold, with `size` training images of each class.

    The images of a smaller size are among those of a larger one.
    """
    dataset, splits = plans[0].dataset, []
    masks = [mask for plan in plans for mask in plan.masks]
    for number, held in enumerate(masks, 1):
        train, name = np.flatnonzero(~held), f"split {number} of {len(masks)}"
        if size:
            order = np.random.default_rng([seed, number]).permutation(train)
            members = [order[in_class[order]] for in_class in dataset.targets.T > 0]
            fewest = int(np.argmin(list(map(len, members))))
            require(
                size <= len(members[fewest]),
                f"A fold leaves only {len(members[fewest])} images of "
                f"{dataset.classes[fewest]} to train on, not {size}. Lower the "
                "training sizes, or raise the number of folds.",
            )
            train = np.unique(np.concatenate([rows[:size] for rows in members]))
            name = f"{plural(size, 'image')} a class, {name}"
        splits.append(Split(name, seed, train, np.flatnonzero(held)))
    return splits


def _crossing(training: TrainingSet, plans: list[Folds]) -> list[dict[int, str]]:
    """Returns for each repeat the near-duplicates that lie in different folds."""
    every, names = np.arange(len(training.dataset)), training.scan.names
    pairs = training.image_groups.among(every, every)
    pairs = np.vstack([pairs, pairs[:, [1, 0, 2]]])
    apart = [np.ptp(plan.assigned[pairs[:, :2].astype(int)], 1) > 0 for plan in plans]
    if together := leaks.closest_names(pairs[~apart[0]], names):
        both = (sorted([str(names[row]), other]) for row, other in together.items())
        listed = some(dict.fromkeys(map(" ≈ ".join, both)))
        count = plural(len(together), "image")
        log.info("%s share a fold with their near-duplicates: %s", count, listed)
    return [leaks.closest_names(pairs[crosses], names) for crosses in apart]


def _score(scores: list[np.ndarray], dataset: Dataset, rows: list[np.ndarray]) -> float:
    """Returns the mean over repeats of the score of all folds together.

    A single fold of few groups can lack classes, so folds are not scored alone.
    """
    pairs, targets = zip(scores, rows, strict=True), dataset.targets
    by_repeat = [
        scoring.headline(x[i], targets[i], dataset.multilabel) for x, i in pairs
    ]
    return float(np.mean(by_repeat))


def _as_good_as_the_best(
    runs: Mapping[str, Any], folds: Folds, rows: list[np.ndarray], seed: int
) -> tuple[str, list[str]]:
    """Returns the best config, and all within a bootstrap standard error of it."""

    def scores(drawn: list[np.ndarray]) -> list[float]:
        return [_score(run, folds.dataset, drawn) for run in runs.values()]

    rng, count, resampled = np.random.default_rng(seed), folds.group_ids.max() + 1, []
    for _ in range(_RESAMPLES if len(runs) > 1 else 1):
        times = np.bincount(rng.integers(count, size=count), minlength=count)
        drawn = [np.repeat(kept, times[folds.group_ids[kept]]) for kept in rows]
        resampled.append(scores(drawn if all(map(len, drawn)) else rows))
    actual, table, names = np.array(scores(rows)), np.array(resampled), list(runs)
    close = actual.max() - actual <= np.std(table - table[:, [actual.argmax()]], 0)
    return names[actual.argmax()], [names[index] for index in np.flatnonzero(close)]


def _pooled(run: list[SplitResult], plans: list[Folds]) -> list[np.ndarray]:
    """For each repeat, the held-out scores of all images."""
    parts = ((result.split.test, result.scores) for result in run)
    return [in_row_order(itertools.islice(parts, len(plan.masks))) for plan in plans]


def _milliseconds(run: list[SplitResult]) -> float:
    """Returns the median time for one image, since the first split also compiles."""
    return float(
        np.median(
            [1000 * result.scoring_seconds / len(result.scores) for result in run]
        )
    )


def _figures(
    run: list[SplitResult], baseline: list[SplitResult] | None, folds: int
) -> dict[str, Any]:
    splits, difference = [result.score for result in run], None
    if baseline:
        tested = sum(len(result.scores) for result in run[:folds])
        difference = paired_difference(
            splits, [x.score for x in baseline], 1 / (folds - 1), tested
        )
    return {
        "standard_deviation": float(np.std(splits, ddof=1)),
        "splits": splits,
        "difference": difference,
        "train_seconds": float(np.median([result.training_seconds for result in run])),
        "predict_ms_per_image": _milliseconds(run),
    }
