"""Divides the training images into folds, and scores held-out predictions."""

from typing import NamedTuple

import numpy as np

from bvwc_jax.copies.image_groups import ImageGroups
from bvwc_jax.core.errors import require, some
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.datasets.splits import assign_folds
from bvwc_jax.heads import calibration
from bvwc_jax.training import scoring

TOO_FEW = "needs two classes that each have two different images, or groups"

SAMPLE, LEAST_SAMPLED, _SAMPLE_FOLDS = 256, 231, 5


class Folds(NamedTuple):
    """A division of the training images that keeps each group in one fold.

    Attributes:
      dataset: The images.
      group_ids: Each image's group.
      assigned: Each image's fold. -1 is never held out.
    """

    dataset: Dataset
    group_ids: np.ndarray
    assigned: np.ndarray

    @classmethod
    def of(
        cls, dataset: Dataset, group_ids: np.ndarray, count: int, seed: int
    ) -> "Folds":
        """Spreads each class over the folds as evenly as its groups allow."""
        assigned = assign_folds(dataset.targets > 0, count, seed, group_ids)
        return cls(dataset, group_ids, assigned)

    @classmethod
    def validation(
        cls, dataset: Dataset, group_ids: np.ndarray, count: int, seed: int
    ) -> "Folds":
        """One fold of `count`, with as many classes as can be on both sides.

        Where groups leave no fold with two classes, the folds are made larger.
        """
        for fewer in range(count, 1, -1):
            folds = cls.of(dataset, group_ids, fewer, seed)
            spare = ~np.isin(
                group_ids,
                group_ids[~learnable(dataset.targets, folds.singleton_classes)],
            )
            best = min(
                (cls(dataset, group_ids, (mask & spare) - 1) for mask in folds.masks),
                key=lambda candidate: (
                    candidate.singleton_classes.sum(),
                    candidate.held.mean() > 0.5,
                ),
            )
            if best.usable:
                break
        return best

    @classmethod
    def covering(
        cls,
        dataset: Dataset,
        image_groups: ImageGroups,
        rows: np.ndarray,
        seed: int,
        parts: int = _SAMPLE_FOLDS,
    ) -> "Folds":
        """Holds out these rows and their groups, in folds of 1 / `parts` of the set."""
        group_ids, assigned = (
            image_groups.group_ids_for(rows),
            np.full(len(dataset), -1),
        )
        held, present = np.isin(group_ids, group_ids[rows]), dataset.targets > 0
        count = max(1, round(parts * held.mean()))
        assigned[held] = assign_folds(present[held], count, seed, group_ids[held])
        return cls(dataset, group_ids, assigned)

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
        """The same held-out images, with each group as a fold of its own."""
        return self._replace(assigned=np.where(self.held, self.group_ids, -1))

    @property
    def singleton_classes(self) -> np.ndarray:
        """For each class, whether it lies in a single fold and so cannot be judged."""
        members = self.dataset.targets.T > 0
        return np.array([len(set(self.assigned[rows])) < 2 for rows in members])

    @property
    def usable(self) -> bool:
        """Whether two or more classes can be held out and still be learned."""
        return bool(np.sum(~self.singleton_classes) >= 2)

    def of_every_class(self) -> "Folds":
        """Returns the folds, or fails if some class cannot be held out."""
        names = [
            self.dataset.classes[index]
            for index in np.flatnonzero(self.singleton_classes)
        ]
        unit = "groups" if self.dataset.groups else "different images"
        require(
            not names,
            f"Cross-validation needs each class in two or more {unit}, in different "
            f"folds, but there is only one of {some(names, 10)}. Copies of an image, "
            "and groups that share one, count as one.",
        )
        return self

    @property
    def judged_targets(self) -> np.ndarray:
        """The targets, with 0 for the images and classes that no fold can judge."""
        targets, singleton_classes = self.dataset.targets, self.singleton_classes
        rows = self.held & (
            self.dataset.multilabel | learnable(targets, singleton_classes)
        )
        return targets * np.outer(rows, ~singleton_classes)

    def _judged(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Held-out scores and their targets, less the classes that none could learn."""
        targets, singleton_classes = (
            self.dataset.targets[self.held],
            self.singleton_classes,
        )
        rows = (
            slice(None)
            if self.dataset.multilabel
            else learnable(targets, singleton_classes)
        )
        return scores[rows][:, ~singleton_classes], targets[rows][:, ~singleton_classes]

    def score(self, scores: np.ndarray) -> float:
        """The `scoring.headline` of held-out images' scores."""
        return scoring.headline(*self._judged(scores), self.dataset.multilabel)

    def quality(self, scores: np.ndarray) -> "HeldOutQuality":
        """Returns the calibrated log-loss and the accuracy of held-out scores."""
        multilabel = self.dataset.multilabel
        loss = calibration.calibrated_loss(*self._judged(scores), multilabel=multilabel)
        return HeldOutQuality(float(loss), self.score(scores))


class HeldOutQuality(NamedTuple):
    """The log-loss of calibrated scores, and `scoring.headline`.

    Choices go by the loss. It is less noisy than accuracy, and still differs where both
    candidates make no mistake.
    """

    loss: float
    score: float

    def __str__(self) -> str:
        return f"{self.score:.1%} held out, loss {self.loss:.3f}"


def learnable(targets: np.ndarray, singleton_classes: np.ndarray) -> np.ndarray:
    """Returns for each image whether it is of none of the singleton classes."""
    return np.sum(targets[:, singleton_classes] > 0, 1) == 0


def held_out_sample(
    dataset: Dataset, image_groups: ImageGroups, seed: int
) -> np.ndarray:
    """Marks a few hundred images, spread over the classes, in whole groups."""
    count, group_ids = max(_SAMPLE_FOLDS, len(dataset) // SAMPLE), image_groups.given
    parts = assign_folds(dataset.targets > 0, count, seed, group_ids)
    sampled = np.zeros(len(dataset), bool)
    # The first parts get the largest groups, so they are not taken first.
    for part in np.random.default_rng(seed).permutation(count):
        sampled |= (parts == part) & (sampled.sum() < LEAST_SAMPLED)
    return sampled
