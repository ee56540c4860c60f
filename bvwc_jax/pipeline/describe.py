"""Streams images of any mix of sizes through a few compiled shapes."""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from bvwc_jax.configs.channels import channel_configs, reads_color
from bvwc_jax.data.images import ImageSource, name_of
from bvwc_jax.data.pixels import Picture
from bvwc_jax.descriptors import DESCRIPTORS, grid
from bvwc_jax.errors import InputError
from bvwc_jax.pipeline import parallel
from bvwc_jax.pipeline.scan import load

_SIDE_STEPS = 5
_ACCELERATOR_BATCH = 16
# A thread takes this many batches' worth of images, so that shapes can be grouped.
_BATCHES_PER_TASK = 8
_ROW_STEP = 4096


class Padded(NamedTuple):
    """A `Picture` in one of the compiled shapes, and its (height, width) within."""

    pixels: Any
    chroma: Any
    size: Any


class Described(NamedTuple):
    """An image's patches, the real ones first, and its (height, width)."""

    patches: grid.Patches
    size: Array

    @property
    def count(self) -> Array | None:  # type: ignore[override]
        """How many rows to work on. An accelerator gains nothing by skipping."""
        return self.patches.mask.sum() if parallel.on_cpu() else None


def padded_side(side: int, max_side: int) -> int:
    """Rounds up to one of five lengths, so at most 25 shapes are ever compiled."""
    step = -(-max_side // _SIDE_STEPS)
    return min(-(-side // step) * step, max_side)


def _pad(picture: Picture, smallest: int, max_side: int, color: bool) -> Padded:
    # Every image gets at least one patch.
    size = [max(side, smallest) for side in picture.pixels.shape]

    def pad(array: np.ndarray | None, *depth: int) -> np.ndarray:
        shape = [padded_side(side, max_side) for side in size]
        padded = np.zeros((*shape, *depth), np.float32)
        if array is not None:
            if min(array.shape[:2]) < smallest:
                missing = np.subtract([*size, *depth], array.shape)
                array = np.pad(array, [(0, n) for n in missing], mode="edge")
            padded[: size[0], : size[1]] = array
        return padded

    chroma = pad(picture.chroma, 2) if color else None
    return Padded(pad(picture.pixels), chroma, np.array(size, np.int32))


def describe(
    image: Padded, threshold: Array, kind: str, sizes: tuple[int, ...], stride: int
) -> Described:
    """Describes one padded image."""
    planes = jnp.dstack(image[:2]) if kind == "color" else image.pixels
    patches = grid.describe_grid(
        DESCRIPTORS[kind], planes, sizes, stride, threshold, image.size
    )
    # Rounding the rows up lets many shapes share the later stages' compilations.
    count = grid.count_patches(planes.shape, sizes, stride)
    rows = min(1 << (count - 1).bit_length(), -(-count // _ROW_STEP) * _ROW_STEP)
    return Described(grid.real_first(patches, rows), image.size)


def describer(config: ConfigDict) -> Callable[[Padded], Described]:
    """The compiled `describe` of a config's main channel, for batches."""
    settings = config.descriptor
    run = parallel.batched(
        describe, settings.kind, settings.patch_sizes, settings.stride
    )
    threshold = parallel.replicate(np.float32(settings.contrast_threshold))
    if settings.kind == "color":
        return lambda batch: run(batch, threshold)
    return lambda batch: run(batch._replace(chroma=None), threshold)


def map_described(
    function: Callable[[Described], Any],
    images: Sequence[ImageSource],
    config: ConfigDict,
) -> Iterator[Any]:
    """As `map_images`, with the batches described by the main channel."""
    describe_batch = describer(config)
    return map_images(lambda batch: function(describe_batch(batch)), images, config)


def map_images(
    function: Callable[[Padded], Any],
    images: Sequence[ImageSource],
    config: ConfigDict,
) -> Iterator[Any]:
    """Calls `function` on batches of padded images, and yields image by image."""
    runtime, channels = config.runtime, channel_configs(config, unused=True).values()
    smallest = max(min(each.descriptor.patch_sizes) for each in channels)
    padding = (smallest, config.image.max_side, reads_color(config))
    per_device = runtime.batch_size or (1 if parallel.on_cpu() else _ACCELERATOR_BATCH)
    batch_size = per_device * jax.local_device_count()
    task_size = batch_size * _BATCHES_PER_TASK if batch_size > 1 else 1

    def run(start: int) -> list[Any]:
        by_shape = collections.defaultdict(list)
        for row in range(start, min(start + task_size, len(images))):
            try:
                padded = _pad(load(images[row], config), *padding)
            except InputError as error:
                raise InputError(f"{name_of(images[row], row)}: {error}") from error
            by_shape[padded.pixels.shape].append((row, padded))
        results: dict[int, Any] = {}
        for group in by_shape.values():
            for first in range(0, len(group), batch_size):
                rows, items = zip(*group[first : first + batch_size], strict=True)
                batch = parallel.stack(items, batch_size)
                outputs = parallel.unstack(function(batch), len(rows))
                results.update(zip(rows, outputs, strict=True))
        return [results[row] for row in sorted(results)]

    starts = range(0, len(images), task_size)
    for results in parallel.thread_map(run, starts, runtime.threads):
        yield from results
