"""The first step of training: draws descriptors for all channels as files stream by."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.core.errors import require
from bvwc_jax.core.numerics import aligned_zeros
from bvwc_jax.core.random_bits import seed_of
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.descriptors.descriptor import Descriptor
from bvwc_jax.descriptors.patches import DescribedImage
from bvwc_jax.encoder.encoder import describe_each
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.host.progress import progress
from bvwc_jax.method import sampling
from bvwc_jax.method.sampling import Request, Sample
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.plan import IMAGE, Plan


class SampleRequest(NamedTuple):
    """A descriptor, its arrays, and how much of it a codebook wants."""

    descriptor: Descriptor
    arrays: Any
    request: Request


class _SampleBuffer:
    """One sample while it is filled."""

    def __init__(
        self, seed: np.ndarray, dataset: Dataset, wanted: SampleRequest
    ) -> None:
        present, everyone = dataset.targets > 0, np.ones(len(dataset), bool)
        self.schedule = sampling.schedule(seed, present, everyone, wanted.request)
        shape = len(self.schedule.visits), wanted.request.size
        self._seed, self._filled = seed, np.zeros(shape, bool)
        self._sample = Sample(
            aligned_zeros(*shape, wanted.descriptor.width), aligned_zeros(*shape, 4)
        )

    def add(self, row: int, image: DescribedImage) -> None:
        (turns, visits), size = self.schedule, self._filled.shape[1]
        patches = int(image.patches.mask.sum())
        for pool in np.flatnonzero(turns[row] >= 0):
            turn, most = (turns[row, pool], visits[pool]), -(-size // visits[pool])
            rows, slots = sampling.pick(self._seed, row, patches, *turn, size, most)
            rows, slots = rows[slots < size], slots[slots < size]
            self._sample.descriptors[pool, slots] = image.patches.descriptors[rows]
            self._sample.places[pool, slots, :2] = image.patches.positions[rows]
            self._sample.places[pool, slots, 2:] = image.size
            self._filled[pool, slots] = True

    def finish(self) -> Sample:
        filled: Any = parallel.gather_rows(self._filled[None]).any(0)
        require(
            filled.any(1).all(), "The images, or those of a class, have no descriptors."
        )
        orders = sampling.final_order(self._seed, filled, length := filled.sum(1).max())
        for array in self._sample:
            for pool, order in zip(array, orders, strict=True):
                # Each slot was filled by one host, and holds 0 on the others.
                hosts = parallel.gather_rows(pool[None])
                pool[:length] = (hosts[0] if len(hosts) == 1 else hosts.sum(0))[order]
        return Sample(*(np.ascontiguousarray(x[:, :length]) for x in self._sample))


def draw(
    key: jax.Array,
    dataset: Dataset,
    wanted: Sequence[SampleRequest],
    preprocessing: Preprocessing,
    runtime: Runtime,
) -> list[Sample]:
    """Returns each wanted sample. It reads each image once at most."""
    seed = seed_of(np.asarray(key))
    slots = [_SampleBuffer(seed, dataset, request) for request in wanted]
    visited = np.column_stack([slot.schedule.turns.max(1) >= 0 for slot in slots])
    groups = collections.defaultdict(list)  # Images that the same samples draw from.
    for row in parallel.host_share(len(dataset)):
        groups[tuple(np.flatnonzero(visited[row]).tolist())].append(row)
    groups.pop((), None)

    def described() -> Any:
        for places, rows in groups.items():
            plan = Plan(request.descriptor for request in wanted)
            steps = describe_each([wanted[place][:2] for place in places], IMAGE, plan)
            images = [dataset.images[row] for row in rows]
            results = plan.run(steps, images, preprocessing, runtime, may_join=False)
            yield from (
                (row, places, result) for row, result in zip(rows, results, strict=True)
            )

    count = sum(map(len, groups.values()))
    for row, places, images in progress(described(), "Sampling descriptors", count):
        for place, image in zip(places, images, strict=True):
            slots[place].add(row, image)
    return [slot.finish() for slot in slots]
