"""The one loop over folds: learns without each, and scores it."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.host.progress import progress
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.judging import in_blocks, observations
from bvwc_jax.training.folds import Folds
from bvwc_jax.training.training_set import TrainingSet


class Trial(NamedTuple):
    """A fold's `rows`, a `model` without them, their `scores`, and each step's time."""

    rows: np.ndarray
    model: Any
    scores: np.ndarray
    training_seconds: float = 0
    scoring_seconds: float = 0


def trials(
    training: TrainingSet, folds: Folds, learn: Callable[[TrainingSet], Any]
) -> Iterator[Trial]:
    """`learn` gives a model."""
    for mask in progress(folds.masks, "Holding images out"):
        rest = training.select(np.flatnonzero(~mask))
        yield from tried(training, mask, lambda: [learn(rest)])  # noqa: B023


def tried(
    training: TrainingSet, held: np.ndarray, learn: Callable[[], list[Any]]
) -> list[Trial]:
    """Scores a fold. The models of `learn` share an encoder, and the times."""
    started, rows = time.perf_counter(), np.flatnonzero(held)
    models, trained = learn(), time.perf_counter()
    observed = observations(models, training.share_of(rows), training.runtime)
    blocks = (
        np.stack([x.scores for x in own], 1) for own in in_blocks(models, observed)
    )
    scores = np.concatenate(parallel.gather_lists(blocks))
    seconds = trained - started, time.perf_counter() - trained
    return [Trial(rows, x, scores[:, i], *seconds) for i, x in enumerate(models)]


def pooled(done: Iterable[Trial]) -> np.ndarray:
    """The scores of all held-out images, in the order of their rows."""
    rows, scores = zip(*((each.rows, each.scores) for each in done), strict=True)
    return np.concatenate(scores)[np.argsort(np.concatenate(rows))]
