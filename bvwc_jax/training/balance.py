"""Raises the scores of rare classes.

With more features than images, a classifier fits every training image whatever its
weight, and a class's score on new images grows with its number of examples.
"""

from typing import Any

import numpy as np

from bvwc_jax.configs.sections import SvmSettings
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.training.folds import Folds, learnable
from bvwc_jax.training.scoring import mean_class_accuracy

_POWERS = (0.0, 0.25, 0.5, 0.75)


def applies(dataset: Dataset, settings: SvmSettings) -> bool:
    """Whether it is asked for, and classes of different sizes compete for an image.

    A threshold states a trade-off of its own, and probabilities must follow the
    classes' frequencies.
    """
    uneven = len(set(np.sum(dataset.targets > 0, 0))) > 1
    plain = not (dataset.multilabel or settings.relies_on_folds)
    return settings.balance and plain and uneven


def choose_gains(folds: Folds, scores: np.ndarray) -> np.ndarray:
    """[classes] the least power of rarity that suits these held-out scores best.

    The classes that no fold can judge gain no more than another does.
    """
    targets, lonely = folds.dataset.targets[folds.held], folds.lonely
    sizes, judged = np.sum(folds.dataset.targets > 0, 0), learnable(targets, lonely)
    logs = np.log(np.maximum(sizes, sizes[~lonely].min()))
    scores, targets = scores[judged], targets[judged]
    trials = [np.exp(p * (logs.mean() - logs), dtype=np.float32) for p in _POWERS]
    return max(trials, key=lambda x: mean_class_accuracy(raised(scores, x), targets))


def raised(scores: np.ndarray, gains: Any) -> np.ndarray:
    """Multiplies how far each score lies above a clear no, which is -1."""
    return scores * gains + (gains - 1)
