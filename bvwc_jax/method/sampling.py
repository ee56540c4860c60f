"""Decides which patches of which images a codebook learns from.

It is arithmetic on indices, written for NumPy and JAX alike. `train` traces it, `fit`
runs it as files stream past, and for one key both draw the same descriptors.

A sample has one pool for each class, or one for all images. The images of a pool fill
its slots in turn, so each gives an equal share, or all of its patches if it has too
few.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from bvwc_jax.codebooks.codebook import Codebook
from bvwc_jax.core.random_bits import random_bits
from bvwc_jax.core.types import AnyArray

_ORDER, _PATCHES, _SHUFFLE = range(3)


class Sample(NamedTuple):
    """[pools, n, d] descriptors; [pools, n, 4] their positions and images' sizes."""

    descriptors: Any
    places: Any


class Request(NamedTuple):
    """The sample that a codebook needs.

    Attributes:
      size: Descriptors for each pool.
      least_per_image: The fewest descriptors to take from an image. This limits how
        many images are read.
      by_class: Whether each class is a pool.
    """

    size: int
    least_per_image: int
    by_class: bool

    @classmethod
    def of(cls, codebook: Codebook, num_classes: int) -> "Request":
        """Returns a codebook's request, for this many classes."""
        size = codebook.sample_size(num_classes)
        return cls(size, codebook.samples_per_image, codebook.needs_labels)

    @property
    def most_visits(self) -> int:
        """How many images of a pool are drawn from, if it has enough."""
        return -(-self.size // self.least_per_image)


class Schedule(NamedTuple):
    """The order in which images give descriptors to each pool.

    `turns` is [images, pools], with -1 for no turn, and `visits` counts each pool's
    images.
    """

    turns: Any
    visits: Any


def shuffled_ranks(seed: AnyArray, members: AnyArray) -> AnyArray:
    """[images, pools] each member's place in a random order of its pool, or -1."""
    xp = seed.__array_namespace__()
    order = xp.argsort(random_bits(seed, _ORDER, xp.arange(len(members))), stable=True)
    ranks = (xp.cumsum(xp.asarray(members)[order], 0) - 1)[xp.argsort(order)]
    return xp.where(members, ranks, -1)


def balanced_rows(seed: AnyArray, present: AnyArray, limit: int) -> Any:
    """Returns up to `limit` sorted rows of [images, classes], evenly by class."""
    xp = seed.__array_namespace__()
    ranks = shuffled_ranks(seed, present).max(1)
    turns = xp.where(ranks < 0, len(present), ranks)
    return xp.sort(xp.argsort(turns, stable=True)[:limit])


def schedule(
    seed: AnyArray, present: AnyArray, used: AnyArray, request: Request
) -> Schedule:
    """Decides which of the `used` images each pool draws from, and in what order.

    `present` is [images, classes].
    """
    xp = seed.__array_namespace__()
    ranks = shuffled_ranks(seed, present if request.by_class else used[:, None])
    visits = xp.minimum(ranks.max(0) + 1, request.most_visits)
    return Schedule(xp.where(ranks < visits, ranks, -1), xp.maximum(visits, 1))


def pick(
    seed: AnyArray,
    image: Array | int,
    patches: Array | int,
    turn: Array | int,
    visits: Array | int,
    size: int,
    most: int,
) -> tuple[Any, Any]:
    """Chooses up to `most` of an image's patches, and a slot in the sample for each.

    A slot of `size` marks a row that is not used.

    It splits the patches into equal runs and takes one from each, to spread them.
    """
    xp = seed.__array_namespace__()
    steps = xp.arange(most, dtype=np.int32)
    quota = xp.where(turn < 0, 0, xp.minimum((size - turn - 1) // visits + 1, patches))
    length = xp.asarray(patches, np.float32) / xp.maximum(quota, 1).astype(np.float32)
    start, end = (
        (x.astype(np.float32) * length).astype(np.int32) for x in (steps, steps + 1)
    )
    draws = (random_bits(seed, _PATCHES, image, steps) >> 1).astype(np.int32)
    rows = xp.minimum(start + draws % xp.maximum(end - start, 1), patches - 1)
    return rows, xp.where(steps < quota, turn + steps * visits, size)


def final_order(seed: AnyArray, filled: AnyArray, length: int) -> Any:
    """Returns a random order of each pool's filled slots, as [pools, length].

    A pool with too few repeats them.
    """
    xp = seed.__array_namespace__()
    draws = random_bits(seed, _SHUFFLE, xp.arange(filled.shape[1])) >> 1
    order = xp.argsort(xp.where(filled, draws, np.uint32(1 << 31)), axis=1, stable=True)
    rows = xp.arange(length) % xp.maximum(filled.sum(1, keepdims=True), 1)
    return xp.take_along_axis(order, rows, axis=1)
