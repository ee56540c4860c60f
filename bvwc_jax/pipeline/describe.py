"""Streams images of any mix of sizes through a few compiled shapes."""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from bvwc_jax.data.images import ImageSource, name_of
from bvwc_jax.descriptors import hog
from bvwc_jax.errors import InputError
from bvwc_jax.pipeline import parallel
from bvwc_jax.pipeline.scan import load

_SIDE_STEPS = 5
_ACCELERATOR_BATCH = 16
# A thread takes this many batches' worth of images, so that shapes can be grouped.
_BATCHES_PER_TASK = 8


class Described(NamedTuple):
    """An image's patches, the real ones first, and its (height, width)."""

    patches: hog.Patches
    size: Array

    @property
    def count(self) -> Array | None:  # type: ignore[override]
        """How many rows to work on. An accelerator gains nothing by skipping."""
        return self.patches.mask.sum() if parallel.on_cpu() else None


def padded_side(side: int, max_side: int) -> int:
    """Rounds up to one of five lengths, so at most 25 shapes are ever compiled."""
    step = -(-max_side // _SIDE_STEPS)
    return min(-(-side // step) * step, max_side)


def pad_image(pixels: np.ndarray, config: ConfigDict) -> tuple[np.ndarray, np.ndarray]:
    """The image in one of the compiled shapes, and its size within that."""
    smallest = min(config.descriptor.patch_sizes)
    if min(pixels.shape) < smallest:  # Every image gets at least one patch.
        missing = [(0, max(0, smallest - side)) for side in pixels.shape]
        pixels = np.pad(pixels, missing, mode="edge")
    shape = [padded_side(side, config.image.max_side) for side in pixels.shape]
    padded = np.zeros(shape, np.float32)
    padded[: pixels.shape[0], : pixels.shape[1]] = pixels
    return padded, np.array(pixels.shape, np.int32)


def describe(
    image: tuple[Array, Array], threshold: Array, sizes: tuple[int, ...], stride: int
) -> Described:
    """Describes the result of `pad_image`."""
    pixels, size = image
    patches = hog.dense_hog(
        pixels,
        patch_sizes=sizes,
        stride=stride,
        contrast_threshold=threshold,
        size=size,
    )
    # Rounding the rows up lets many shapes share the later stages' compilations.
    rows = 1 << (hog.count_patches(pixels.shape, sizes, stride) - 1).bit_length()
    return Described(hog.real_first(patches, rows), size)


def map_described(
    function: Callable[[Described], Any],
    images: Sequence[ImageSource],
    config: ConfigDict,
) -> Iterator[Any]:
    """Calls `function` on batches of described images, and yields image by image."""
    settings, runtime = config.descriptor, config.runtime
    describe_batch = parallel.batched(describe, settings.patch_sizes, settings.stride)
    threshold = parallel.replicate(np.float32(settings.contrast_threshold))
    per_device = runtime.batch_size or (1 if parallel.on_cpu() else _ACCELERATOR_BATCH)
    batch_size = per_device * jax.local_device_count()
    task_size = batch_size * _BATCHES_PER_TASK if batch_size > 1 else 1

    def run(start: int) -> list[Any]:
        by_shape = collections.defaultdict(list)
        for row in range(start, min(start + task_size, len(images))):
            try:
                padded = pad_image(load(images[row], config).pixels, config)
            except InputError as error:
                raise InputError(f"{name_of(images[row], row)}: {error}") from error
            by_shape[padded[0].shape].append((row, padded))
        results: dict[int, Any] = {}
        for group in by_shape.values():
            for first in range(0, len(group), batch_size):
                rows, items = zip(*group[first : first + batch_size], strict=True)
                batch = describe_batch(parallel.stack(items, batch_size), threshold)
                outputs = parallel.unstack(function(batch), len(rows))
                results.update(zip(rows, outputs, strict=True))
        return [results[row] for row in sorted(results)]

    starts = range(0, len(images), task_size)
    for results in parallel.thread_map(run, starts, runtime.threads):
        yield from results
