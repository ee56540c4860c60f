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

# Takes the indices of some images, and returns [m, 3] pairs. Each row is a position in
# those indices, a matching image, and their similarity.
Finder = Callable[[np.ndarray], np.ndarray]

# If nearly all of a class is alike, as with a fixed camera or a fabric, nothing could
# be held out. The threshold is then raised through these values until the class splits
# into groups.
_SIMILARITY_THRESHOLDS = (0, SAME_PICTURE, 0.998, 0.9998, 0.99998)
_NEARLY_ALL = 0.9


class ImageGroups:
    """Joins the user's groups, identical images, and copies in any of the eight views.

    Attributes:
      pairs: [m, 3] the two images and the similarity of each pair that has been found.
    """

    def __init__(
        self,
        dataset: Dataset,
        identities: Sequence[Hashable],
        thumbnails: Sequence[Any] = (None,),
        near: Finder | None = None,
        verify: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        """Takes the ways to find related images.

        `identities` are equal for identical images. `thumbnails` find plain copies, and
        `near` finds near-duplicates. `verify` filters the pairs that they find.
        """
        self._verify = verify or (lambda pairs: pairs)
        self._dataset, self._links = dataset, [identities, dataset.groups]
        self._finders = [near] if near else []
        if thumbnails[0] is not None:
            self._finders.append(functools.partial(same_pictures, detail(thumbnails)))
        self._searched, self.pairs = np.zeros(len(dataset), bool), np.empty((0, 3))

    @functools.cached_property
    def group_ids(self) -> np.ndarray:
        """A group id for each image. Related images have the same one."""
        self._find_pairs(np.arange(len(self._searched)))
        group_ids, split_classes = self._joined()
        if split_classes.any():
            log.warning(
                "Nearly all images of %s are near-duplicates of each other, so only "
                "the closest are held out together. Unless new images are as alike, "
                "held-out scores will be too high. To avoid that, give groups.",
                some(self._dataset.classes[c] for c in np.flatnonzero(split_classes)),
            )
        return group_ids

    @property
    def given(self) -> np.ndarray:
        """The group ids from the user's groups and identical images alone."""
        return linked_groups(len(self._searched), self._links)

    def group_ids_for(self, rows: Any) -> np.ndarray:
        """Like `group_ids`, but cheaper: only the groups of these rows are complete."""
        while True:
            self._find_pairs(rows)
            group_ids = self._joined()[0]
            rows = np.flatnonzero(np.isin(group_ids, group_ids[rows]))
            if self._searched[rows].all():
                return group_ids

    def among(self, subset: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Returns the pairs within a subset of the images, as a `Finder` would."""
        self._find_pairs(subset[rows])
        places = np.full((2, len(self._searched)), -1)
        places[0, subset[rows]] = range(len(rows))
        places[1, subset] = range(len(subset))
        ends = places[[0, 1], self.pairs[:, :2].astype(int)]
        return np.column_stack([ends, self.pairs[:, 2]])[ends.min(1) >= 0]

    def _find_pairs(self, rows: np.ndarray) -> None:
        rows = np.setdiff1d(rows, np.flatnonzero(self._searched)).astype(int)
        for find in self._finders if len(rows) else ():
            found = find(rows)
            found[:, 0] = rows[found[:, 0].astype(int)]
            found = self._verify(found[found[:, 0] != found[:, 1]])
            self.pairs = np.vstack([self.pairs, found])
        self._searched[rows] = True

    def _joined(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the group ids, and the classes in which loose pairs were split."""
        count, present = len(self._searched), self._dataset.targets > 0
        given, ends = self.given, self.pairs[:, :2].astype(int)
        least, splittable = np.zeros(count), ~_crowded(given, present)
        crowded = split_classes = np.zeros(present.shape[1], bool)
        for threshold in _SIMILARITY_THRESHOLDS:
            least[present[:, crowded].any(1)], split_classes = (
                threshold,
                split_classes | crowded,
            )
            close = self.pairs[:, 2] >= least[ends].max(1)
            group_ids = linked_groups(count, self._links, ends[close])
            if not (crowded := _crowded(group_ids, present) & splittable).any():
                break
        return group_ids, split_classes


def _crowded(group_ids: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Returns for each class whether nearly all of it lies in one group."""
    # A single class has no other class to learn from while a group is held out, so its
    # two largest groups count together.
    largest = 1 if present.shape[1] > 1 else 2
    sizes = [np.sort(np.bincount(group_ids[members])) for members in present.T]
    return np.array(
        [size[-largest:].sum() > _NEARLY_ALL * size.sum() for size in sizes]
    )
