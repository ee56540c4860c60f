"""The container for images with their labels and groups."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bvwc_jax.core.errors import InputError, some
from bvwc_jax.host.progress import log
from bvwc_jax.images.loading import ImageSource

Label = str | int | float | bool

_NOT_ONE_HOT = "Give each image its class names, not a row of zeros and ones."


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled images. Files are read only when they are needed.

    Attributes:
      images: Paths or arrays.
      classes: The class names, sorted.
      targets: [images, classes]: 1 present, -1 absent, 0 left out for that class.
      groups: For each image its slide, specimen or other source, if known.

    Examples:
      >>> dataset = bv.Dataset.from_labels(["a.jpg", "b.jpg"], ["oak", "birch"])
      >>> dataset.classes, dataset.labels.tolist()
      (('birch', 'oak'), [1, 0])
      >>> dataset.select([0]).images
      ['a.jpg']
    """

    images: Sequence[ImageSource]
    classes: tuple[Label, ...]
    targets: np.ndarray
    groups: tuple[Label, ...] | None = None

    def __post_init__(self) -> None:
        groups = None if self.groups is None else tuple(map(plain_label, self.groups))
        object.__setattr__(self, "groups", groups)
        object.__setattr__(self, "classes", tuple(map(plain_label, self.classes)))
        object.__setattr__(self, "targets", np.asarray(self.targets))
        if self.targets.shape != (len(self), len(self.classes)):
            raise InputError(
                f"{len(self)} images and {len(self.classes)} classes, but targets of "
                f"shape {self.targets.shape}."
            )
        if groups is not None and len(groups) != len(self):
            raise InputError(f"{len(self)} images, but {len(groups)} groups.")

    @classmethod
    def from_labels(
        cls,
        images: Sequence[ImageSource],
        labels: Iterable[Label | Iterable[Label]],
        groups: Iterable[Label] | None = None,
    ) -> "Dataset":
        """Takes for each image one label, or a list or set of them."""
        images = list(images)  # A pandas column would index by name, not position.
        for given in (labels, groups):
            if isinstance(given, Mapping | set | frozenset | bytes):
                raise InputError(
                    "Give labels and groups as a list in the order of the images, not "
                    f"as a {type(given).__name__}."
                )
        label_sets = [_label_set(label) for label in labels]
        if len(label_sets) != len(images):
            raise InputError(f"{len(images)} images, but {len(label_sets)} labels.")
        distinct = set().union(*label_sets)
        if len({isinstance(label, str) for label in distinct}) > 1:
            raise InputError("Labels must be all text or all numbers.")
        classes = tuple(sorted(distinct))
        if classes == (0, 1) and all(len(names) == 2 for names in label_sets):
            raise InputError(_NOT_ONE_HOT)
        column = {label: index for index, label in enumerate(classes)}
        targets = np.full((len(images), len(classes)), -1, np.int8)
        for row, label_set in zip(targets, label_sets, strict=True):
            row[[column[label] for label in label_set]] = 1
        return cls(images, classes, targets, None if groups is None else tuple(groups))

    def __len__(self) -> int:
        return len(self.images)

    @property
    def multilabel(self) -> bool:
        """Whether some image has other than exactly one class."""
        return bool(np.any((self.targets > 0).sum(1) != 1))

    @property
    def labels(self) -> np.ndarray:
        """Each image's class, as an index into `classes`; of several, the first."""
        return self.targets.argmax(1)

    def select(self, rows: Sequence[int] | np.ndarray) -> "Dataset":
        """The images at these indices, with all the classes."""
        groups = self.groups and tuple(self.groups[row] for row in rows)
        images = [self.images[row] for row in rows]
        return Dataset(images, self.classes, self.targets[list(rows)], groups)


def _label_set(label: Any) -> set[Label]:
    label = label.tolist() if hasattr(label, "tolist") else label
    several = isinstance(label, list | tuple | set | frozenset)
    result = set(map(plain_label, label if several else [label]))
    if several and len(result) < len(label):
        raise InputError(f"The labels {label} repeat. {_NOT_ONE_HOT}")
    return result


def plain_label(label: Any) -> Label:
    """A label or group as it is stored and compared."""
    label = label.item() if isinstance(label, np.generic) else label
    if not isinstance(label, str | int | float) or label != label:
        raise InputError(f"A label or group must be text or a number, not {label!r}.")
    # macOS spells accented names in two code points, other systems in one.
    return unicodedata.normalize("NFC", label) if isinstance(label, str) else label


def warn_of_lookalikes(dataset: Dataset) -> None:
    """Names labels and groups that may be one, such as Oak and oak, or 1 and 1.0."""
    for what, names in [("labels", dataset.classes), ("groups", dataset.groups or ())]:
        spellings = collections.defaultdict(list)
        for name in sorted(set(map(str, names))):
            plain = unicodedata.normalize("NFKC", name).casefold().strip()
            if re.fullmatch(r"[+-]?\d{1,15}([.,]\d*)?", plain):
                plain = repr(float(plain.replace(",", ".")))
            else:
                plain = re.sub(r"[\s._\0]", "", plain)
            spellings[plain].append(repr(name))
        if alike := [
            " and ".join(spelling)
            for spelling in spellings.values()
            if len(spelling) > 1
        ]:
            message = "These %s look alike, but are kept apart: %s"
            log.warning(message, what, some(alike))
