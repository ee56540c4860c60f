"""Pads images of any size into batches of a few shapes, so that little is compiled."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.core.errors import InputError
from bvwc_jax.core.numerics import aligned_zeros
from bvwc_jax.core.types import PyTree
from bvwc_jax.descriptors.canvas import Canvas
from bvwc_jax.descriptors.precomputed import LocalFeatures
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.encoder.steps import rounded_rows
from bvwc_jax.images.encoder_input import read_input
from bvwc_jax.images.loading import ImageSource, name_of
from bvwc_jax.images.pixels import Picture
from bvwc_jax.runtime import parallel

Padding = Callable[[Sequence[int], int], list[int]]

_SIDE_STEPS = 5
_ONE_SHAPE_SIDE, _LEAST_STEP = 512, 64
_LEAST_ROWS = 64
_ACCELERATOR_BATCH, _ACCELERATOR_CALLS = 16, 3
# A thread takes this many batches' worth of images, so that shapes can be grouped.
_BATCHES_PER_TASK = 8
# With fewer images, compiling a further program costs more than it saves.
MANY_IMAGES = 600
# On a CPU, a call's overhead is a tenth of encoding a photo, and more than a small
# image.
_CPU_BATCH = 4
_SMALL_SIDES, _SMALL_BATCH, _PROBES = (32, 64), 64, 3


def few_shapes(size: Sequence[int], max_side: int) -> list[int]:
    """Rounds sides up to one of five lengths, so at most 25 shapes are compiled."""
    step = -(-max_side // _SIDE_STEPS)
    return [min(-(-side // step) * step, max_side) for side in size]


def one_shape(size: Sequence[int], max_side: int) -> list[int]:
    """Pads every size to one square, or above 512 pixels to one for each doubling."""
    shape = [max_side, max_side]
    for axis, needed in enumerate(size):
        while shape[axis] > _ONE_SHAPE_SIDE and shape[axis] >= 2 * needed:
            shape[axis] = -(-shape[axis] // 2)
    return shape


def unlimited(size: Sequence[int], max_side: int) -> list[int]:
    """For images that keep their size: rounds each side up, by at most a quarter."""
    steps = (max((1 << side.bit_length()) // 8, _LEAST_STEP) for side in size)
    return [-(-side // step) * step for side, step in zip(size, steps, strict=True)]


def _size(picture: Picture, preprocessing: Preprocessing) -> tuple[int, int]:
    (height, width), least = picture.pixels.shape, preprocessing.least_side
    return max(height, least), max(width, least)


def canvases(
    pictures: Sequence[Picture],
    preprocessing: Preprocessing,
    shape: Sequence[int],
    length: int,
) -> Canvas:
    """A batch of this length and shape. Rows past the pictures are blank."""
    grey = aligned_zeros(length, *shape)
    chroma = aligned_zeros(length, *shape, 2) if preprocessing.color else None
    sizes = np.full((length, 2), preprocessing.least_side, np.int32)
    for row, picture in enumerate(pictures):
        sizes[row] = height, width = _size(picture, preprocessing)
        for batch, array in ((grey, picture.pixels), (chroma, picture.chroma)):
            if batch is not None and array is not None:
                if array.shape[:2] != (height, width):
                    missing = np.subtract(
                        [height, width, *array.shape[2:]], array.shape
                    )
                    array = np.pad(array, [(0, n) for n in missing], mode="edge")
                batch[row, :height, :width] = array
    return Canvas(grey, chroma, sizes)


def canvas(picture: Picture, preprocessing: Preprocessing) -> Canvas:
    """Converts one picture to a `Canvas` without padding."""
    return parallel.unstack(
        canvases([picture], preprocessing, _size(picture, preprocessing), 1), 1
    )[0]


def _padded_rows(
    images: Sequence[LocalFeatures], _: Preprocessing, shape: Sequence[int], length: int
) -> LocalFeatures:
    def padded(image: LocalFeatures) -> LocalFeatures:
        descriptors, mask = parallel.padded(np.asarray(image.descriptors), shape[0])
        positions, _ = parallel.padded(np.asarray(image.positions), shape[0])
        return LocalFeatures(descriptors, positions, image.size, mask)

    return parallel.stack(list(map(padded, images)), length)


def device_batch(runtime: Runtime) -> int:
    """How many images each device gets in one call."""
    return runtime.batch_size or (1 if parallel.on_cpu() else _ACCELERATOR_BATCH)


def _task_size(batch_size: int) -> int:
    return batch_size * _BATCHES_PER_TASK if batch_size > 1 else 1


def images_at_once(count: int, runtime: Runtime) -> int:
    """Returns the most images that one device works on at a time."""
    batch = device_batch(runtime)
    tasks = -(-count // _task_size(batch * jax.local_device_count()))
    threads = min(tasks, parallel.thread_count(runtime.threads))
    return batch * (threads if parallel.on_cpu() else min(threads, _ACCELERATOR_CALLS))


def map_images(
    function: Callable[[PyTree], PyTree],
    images: Sequence[ImageSource],
    preprocessing: Preprocessing,
    runtime: Runtime,
    padding: Padding,
    joined: bool,
) -> Iterator[PyTree]:
    """Calls `function` on batches of padded images, and yields image by image.

    `joined` says that `function` is one compiled program. On a CPU such a program
    loops over its batch, so it can be given several images in each call.
    """
    pad: Any = _padded_rows if preprocessing.precomputed else canvases
    each_device = 1 if preprocessing.tiled else device_batch(runtime)
    batch_size = each_device * jax.local_device_count()
    task_size = _task_size(batch_size)
    # All threads read, but an accelerator needs only so many batches to stay busy.
    turn: Any = contextlib.nullcontext()
    if not parallel.on_cpu() or jax.local_device_count() > 1:
        turn = threading.Semaphore(_ACCELERATOR_CALLS)

    def read(row: int) -> PyTree:
        try:
            return read_input(images[row], preprocessing, runtime)
        except InputError as error:
            raise InputError(f"{name_of(images[row], row)}: {error}") from error

    small = 0
    many = len(images) >= MANY_IMAGES and not (
        runtime.batch_size or preprocessing.precomputed or preprocessing.tiled
    )
    if many and batch_size == 1:
        small = _small_side(read, len(images), preprocessing)
        batch_size = (
            _CPU_BATCH if joined and preprocessing.widest <= _ONE_SHAPE_SIDE else 1
        )
        task_size = _SMALL_BATCH if small else batch_size

    @functools.cache
    def layout(size: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
        """The shape and the length of the batch for an image of this size."""
        if max(size) <= small:
            return (small, small), _SMALL_BATCH
        return tuple(padding(size, preprocessing.widest)), batch_size

    def run(start: int) -> list[PyTree]:
        groups = collections.defaultdict[Any, list[Any]](list)
        for row in range(start, min(start + task_size, len(images))):
            image = read(row)
            if preprocessing.precomputed:
                rows = rounded_rows(max(len(image.descriptors), _LEAST_ROWS))
                groups[(rows,), batch_size].append((row, image))
            else:
                groups[layout(_size(image, preprocessing))].append((row, image))
        results: dict[int, Any] = {}
        for (shape, length), group in groups.items():
            for first in range(0, len(group), length):
                numbers, items = zip(*group[first : first + length], strict=True)
                batch = pad(items, preprocessing, shape, length)
                with turn:
                    by_image = parallel.unstack(function(batch), len(items))
                results.update(zip(numbers, by_image, strict=True))
        return [results[row] for row in sorted(results)]

    starts = range(0, len(images), task_size)
    for results in parallel.thread_map(run, starts, runtime.threads):
        yield from results


def _small_side(
    read: Callable[[int], Picture], count: int, preprocessing: Preprocessing
) -> int:
    """Returns the side of a small square that holds some sampled images, or 0."""
    side = max(preprocessing.min_side, preprocessing.least_side)
    for row in np.linspace(0, count - 1, _PROBES, dtype=int).tolist():
        if side <= _SMALL_SIDES[-1]:
            side = max(side, *read(row).pixels.shape)
    return next((min(x, preprocessing.max_side) for x in _SMALL_SIDES if side <= x), 0)
