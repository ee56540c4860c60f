"""Judges features by how well a classifier does on images that it has not seen."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from bvwc_jax.classifiers import calibration
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.splits import assign_folds, linked_units
from bvwc_jax.errors import InputError
from bvwc_jax.progress import some
from bvwc_jax.training import scoring

TOO_FEW = "needs two classes that each have two different images, or groups"


class Folds(NamedTuple):
    """A division of the training images.

    Attributes:
      assigned: Each image's fold. -1 is never held out.
      lonely: The classes that no fold can judge.
      units: Each image's group, or set of copies.
    """

    assigned: np.ndarray
    lonely: np.ndarray
    units: np.ndarray

    @classmethod
    def of(
        cls, dataset: Dataset, identities: Sequence[Hashable], count: int, seed: int
    ) -> "Folds":
        """Divides the images. Groups and copies stay whole."""
        present = dataset.targets > 0
        assigned = assign_folds(present, count, seed, identities, dataset.groups)
        lonely = np.array([len(set(assigned[c])) < 2 for c in present.T])
        units = linked_units(len(dataset), [identities, dataset.groups])
        return cls(assigned, lonely, units)

    @classmethod
    def validation(
        cls, dataset: Dataset, identities: Sequence[Hashable], count: int, seed: int
    ) -> "Folds":
        """One fold of `count`, with as many classes as can be on both sides.

        Where groups leave no fold with two classes, the folds are made larger.
        """
        present = dataset.targets > 0

        def alone(held: np.ndarray) -> "Folds":
            judged = present[held].any(0) & present[~held].any(0)
            return cls(np.where(held, 0, -1), ~judged, folds.units)

        for fewer in range(count, 1, -1):
            folds = cls.of(dataset, identities, fewer, seed)
            needed = present[:, folds.lonely].any(1)
            best = min(
                (alone(mask & ~needed) for mask in folds.masks),
                key=lambda each: (each.lonely.sum(), each.held.mean() > 0.5),
            )
            if best.usable:
                break
        return best

    @property
    def held(self) -> np.ndarray:
        """The images that some fold holds out."""
        return self.assigned >= 0

    @property
    def masks(self) -> list[np.ndarray]:
        """The images that each fold holds out."""
        return [self.assigned == fold for fold in np.unique(self.assigned[self.held])]

    @property
    def singly(self) -> "Folds":
        """The same images held out one unit at a time."""
        return self._replace(assigned=np.where(self.held, self.units, -1))

    @property
    def usable(self) -> bool:
        """Whether two or more classes can be held out and still be learned."""
        return bool(np.sum(~self.lonely) >= 2)


def held_out_folds(
    dataset: Dataset, identities: Sequence[Hashable], count: int, seed: int
) -> list[np.ndarray]:
    """The masks of `Folds`. Fails if a class cannot be held out."""
    folds = Folds.of(dataset, identities, count, seed)
    if folds.lonely.any():
        names = [dataset.classes[index] for index in np.flatnonzero(folds.lonely)]
        unit = "groups" if dataset.groups else "different images"
        joined = " Groups that share an image count as one." if dataset.groups else ""
        raise InputError(
            f"Cross-validation needs each class in two or more {unit}, in different "
            f"folds, but there is only one of {some(names, 10)}.{joined}"
        )
    return folds.masks


class Quality(NamedTuple):
    """The log-loss of calibrated scores, and `scoring.headline`.

    The loss decides: it is less noisy, and it tells apart two that make no mistake.
    """

    loss: float
    score: float


def learnable(targets: np.ndarray, lonely: np.ndarray) -> np.ndarray:
    """[n] whether an image is of none of the `lonely` classes."""
    return np.sum(targets[:, lonely] > 0, 1) == 0


def quality(
    scores: np.ndarray, targets: np.ndarray, lonely: np.ndarray, multilabel: bool
) -> Quality:
    """Judges held-out scores, leaving out the classes that nothing could learn."""
    rows = slice(None) if multilabel else learnable(targets, lonely)
    scores, targets = scores[rows][:, ~lonely], targets[rows][:, ~lonely]
    fitted = calibration.fit_calibration(scores, targets, multilabel=multilabel)
    loss = calibration.log_loss(scores, targets, fitted, multilabel=multilabel)
    return Quality(
        float(loss) / len(scores), scoring.headline(scores, targets, multilabel)
    )
