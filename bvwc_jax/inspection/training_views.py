"""Makes the images that a detector's words learn from: tiles, or varied copies."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.host.progress import progress
from bvwc_jax.images.encoder_input import read_input
from bvwc_jax.images.pixels import Picture
from bvwc_jax.inspection.augmentation import relit, varied
from bvwc_jax.runtime import parallel
from bvwc_jax.training.training_set import TrainingSet

_CROPS = 320
_ENOUGH, _MOST_COPIES, _MOST_VARIED = 128, 12, 600


def crops_of(
    training: TrainingSet, shape: tuple[int, ...], needed: np.ndarray
) -> tuple[TrainingSet, np.ndarray]:
    """Cuts random tiles of this shape, at least one from each `needed` image.

    It returns them as a training set, with the index of each tile's image.
    """
    rng, dataset = np.random.default_rng(training.seed), training.dataset
    rows = np.union1d(np.flatnonzero(needed), rng.permutation(len(dataset))[:_CROPS])
    quota = -(-_CROPS // len(rows))

    def cut(row: int) -> list[Picture]:
        image = read_input(
            dataset.images[row], training.preprocessing, training.runtime
        )
        size, image_rng = (
            np.array(image.pixels.shape),
            np.random.default_rng([training.seed, row]),
        )
        count = min(quota, math.ceil(2 * np.prod(np.maximum(size / shape, 1)) - 1))
        # Drawn from beyond the border, so that the image's own edges occur too.
        corners = image_rng.integers(0, size, (count, 2)) - np.array(shape) // 2
        corners = corners.clip(0, np.maximum(size - shape, 0))
        return [_cut(image, corner, shape) for corner in corners]

    return _of_each(training, rows, cut)


def varied_copies(
    training: TrainingSet, preprocessing: Preprocessing, needed: np.ndarray
) -> tuple[TrainingSet, np.ndarray]:
    """Makes varied copies of the images, and more of each if the images are few.

    Of many images it takes a sample, which includes the `needed` ones.
    It returns them as a training set, with the index of each copy's image.
    """
    count = len(training.dataset)
    copies = int(np.clip(_ENOUGH // count, 1, _MOST_COPIES))
    sample = np.random.default_rng(training.seed).permutation(count)[:_MOST_VARIED]
    rows = np.union1d(np.flatnonzero(needed), sample)

    def vary(row: int) -> list[Picture]:
        image = read_input(
            training.dataset.images[row], training.preprocessing, training.runtime
        )
        rng = np.random.default_rng([training.seed, row])
        return [varied(image, preprocessing, rng) for _ in range(copies)]

    return _of_each(training, rows, vary)


@dataclasses.dataclass
class RelitImages(Sequence[Picture]):
    """Held-out images, each made slightly lighter or darker as it is read."""

    images: Sequence[Any]
    training: TrainingSet

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, row: Any) -> Any:
        training = self.training
        image = read_input(self.images[row], training.preprocessing, training.runtime)
        return relit(image, row)


def _cut(image: Picture, corner: np.ndarray, shape: tuple[int, ...]) -> Picture:
    """Crops an image. Where the crop passes its border, the edge repeats."""
    lines = zip(corner, shape, image.pixels.shape, strict=True)
    inside = np.ix_(*(np.arange(at, at + n).clip(0, side - 1) for at, n, side in lines))
    return Picture(
        image.pixels[inside], None if image.chroma is None else image.chroma[inside]
    )


def _of_each(
    training: TrainingSet, rows: np.ndarray, make: Callable[[int], list[Picture]]
) -> tuple[TrainingSet, np.ndarray]:
    made = parallel.thread_map(make, rows.tolist(), training.runtime.threads)
    by_image = list(progress(made, "Preparing images", len(rows)))
    pieces = training.select(sources := np.repeat(rows, list(map(len, by_image))))
    dataset = dataclasses.replace(
        pieces.dataset, images=[x for of_image in by_image for x in of_image]
    )
    return dataclasses.replace(pieces, dataset=dataset), sources
