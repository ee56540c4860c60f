"""k-means over all threads, devices and hosts."""

from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from bvwc_jax.codebooks import kmeans
from bvwc_jax.host.progress import progress
from bvwc_jax.runtime import parallel

# Fixed, so that sums are added in the same order on any number of devices.
_BLOCK = 8192
_SEEDING_POINTS_PER_WORD = 16
_TOLERANCE = 1e-4


def _assign(points: Array, mask: Array, words: Array) -> kmeans.Statistics:
    return kmeans.assign(words, points, mask)


def cluster(
    key: Array, points: np.ndarray, num_words: int, iterations: int, threads: int = 0
) -> kmeans.KMeansResult:
    """As `kmeans.kmeans`, with the points divided into blocks."""
    count = -(-len(points) // _BLOCK)
    length = -(-len(points) // (64 * count)) * 64
    starts = (index * length for index in parallel.host_share(count))
    blocks = [parallel.padded(points[at : at + length], length) for at in starts]
    seeds = points[:: max(1, len(points) // (_SEEDING_POINTS_PER_WORD * num_words))]
    state = kmeans.init(key, seeds, num_words, np.ones(len(seeds), bool))
    assign = parallel.mapper(parallel.batched(_assign), blocks, threads)
    for _ in progress(range(iterations), "k-means"):
        parts = parallel.gather_lists(assign(state.words))
        stacked = parallel.stack(parts, len(parts))
        state = kmeans.update(state, kmeans.merge(stacked), iterations, _TOLERANCE)
        if state.converged:
            break
    return jax.device_get(state)


def _cluster_one(
    key: Array, points: Array, mask: Array, iterations: Array, num_words: int
) -> tuple[Array, Array]:
    result = kmeans.kmeans(key, points, num_words, iterations=iterations, mask=mask)
    return result.words, result.counts


def cluster_each(
    key: Array,
    point_sets: Sequence[np.ndarray],
    num_words: int,
    iterations: int,
    threads: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Clusters each set apart: [sets, num_words, d] words and their member counts."""
    length = max(num_words, *map(len, point_sets))
    keys = np.asarray(jax.random.split(key, len(point_sets)))
    share = parallel.host_share(len(point_sets))
    items = [(keys[i], *parallel.padded(point_sets[i], length)) for i in share]
    run = parallel.batched(_cluster_one, num_words)
    results = parallel.map_items(run, items, np.int32(iterations), threads)
    shown = progress(results, "k-means of each class", len(items))
    parts = parallel.gather_lists(shown)
    return parallel.stack(parts, len(parts))
