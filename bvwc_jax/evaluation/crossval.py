"""Compares configs on the same held-out folds."""

import itertools
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.models.model import score_scanned
from bvwc_jax.progress import log
from bvwc_jax.runtime.scan import scan
from bvwc_jax.training import scoring
from bvwc_jax.training.fit import fit
from bvwc_jax.training.held_out import held_out_folds
from bvwc_jax.training.inputs import check_classes, check_seed


def cross_validate(
    dataset: Dataset,
    configs: Mapping[str, ConfigDict],
    *,
    folds: int,
    repeats: int,
    seed: int,
    skip_unreadable: bool = False,
) -> dict[str, Any]:
    """Trains everything, the vocabulary too, once for each fold, repeat and config."""
    check_seed(seed)
    check_classes(dataset)
    first = Recipe.of(next(iter(configs.values())))
    scanned = scan(
        dataset.images,
        first.framing,
        first.runtime,
        skip_unreadable=skip_unreadable,
    )
    dataset = dataset.select(scanned.rows)
    plans = [
        held_out_folds(dataset, scanned.identities, folds, seed + r)
        for r in range(repeats)
    ]
    return {
        "metric": "mean_average_precision"
        if dataset.multilabel
        else "mean_class_accuracy",
        "images": len(dataset),
        "grouped": dataset.groups is not None,
        "seed": seed,
        "skipped": scanned.skipped,
        "held_out": [
            [str(image) for image in itertools.compress(dataset.images, fold)]
            for plan in plans
            for fold in plan
        ],
        "configs": {
            name: _run(name, dataset, config, plans, seed)
            for name, config in configs.items()
        },
    }


def _run(
    name: str,
    dataset: Dataset,
    config: ConfigDict,
    plans: list[list[np.ndarray]],
    seed: int,
) -> dict[str, Any]:
    targets, multilabel = dataset.targets, dataset.multilabel
    pooled, each, training, predicting = [], [], [], []
    for plan in plans:
        scores = np.zeros(targets.shape, np.float32)
        for fold in plan:
            started = time.perf_counter()
            model = fit(dataset.select(np.flatnonzero(~fold)), config=config, seed=seed)
            trained = time.perf_counter()
            scores[fold] = score_scanned(
                model, dataset.select(np.flatnonzero(fold)).images
            )
            predicting.append((time.perf_counter() - trained) / fold.sum())
            training.append(trained - started)
            each.append(scoring.headline(scores[fold], targets[fold], multilabel))
            total = sum(map(len, plans))
            log.info(
                "%s, split %d of %d: %.1f%%", name, len(each), total, 100 * each[-1]
            )
        # A fold of few groups can lack classes, so the score is of all folds at once.
        pooled.append(scoring.headline(scores, targets, multilabel))
    return {
        "score": float(np.mean(pooled)),
        "standard_deviation": float(np.std(each, ddof=1)),
        "splits": each,
        # Medians, because the first fold also compiles.
        "train_seconds": float(np.median(training)),
        "predict_ms_per_image": 1000 * float(np.median(predicting)),
        "config": config.to_dict(),
    }
