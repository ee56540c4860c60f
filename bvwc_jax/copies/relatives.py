"""The one answer to which images belong together, and so share every fold."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from bvwc_jax.copies import nearest
from bvwc_jax.core.errors import some
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.prints import eight_views
from bvwc_jax.data.splits import linked_units
from bvwc_jax.host.progress import log

# For some images: [m, 3] a place among those, another image, and their likeness.
Finder = Callable[[np.ndarray], np.ndarray]

_SAME_PICTURE, _MOST_COPIES = 0.98, 16
# Where nearly all of a class is alike, as from a fixed camera or on a weave, nothing
# could be held out. There the likeness must reach the first of these that parts it.
_LIKENESSES = (0, _SAME_PICTURE, 0.998, 0.9998, 0.99998)
_NEARLY_ALL = 0.9


class Relatives:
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
        """`thumbnails` give the strict test of a copy, and `near` the loose one.

        `proof` gives those of some pairs that are to count.
        """
        self._proof = proof or (lambda pairs: pairs)
        self._dataset, self._links = dataset, [identities, dataset.groups]
        self._finders = [near] if near else []
        if thumbnails[0] is not None:
            self._finders.append(functools.partial(_same_pictures, _detail(thumbnails)))
        self._asked, self.pairs = np.zeros(len(dataset), bool), np.empty((0, 3))

    @functools.cached_property
    def units(self) -> np.ndarray:
        """A number for each image, the same for those that belong together."""
        self._ask(np.arange(len(self._asked)))
        units, parted = self._joined()
        if parted.any():
            log.warning(
                "Nearly all images of %s are near-duplicates of each other, so only "
                "the closest are held out together. Unless new images are as alike, "
                "held-out scores flatter: give groups.",
                some(self._dataset.classes[c] for c in np.flatnonzero(parted)),
            )
        return units

    @property
    def given(self) -> np.ndarray:
        """As `units`, from the user's groups and identical images alone."""
        return linked_units(len(self._asked), self._links)

    def around(self, rows: Any) -> np.ndarray:
        """As `units`, but with only these images' units whole. That costs less."""
        while True:
            self._ask(rows)
            units = self._joined()[0]
            rows = np.flatnonzero(np.isin(units, units[rows]))
            if self._asked[rows].all():
                return units

    def among(self, subset: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Given a subset of the images, this is a `Finder` for that."""
        self._ask(subset[rows])
        places = np.full((2, len(self._asked)), -1)
        places[0, subset[rows]] = range(len(rows))
        places[1, subset] = range(len(subset))
        ends = places[[0, 1], self.pairs[:, :2].astype(int)]
        return np.column_stack([ends, self.pairs[:, 2]])[ends.min(1) >= 0]

    def _ask(self, rows: Any) -> None:
        rows = np.setdiff1d(rows, np.flatnonzero(self._asked)).astype(int)
        for find in self._finders if len(rows) else ():
            found = find(rows)
            found[:, 0] = rows[found[:, 0].astype(int)]
            found = self._proof(found[found[:, 0] != found[:, 1]])
            self.pairs = np.vstack([self.pairs, found])
        self._asked[rows] = True

    def _joined(self) -> tuple[np.ndarray, np.ndarray]:
        """The units, and the classes in which looser pairs had to be parted."""
        count, present = len(self._asked), self._dataset.targets > 0
        given, ends = self.given, self.pairs[:, :2].astype(int)
        least, partable = np.zeros(count), ~_crowded(given, present)
        crowded = parted = np.zeros(present.shape[1], bool)
        for likeness in _LIKENESSES:
            least[present[:, crowded].any(1)], parted = likeness, parted | crowded
            close = self.pairs[:, 2] >= least[ends].max(1)
            units = linked_units(count, self._links, ends[close])
            if not (crowded := _crowded(units, present) & partable).any():
                break
        return units, parted


def _crowded(units: np.ndarray, present: np.ndarray) -> np.ndarray:
    """[classes] whether too little of it lies outside its largest unit, or two."""
    # A lone class has no other to learn from while a unit of it is held out.
    largest = 1 if present.shape[1] > 1 else 2
    sizes = [np.sort(np.bincount(units[members])) for members in present.T]
    return np.array([x[-largest:].sum() > _NEARLY_ALL * x.sum() for x in sizes])


def _detail(thumbnails: Sequence[Any]) -> np.ndarray:
    """Their Laplacians, of length 1. Light and vignetting make no two images alike."""
    x = np.array(thumbnails, np.float32)
    detail = x[:, 2:, 1:-1] + x[:, :-2, 1:-1] + x[:, 1:-1, 2:] + x[:, 1:-1, :-2]
    detail -= 4 * x[:, 1:-1, 1:-1]
    return detail / np.maximum(np.linalg.norm(detail, axis=(1, 2), keepdims=True), 1)


def _same_pictures(details: np.ndarray, rows: np.ndarray) -> np.ndarray:
    views = eight_views(details[rows])
    every, count = details.reshape(len(details), -1), min(_MOST_COPIES, len(details))
    others, distances = nearest.in_each_view(views, every, count, nearest.by_product)
    same = -distances >= _SAME_PICTURE
    return np.column_stack([np.nonzero(same)[0], others[same], -distances[same]])
