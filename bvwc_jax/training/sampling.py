"""Draws training descriptors without holding them all."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.core.errors import require
from bvwc_jax.data.images import ImageSource
from bvwc_jax.descriptors.descriptor import Descriptor
from bvwc_jax.encoder.encoder import describe_each
from bvwc_jax.encoder.framing import Framing
from bvwc_jax.host.progress import progress
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.plan import IMAGE, Plan

# Descriptors [n, d], and [n, 4]: each one's position, and its image's size.
Sample = tuple[np.ndarray, np.ndarray]


def draw(
    images: Sequence[ImageSource],
    pools: Sequence[np.ndarray],
    size: int,
    least_per_image: int,
    described_by: tuple[Descriptor, Any],
    framing: Framing,
    runtime: Runtime,
    seed: int,
) -> list[Sample]:
    """Draws up to `size` shuffled descriptors from each pool of image indices.

    Every image that is drawn from gives an equal share, or all that it has.
    `described_by` is a descriptor with its arrays.
    """
    rng, descriptor = np.random.default_rng(seed), described_by[0]
    visits = []
    for pool, rows in enumerate(pools):
        chosen = rng.permutation(rows)[: -(-size // least_per_image)]
        visits += [(pool, int(row), -(-size // len(chosen))) for row in np.sort(chosen)]
    share = parallel.host_share(len(images))
    mine = [visit for visit in visits if visit[1] in share]

    plan, width = Plan([descriptor]), descriptor.width
    (step,) = describe_each([described_by], IMAGE, plan)
    described = plan.run(step, [images[row] for _, row, _ in mine], framing, runtime)
    drawn = [[np.empty((0, width + 4), np.float32)] for _ in pools]
    for (pool, row, quota), (patches, shape, _) in zip(
        mine, progress(described, "Sampling descriptors", len(mine)), strict=True
    ):
        # Seeded by the image, so that batches and hosts change nothing.
        order = np.random.default_rng([seed, pool, row]).permutation(patches.mask.sum())
        columns = [x[order[:quota]] for x in patches[:2]]
        columns.append(np.tile(shape, (len(columns[0]), 1)))
        drawn[pool].append(np.hstack(columns, dtype=np.float32))

    samples = []
    for parts in drawn:
        joined = parallel.gather_rows(np.concatenate(parts))
        parts.clear()
        require(len(joined), "The images, or those of a class, have no descriptors.")
        order = rng.permutation(len(joined))[:size]
        samples.append((joined[order, :width], joined[order, width:]))
    return samples
