"""Learns without each fold of a training set, and scores that fold."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.host.progress import progress
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.judging import in_blocks, observations
from bvwc_jax.training.folds import Folds
from bvwc_jax.training.training_set import TrainingSet


class Trial(NamedTuple):
    """A fold's `rows`, a `model` that learned without them, and their `scores`."""

    rows: np.ndarray
    model: Any
    scores: np.ndarray


def trials(
    training: TrainingSet, folds: Folds, learn: Callable[[TrainingSet], Any]
) -> Iterator[Trial]:
    """`learn` gives a model."""
    for mask in progress(folds.masks, "Holding images out"):
        rows, model = (
            np.flatnonzero(mask),
            learn(training.select(np.flatnonzero(~mask))),
        )
        (scores,) = scores_of([model], training.share_of(rows), training.runtime)
        yield Trial(rows, model, scores)


def scores_of(
    models: Sequence[Any], images: Sequence[Any], runtime: Runtime
) -> list[np.ndarray]:
    """Each model's scores. They share an encoder, and `images` are this host's."""
    observed = observations(models, images, runtime)
    blocks = (
        np.stack([x.scores for x in own], 1) for own in in_blocks(models, observed)
    )
    return list(np.concatenate(parallel.gather_lists(blocks)).swapaxes(0, 1))


def pooled(done: Iterable[Trial]) -> np.ndarray:
    """The scores of all held-out images, in the order of their rows."""
    rows, scores = zip(*((each.rows, each.scores) for each in done), strict=True)
    return np.concatenate(scores)[np.argsort(np.concatenate(rows))]
