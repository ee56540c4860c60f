"""Trains a model without each fold, and scores that fold with it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.host.progress import progress
from bvwc_jax.images.loading import ImageSource
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.judging import in_blocks, observations
from bvwc_jax.training.folds import Folds
from bvwc_jax.training.training_set import TrainingSet


class FoldModel(NamedTuple):
    """A fold's `rows`, a `model` that learned without them, and their `scores`."""

    rows: np.ndarray
    model: Any
    scores: np.ndarray


def trials(
    training: TrainingSet, folds: Folds, learn: Callable[[TrainingSet], Any]
) -> Iterator[FoldModel]:
    """Yields a `FoldModel` for each fold. `learn` trains a model on the other folds."""
    for mask in progress(folds.masks, "Holding images out"):
        rows, model = (
            np.flatnonzero(mask),
            learn(training.select(np.flatnonzero(~mask))),
        )
        (scores,) = scores_of([model], training.share_of(rows), training.runtime)
        yield FoldModel(rows, model, scores)


def scores_of(
    models: Sequence[Any], images: Sequence[ImageSource], runtime: Runtime
) -> list[np.ndarray]:
    """Returns the scores of several models that share an encoder."""
    observed = observations(models, images, runtime)
    blocks = (
        np.stack([x.scores for x in block], 1) for block in in_blocks(models, observed)
    )
    return list(np.concatenate(parallel.gather_lists(blocks)).swapaxes(0, 1))


def pooled(done: Iterable[FoldModel]) -> np.ndarray:
    """The scores of all held-out images, in the order of their rows."""
    rows, scores = zip(
        *((fold_model.rows, fold_model.scores) for fold_model in done), strict=True
    )
    return np.concatenate(scores)[np.argsort(np.concatenate(rows))]
