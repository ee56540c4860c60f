"""An experiment's images, and their splits."""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

import bvwc_jax
from bvwc_jax import Dataset, InputError, per_class_split
from experiments import log

OWN = "own"
# With these many classes, the data is what the papers' figures are of.
_CLASSES = {
    "caltech101": (102,),
    "caltech256": (256, 257),
    "scenes15": (15,),
    "voc2007": (20,),
}

# For each training size, the rows that train and those that test.
Split = dict[int, tuple[np.ndarray, np.ndarray]]


class Benchmark(NamedTuple):
    """All images of a data set.

    Attributes:
      dataset: The images, any that are set aside for testing last.
      set_aside: How many those are.
      is_papers: Whether it is the data set that the experiment names.
    """

    dataset: Dataset
    set_aside: int
    is_papers: bool

    @classmethod
    def read(cls, config: ConfigDict, root: str) -> "Benchmark":
        """Reads the data set that an experiment names. A file is a user's manifest."""
        if Path(root).expanduser().is_file():
            config.dataset = OWN
        if config.dataset in (OWN, "voc2007"):
            dataset, set_aside = _with_test_split(root)
        else:
            dataset = bvwc_jax.read_benchmark(
                config.dataset, root, clutter=config.clutter
            )
            set_aside = 0
        is_papers = len(dataset.classes) in _CLASSES.get(config.dataset, ())
        if not is_papers and config.dataset != OWN:
            log.warning(
                "This is not %s, so the papers' figures are left out. For a folder of "
                "your own, add --config.dataset=own.",
                config.dataset,
            )
        if config.dataset == "voc2007" and not set_aside:
            raise InputError(f"{root} has no VOC test lists.")
        return cls(dataset, set_aside, is_papers)

    def split(self, config: ConfigDict, seed: int) -> Split:
        """The split of this seed, the smallest training size first."""
        pool, test = np.split(
            np.arange(len(self.dataset)), [len(self.dataset) - self.set_aside]
        )
        if config.dataset == "voc2007":
            return {len(pool): (pool, test)}
        sizes, within = sorted(config.train_sizes), config.validate_within
        dataset = self.dataset.select(pool)
        if within:
            try:
                split = per_class_split(dataset, [*sizes, within], 0, seed)
            except InputError as error:
                raise InputError(
                    f"{error} This experiment validates within {within} images a "
                    "class: lower --config.validate_within."
                ) from error
            return {
                n: (split[n][0], _other_groups(dataset, split[within][0], split[n][0]))
                for n in sizes
            }
        if not self.set_aside:
            return per_class_split(dataset, sizes, config.max_test, seed)
        rng = np.random.default_rng(seed)
        orders = [
            rng.permutation(pool[dataset.labels == c])
            for c in np.unique(dataset.labels)
        ]
        if min(map(len, orders)) < sizes[-1]:
            raise InputError(
                f"A class has fewer than {sizes[-1]} training images: set "
                "--config.train_sizes."
            )
        return {n: (np.concatenate([x[:n] for x in orders]), test) for n in sizes}


def _other_groups(dataset: Dataset, rows: np.ndarray, taken: np.ndarray) -> np.ndarray:
    groups = np.array(dataset.groups or range(len(dataset)))
    return np.sort(rows[~np.isin(groups[rows], groups[taken])])


def _with_test_split(root: str) -> tuple[Dataset, int]:
    """The training images, then any test images, and the number of those."""
    train = bvwc_jax.read_dataset(root, "train")
    try:
        test = bvwc_jax.read_dataset(root, "test")
    except InputError as error:
        log.warning("Drawing test images from the training images: %s", error)
        return train, 0
    if test.images == train.images:  # Undivided data is the same for every split.
        return train, 0
    if test.classes != train.classes:
        raise InputError(
            f"The training and test images of {root} differ in their classes."
        )
    targets = np.concatenate([train.targets, test.targets])
    groups = train.groups and test.groups and train.groups + test.groups
    return Dataset([*train.images, *test.images], train.classes, targets, groups), len(
        test
    )


def read_fashion(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """The images and labels of Fashion-MNIST's part "train" or "t10k"."""

    def read(kind: str, offset: int) -> np.ndarray:
        raw = gzip.decompress((folder / f"{part}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(raw, np.uint8, offset=offset)

    return read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)
