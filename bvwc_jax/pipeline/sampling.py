"""Draws training descriptors without holding them all."""

from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.data.images import ImageSource
from bvwc_jax.descriptors import hog
from bvwc_jax.pipeline import parallel
from bvwc_jax.pipeline.describe import map_described
from bvwc_jax.progress import progress

# Describing an image for fewer than this is not worth its time.
_LEAST_PER_IMAGE = 32


def sample_descriptors(
    images: Sequence[ImageSource],
    pools: Sequence[np.ndarray],
    size: int,
    config: ConfigDict,
    seed: int,
) -> list[np.ndarray]:
    """Draws up to `size` shuffled descriptors from each pool of image indices.

    Every image of a pool gives an equal share, or all that it has.
    """
    rng = np.random.default_rng(seed)
    visits = []
    for pool, rows in enumerate(pools):
        chosen = rng.permutation(rows)[: -(-size // _LEAST_PER_IMAGE)]
        visits += [(pool, int(row), -(-size // len(chosen))) for row in np.sort(chosen)]
    share = parallel.host_share(len(images))
    mine = [visit for visit in visits if visit[1] in share]

    described = map_described(
        lambda batch: (batch.patches.descriptors, batch.patches.mask),
        [images[row] for _, row, _ in mine],
        config,
    )
    drawn: list[list[np.ndarray]] = [[] for _ in pools]
    for (pool, row, quota), (descriptors, mask) in zip(
        mine, progress(described, "Sampling descriptors", len(mine)), strict=True
    ):
        # Seeded by the image, so that batches and hosts change nothing.
        order = np.random.default_rng([seed, pool, row]).permutation(mask.sum())
        drawn[pool].append(descriptors[order[:quota]])

    samples = []
    for parts in drawn:
        empty = np.empty((0, hog.WIDTH), np.float32)
        joined = parallel.gather_rows(np.concatenate([empty, *parts]))
        parts.clear()
        samples.append(joined[rng.permutation(len(joined))[:size]])
    return samples
