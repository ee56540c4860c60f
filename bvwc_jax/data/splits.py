"""Seeded ways to divide images."""

from collections.abc import Hashable, Sequence

import numpy as np

from bvwc_jax.data.dataset import Dataset
from bvwc_jax.errors import InputError


def per_class_split(
    dataset: Dataset, train_sizes: Sequence[int], max_test: int, seed: int
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """The papers' protocol: for each size N, the (training, test) indices.

    Each class is shuffled once. Its first N images train, so smaller training
    sets lie within larger ones. Of the rest, the last `max_test` (0: all) test.
    """
    rng = np.random.default_rng(seed)
    labels = dataset.labels
    orders = [
        rng.permutation(np.flatnonzero(labels == label))
        for label in range(len(dataset.classes))
    ]
    for name, order in zip(dataset.classes, orders, strict=True):
        if len(order) <= max(train_sizes):
            raise InputError(
                f"The class {name} has {len(order)} images: too few to train on "
                f"{max(train_sizes)} and test on the rest."
            )
    return {
        size: (
            np.concatenate([order[:size] for order in orders]),
            np.concatenate([order[size:][-max_test:] for order in orders]),
        )
        for size in train_sizes
    }


def assign_folds(
    present: np.ndarray, folds: int, seed: int, *links: Sequence[Hashable] | None
) -> np.ndarray:
    """Gives each image a fold, spreading each class as evenly as it can.

    `present` is [images, classes]. Images that share a value in any of `links`, such
    as their group or their content, share a fold.
    """
    units = _linked_units(len(present), [link for link in links if link is not None])
    counts = np.zeros((units.max() + 1, present.shape[1]))
    np.add.at(counts, units, present)
    shares = counts / np.maximum(counts.sum(0), 1)
    # Those that hold much of a class go first, while there is room to part them.
    order = np.random.default_rng(seed).permutation(len(counts))
    order = order[np.argsort(-shares[order].max(1), kind="stable")]
    filled, fold_of = np.zeros((folds, counts.shape[1])), np.zeros(len(counts), int)
    for unit in order:
        fold_of[unit] = np.lexsort((filled.sum(1), filled @ shares[unit]))[0]
        filled[fold_of[unit]] += shares[unit]
    return fold_of[units]


def _linked_units(length: int, links: list[Sequence[Hashable]]) -> np.ndarray:
    from scipy import sparse  # Slow to import, and not needed to predict.

    pairs = [(row, row) for row in range(length)]
    for link in links:
        first: dict[Hashable, int] = {}
        pairs += [(row, first.setdefault(value, row)) for row, value in enumerate(link)]
    graph = sparse.coo_matrix((np.ones(len(pairs)), tuple(np.transpose(pairs))))
    return sparse.csgraph.connected_components(graph, directed=False)[1]
