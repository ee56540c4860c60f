"""Groups the images that must stay together in any fold, interval or threshold."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from bvwc_jax.copies.thumbnails import SAME_PICTURE, detail, same_pictures
from bvwc_jax.core.errors import some
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.datasets.splits import linked_groups
from bvwc_jax.host.progress import log

# For some images: [m, 3] a place among those, another image, and their likeness.
Finder = Callable[[np.ndarray], np.ndarray]

# Where nearly all of a class is alike, as from a fixed camera or on a weave, nothing
# could be held out. There the likeness must reach the first of these that parts it.
_LIKENESSES = (0, SAME_PICTURE, 0.998, 0.9998, 0.99998)
_NEARLY_ALL = 0.9


class ImageGroups:
    """Joins the user's groups, identical images, and copies in any of the eight views.

    Attributes:
      pairs: [m, 3] the two images and the likeness of each pair that has been found.
    """

    def __init__(
        self,
        dataset: Dataset,
        identities: Sequence[Hashable],
        thumbnails: Sequence[Any] = (None,),
        near: Finder | None = None,
        proof: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        """Takes the ways to find related images.

        `identities` are equal for identical images. `thumbnails` find plain copies, and
        `near` finds near-duplicates. `proof` keeps those of the found pairs that are to
        count.
        """
        self._proof = proof or (lambda pairs: pairs)
        self._dataset, self._links = dataset, [identities, dataset.groups]
        self._finders = [near] if near else []
        if thumbnails[0] is not None:
            self._finders.append(functools.partial(same_pictures, detail(thumbnails)))
        self._asked, self.pairs = np.zeros(len(dataset), bool), np.empty((0, 3))

    @functools.cached_property
    def group_ids(self) -> np.ndarray:
        """A group id for each image. Related images have the same one."""
        self._ask(np.arange(len(self._asked)))
        group_ids, parted = self._joined()
        if parted.any():
            log.warning(
                "Nearly all images of %s are near-duplicates of each other, so only "
                "the closest are held out together. Unless new images are as alike, "
                "held-out scores flatter: give groups.",
                some(self._dataset.classes[c] for c in np.flatnonzero(parted)),
            )
        return group_ids

    @property
    def given(self) -> np.ndarray:
        """The group ids from the user's groups and identical images alone."""
        return linked_groups(len(self._asked), self._links)

    def around(self, rows: Any) -> np.ndarray:
        """Like `group_ids`, but cheaper: only the groups of these rows are complete."""
        while True:
            self._ask(rows)
            group_ids = self._joined()[0]
            rows = np.flatnonzero(np.isin(group_ids, group_ids[rows]))
            if self._asked[rows].all():
                return group_ids

    def among(self, subset: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Returns the pairs within a subset of the images, as a `Finder` would."""
        self._ask(subset[rows])
        places = np.full((2, len(self._asked)), -1)
        places[0, subset[rows]] = range(len(rows))
        places[1, subset] = range(len(subset))
        ends = places[[0, 1], self.pairs[:, :2].astype(int)]
        return np.column_stack([ends, self.pairs[:, 2]])[ends.min(1) >= 0]

    def _ask(self, rows: np.ndarray) -> None:
        rows = np.setdiff1d(rows, np.flatnonzero(self._asked)).astype(int)
        for find in self._finders if len(rows) else ():
            found = find(rows)
            found[:, 0] = rows[found[:, 0].astype(int)]
            found = self._proof(found[found[:, 0] != found[:, 1]])
            self.pairs = np.vstack([self.pairs, found])
        self._asked[rows] = True

    def _joined(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the group ids, and the classes in which loose pairs were split."""
        count, present = len(self._asked), self._dataset.targets > 0
        given, ends = self.given, self.pairs[:, :2].astype(int)
        least, partable = np.zeros(count), ~_crowded(given, present)
        crowded = parted = np.zeros(present.shape[1], bool)
        for likeness in _LIKENESSES:
            least[present[:, crowded].any(1)], parted = likeness, parted | crowded
            close = self.pairs[:, 2] >= least[ends].max(1)
            group_ids = linked_groups(count, self._links, ends[close])
            if not (crowded := _crowded(group_ids, present) & partable).any():
                break
        return group_ids, parted


def _crowded(group_ids: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Returns for each class whether nearly all of it lies in one group."""
    # A lone class has no other to learn from while a group of it is held out.
    largest = 1 if present.shape[1] > 1 else 2
    sizes = [np.sort(np.bincount(group_ids[members])) for members in present.T]
    return np.array(
        [size[-largest:].sum() > _NEARLY_ALL * size.sum() for size in sizes]
    )
