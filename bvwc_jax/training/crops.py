"""What a model of tiles learns from: pieces of its images, at full resolution."""

import dataclasses
import math

import numpy as np

from bvwc_jax.data.inputs import read_input
from bvwc_jax.data.pixels import Picture
from bvwc_jax.host.progress import progress
from bvwc_jax.runtime import parallel
from bvwc_jax.training.training_set import TrainingSet

_CROPS = 320


def crops_of(
    training: TrainingSet, shape: tuple[int, ...], needed: np.ndarray
) -> tuple[TrainingSet, np.ndarray]:
    """Crops of this shape, and each one's image. Each `needed` image gives one."""
    rng, dataset = np.random.default_rng(training.seed), training.dataset
    rows = np.union1d(np.flatnonzero(needed), rng.permutation(len(dataset))[:_CROPS])
    quota = -(-_CROPS // len(rows))

    def cut(row: int) -> list[Picture]:
        image = read_input(dataset.images[row], training.framing, training.runtime)
        size, own = (
            np.array(image.pixels.shape),
            np.random.default_rng([training.seed, row]),
        )
        count = min(quota, math.ceil(2 * np.prod(np.maximum(size / shape, 1)) - 1))
        # Drawn from beyond the border, so that the image's own edges occur too.
        corners = own.integers(0, size, (count, 2)) - np.array(shape) // 2
        corners = corners.clip(0, np.maximum(size - shape, 0))
        crops = []
        for corner in corners:
            lines = zip(corner, shape, size, strict=True)
            inside = np.ix_(*(np.arange(a, a + n).clip(max=x - 1) for a, n, x in lines))
            chroma = None if image.chroma is None else image.chroma[inside]
            crops.append(Picture(image.pixels[inside], chroma))
        return crops

    read = parallel.thread_map(cut, rows.tolist(), training.runtime.threads)
    each = list(progress(read, "Cutting tiles", len(rows)))
    pieces = training.select(sources := np.repeat(rows, list(map(len, each))))
    images = [crop for crops in each for crop in crops]
    cropped = dataclasses.replace(pieces.dataset, images=images)
    return dataclasses.replace(pieces, dataset=cropped), sources
