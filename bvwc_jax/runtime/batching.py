"""Streams images of any mix of sizes through a few compiled shapes."""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.core.errors import InputError
from bvwc_jax.core.numerics import aligned_zeros
from bvwc_jax.data.images import ImageSource, name_of
from bvwc_jax.data.inputs import read_input
from bvwc_jax.data.pixels import Picture
from bvwc_jax.descriptors.canvas import Canvas
from bvwc_jax.descriptors.precomputed import LocalFeatures
from bvwc_jax.encoder.framing import Framing
from bvwc_jax.encoder.steps import rounded_rows
from bvwc_jax.runtime import parallel

Padding = Callable[[Sequence[int], int], list[int]]

_SIDE_STEPS = 5
_ONE_SHAPE_SIDE = 512
_LEAST_ROWS = 64
_ACCELERATOR_BATCH = 16
# A thread takes this many batches' worth of images, so that shapes can be grouped.
_BATCHES_PER_TASK = 8


def few_shapes(size: Sequence[int], max_side: int) -> list[int]:
    """Rounds sides up to one of five lengths, so at most 25 shapes are compiled."""
    step = -(-max_side // _SIDE_STEPS)
    return [min(-(-side // step) * step, max_side) for side in size]


def one_shape(size: Sequence[int], max_side: int) -> list[int]:
    """One square for all sizes. Past 512 pixels, there is one for each doubling."""
    side = max_side
    while side > _ONE_SHAPE_SIDE and side >= 2 * max(size):
        side = -(-side // 2)
    return [side, side]


def canvas(picture: Picture, framing: Framing, padding: Padding | None) -> Canvas:
    """A picture in one of the compiled shapes, or else in its own."""
    size = [max(side, framing.least_side) for side in picture.pixels.shape]
    shape = padding(size, framing.max_side) if padding else size

    def pad(array: Any, *depth: int) -> np.ndarray:
        result = aligned_zeros(*shape, *depth)
        if array is not None:
            if min(array.shape[:2]) < framing.least_side:
                missing = np.subtract([*size, *depth], array.shape)
                array = np.pad(array, [(0, n) for n in missing], mode="edge")
            result[: size[0], : size[1]] = array
        return result

    chroma = pad(picture.chroma, 2) if framing.color else None
    return Canvas(pad(picture.pixels), chroma, np.array(size, np.int32))


def _padded_rows(image: LocalFeatures, *unused: Any) -> LocalFeatures:
    rows = rounded_rows(max(len(image.descriptors), _LEAST_ROWS))
    descriptors, mask = parallel.padded(image.descriptors, rows)
    positions, _ = parallel.padded(image.positions, rows)
    return LocalFeatures(descriptors, positions, image.size, mask)


def device_batch(runtime: Runtime) -> int:
    """How many images each device gets in one call."""
    return runtime.batch_size or (1 if parallel.on_cpu() else _ACCELERATOR_BATCH)


def map_images(
    function: Callable[[Any], Any],
    images: Sequence[ImageSource],
    framing: Framing,
    runtime: Runtime,
    padding: Padding,
) -> Iterator[Any]:
    """Calls `function` on batches of padded images, and yields image by image."""
    pad: Any = _padded_rows if framing.precomputed else canvas
    batch_size = device_batch(runtime) * jax.local_device_count()
    task_size = batch_size * _BATCHES_PER_TASK if batch_size > 1 else 1

    def run(start: int) -> list[Any]:
        by_shape = collections.defaultdict(list)
        for row in range(start, min(start + task_size, len(images))):
            try:
                image = read_input(images[row], framing, runtime)
                padded = pad(image, framing, padding)
            except InputError as error:
                raise InputError(f"{name_of(images[row], row)}: {error}") from error
            by_shape[jax.tree.leaves(padded)[0].shape].append((row, padded))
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
