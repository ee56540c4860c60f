"""Trains a model without each fold, and scores that fold with it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.host.progress import progress
from bvwc_jax.images.loading import ImageSource
from bvwc_jax.model.model import Model
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.judging import in_blocks, observations
from bvwc_jax.training.folds import Folds
from bvwc_jax.training.training_set import TrainingSet


class FoldModel(NamedTuple):
    """A fold's `rows`, a `model` that learned without them, and their `scores`."""

    rows: np.ndarray
    model: Model
    scores: np.ndarray


def train_fold_models(
    training: TrainingSet, folds: Folds, learn: Callable[[TrainingSet], Model]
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
    models: Sequence[Model], images: Sequence[ImageSource], runtime: Runtime
) -> list[np.ndarray]:
    """Returns the scores of several models that share an encoder."""
    observed = observations(models, images, runtime)
    blocks = (
        np.stack([x.scores for x in block], 1) for block in in_blocks(models, observed)
    )
    return list(np.concatenate(parallel.gather_lists(blocks)).swapaxes(0, 1))


def held_out_scores(done: Iterable[FoldModel]) -> np.ndarray:
    """The scores of all held-out images, in the order of their rows."""
    return in_row_order((fold.rows, fold.scores) for fold in done)


def in_row_order(parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Joins the folds' (rows, scores), and sorts the scores by their rows."""
    rows, scores = zip(*parts, strict=True)
    return np.concatenate(scores)[np.argsort(np.concatenate(rows))]
