"""Divides images into training and test sets, or into folds, by a seed."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.core.errors import InputError
from bvwc_jax.datasets.dataset import Dataset


class Split(NamedTuple):
    """Which images train and which test.

    Attributes:
      name: What the log calls it, such as "15 images, split 0".
      seed: The seed for training.
      train: Indices into the data set.
      test: Indices into the data set.
      encoder: If given, the encoder is learned from these training images alone, so
        that splits of several sizes can share a codebook.

    Examples:
      >>> dataset = bv.read_dataset("photos")
      >>> train, test = bv.per_class_split(dataset, [4], max_test=4, seed=0)[4]
      >>> split = bv.Split("4 images, split 0", seed=0, train=train, test=test)
    """

    name: str
    seed: int
    train: np.ndarray
    test: np.ndarray
    encoder: np.ndarray | None = None


def per_class_split(
    dataset: Dataset, train_sizes: Sequence[int], max_test: int, seed: int
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Splits a data set at random, with N training images of each class.

    This is the papers' protocol. Each class is shuffled once. Its first N images train,
    so smaller training sets lie within larger ones. Of the rest, the last `max_test`
    (0: all) test. With groups, training takes one group after another, and their other
    images are left out of the test.

    Args:
      dataset: The labelled images.
      train_sizes: The values of N.
      max_test: The most test images of each class, or 0 for all.
      seed: The random seed of the split.

    Returns:
      For each N, the indices of the training images and those of the test images.

    Examples:
      >>> dataset = bv.read_dataset("photos")
      >>> train, test = bv.per_class_split(dataset, [5], max_test=2, seed=0)[5]
      >>> len(train), len(test)
      (20, 8)
    """
    rng, labels = np.random.default_rng(seed), dataset.labels
    members = labels == np.arange(len(dataset.classes))[:, None]
    orders = [rng.permutation(np.flatnonzero(member)) for member in members]
    turns = np.arange(len(dataset))
    if dataset.groups:
        names, groups = np.unique(list(map(str, dataset.groups)), return_inverse=True)
        turns = rng.permutation(len(names))[groups]
        orders = [order[np.argsort(turns[order], kind="stable")] for order in orders]
    split, rest = {}, "other groups" if dataset.groups else "the rest"
    for size in train_sizes:
        train = np.concatenate([order[:size] for order in orders])
        tests = [order[~np.isin(turns[order], turns[train])] for order in orders]
        for name, order, test in zip(dataset.classes, orders, tests, strict=True):
            if not len(test):
                raise InputError(
                    f"The class {name} has {len(order)} images: too few to train on "
                    f"{size} and test on {rest}."
                )
        split[size] = train, np.concatenate([test[-max_test:] for test in tests])
    return split


def assign_folds(
    present: np.ndarray, folds: int, seed: int, group_ids: np.ndarray
) -> np.ndarray:
    """Returns a fold for each image, keeping groups whole and the classes even.

    `present` is [images, classes], and `group_ids` has each image's group.
    """
    group_ids = np.unique(group_ids, return_inverse=True)[1]
    # Images with no label are spread as a class of their own.
    present = np.column_stack([present, ~present.any(1)])
    counts = np.zeros((group_ids.max() + 1, present.shape[1]))
    np.add.at(counts, group_ids, present)
    shares = counts / np.maximum(counts.sum(0), 1)
    # Groups that hold much of a class are placed first, while they can still be spread
    # out.
    order = np.random.default_rng(seed).permutation(len(counts))
    order = order[np.argsort(-shares[order].max(1), kind="stable")]
    filled, fold_of = np.zeros((folds, counts.shape[1])), np.zeros(len(counts), int)
    for group_id in order:
        fold_of[group_id] = np.lexsort((filled.sum(1), filled @ shares[group_id]))[0]
        filled[fold_of[group_id]] += shares[group_id]
    return fold_of[group_ids]


def linked_groups(
    length: int, links: Sequence[Sequence[Hashable] | None], joined: Any = ()
) -> np.ndarray:
    """Returns a group id for each image: the connected components of its links.

    Images are linked if they have the same value in one of `links`, or are a `joined`
    pair.
    """
    from scipy import sparse  # Slow to import, and not needed to predict.

    pairs = [(row, row) for row in range(length)] + list(map(tuple, joined))
    for link in (link for link in links if link is not None):
        first: dict[Hashable, int] = {}
        pairs += [(row, first.setdefault(value, row)) for row, value in enumerate(link)]
    graph = sparse.coo_matrix((np.ones(len(pairs)), tuple(np.transpose(pairs))))
    return sparse.csgraph.connected_components(graph, directed=False)[1]
