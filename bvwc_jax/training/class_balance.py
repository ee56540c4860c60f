"""Chooses how far to raise the scores of rare classes, from held-out scores."""

import numpy as np

from bvwc_jax.configs.sections import SvmSettings
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.heads.rarity import UNEVEN, USUAL_POWER, gains_of, with_class_gains
from bvwc_jax.training.folds import Folds, learnable

_POWERS = tuple(np.arange(8) / 8)
_SLOPES = 2 ** np.arange(0, 6, 0.25, dtype=np.float32)
_SMOOTHING, _AS_GOOD = 0.02, 1.01


def applies(dataset: Dataset, settings: SvmSettings) -> bool:
    """Whether rare classes are to be raised for this data set and these settings.

    A threshold states a trade-off of its own, and probabilities must follow the
    classes' frequencies.
    """
    sizes = np.sum(dataset.targets > 0, 0)
    plain = not (dataset.multilabel or settings.relies_on_folds)
    return settings.balance and plain and sizes.max() >= UNEVEN * sizes.min()


def usual_gains(dataset: Dataset) -> np.ndarray:
    """Returns the default gain of each class, for when no image can be held out."""
    return np.asarray(gains_of(np.sum(dataset.targets > 0, 0), USUAL_POWER))


def choose_gains(folds: Folds, scores: np.ndarray) -> np.ndarray:
    """Returns each class's gain, by the smallest power of rarity that is about best.

    A class that cannot be held out gains no more than the rarest one that can.
    """
    targets, singleton_classes = (
        folds.dataset.targets[folds.held],
        folds.singleton_classes,
    )
    sizes, judged = (
        np.sum(folds.dataset.targets > 0, 0),
        learnable(targets, singleton_classes),
    )
    if sizes[~singleton_classes].max() < UNEVEN * sizes[~singleton_classes].min():
        return usual_gains(folds.dataset)  # The folds say nothing of rarity.
    sizes = np.maximum(sizes, sizes[~singleton_classes].min())
    trials = [np.asarray(gains_of(sizes, power)) for power in _POWERS]
    scores, present = scores[judged], targets[judged] > 0
    losses = np.array(
        [_loss(with_class_gains(scores, trial), present) for trial in trials]
    )
    return trials[np.argmax(losses <= _AS_GOOD * losses.min())]


def _loss(scores: np.ndarray, present: np.ndarray) -> float:
    """The log-loss at the best slope, with all classes counting alike.

    Accuracy could not tell apart the gains that only just get a few rare images right.
    """
    shares = (present / np.maximum(present.sum(0), 1)).sum(1) / present.any(0).sum()
    below = scores - scores.max(1, keepdims=True)
    truth = np.where(present, 1 - _SMOOTHING, _SMOOTHING / (scores.shape[1] - 1))
    of_truth = np.sum(truth * below, 1)
    return min(
        shares @ (np.log(np.exp(slope * below).sum(1)) - slope * of_truth)
        for slope in _SLOPES
    )
