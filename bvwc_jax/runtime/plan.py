"""Records the steps of encoding an image, and runs them on batches of images.

Equal steps of different channels or encoders run only once.
"""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from bvwc_jax import native
from bvwc_jax.configs.sections import Runtime
from bvwc_jax.core.definitions import notice_replacements
from bvwc_jax.core.numerics import same_arrays
from bvwc_jax.core.types import PyTree
from bvwc_jax.descriptors.canvas import Canvas
from bvwc_jax.descriptors.descriptor import Descriptor
from bvwc_jax.descriptors.views import View
from bvwc_jax.encoder.encoder import PureEncoder, feature
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.encoder.steps import Rows, Runner, advance, describe
from bvwc_jax.host.progress import progress
from bvwc_jax.images.loading import ImageSource
from bvwc_jax.runtime import backbone_cache, memory, parallel
from bvwc_jax.runtime.batching import (
    MANY_IMAGES,
    device_batch,
    few_shapes,
    images_at_once,
    map_images,
    one_shape,
    unlimited,
)

IMAGE = 0
_MOST_JOINED, _MOST_JOINED_FOR_MANY = 5, 24


class _ResultIds(NamedTuple):
    """A pytree of results' numbers, in a form that can be hashed."""

    leaves: tuple[int, ...]
    structure: jax.tree_util.PyTreeDef


class _Call(NamedTuple):
    step: Callable[..., PyTree]
    static: Any
    inputs: _ResultIds


def _frozen(numbers: PyTree) -> _ResultIds:
    leaves, structure = jax.tree.flatten(numbers)
    return _ResultIds(tuple(leaves), structure)


@functools.lru_cache(maxsize=256)
def _shapes_run(calls: tuple[_Call, ...]) -> set[tuple[tuple[int, ...], ...]]:
    """Returns the set in which callers record the batch shapes that have compiled."""
    return set()


class Plan(Runner):
    """Records each step, and returns a number that stands for its result.

    The image is number 0. Steps with equal settings, arrays and inputs are merged. Each
    step is compiled separately, so that images of different shapes share all steps but
    the first. A short plan on one shape is compiled as one program, which is faster.
    """

    def __init__(self, descriptors: Iterable[Descriptor]) -> None:
        notice_replacements()
        # An accelerator gains nothing by skipping rows.
        super().__init__(Rows(rounded=True, counted=parallel.on_cpu()))
        self._descriptors = set(descriptors)
        kernels = parallel.on_cpu() and native.path() != native.JAX
        free = (
            descriptor.resizes or (kernels and descriptor.native_kernel)
            for descriptor in self._descriptors
        )
        self._padding = one_shape if all(free) else few_shapes
        self._numbers: dict[tuple[_Call, int], int] = {}
        self._given: list[Any] = []

    def __call__(
        self, step: Callable[..., PyTree], inputs: Any, arrays: PyTree, static: PyTree
    ) -> int:
        equal = (i for i, other in enumerate(self._given) if same_arrays(arrays, other))
        if (index := next(equal, len(self._given))) == len(self._given):
            self._given.append(arrays)
        key = _Call(step, static, _frozen(inputs)), index
        return self._numbers.setdefault(key, len(self._numbers) + 1)

    def each_view(
        self, function: Callable[..., PyTree], chosen: list[View]
    ) -> list[PyTree]:
        return [function(view) for view in (None, *chosen[1:])]

    def run(
        self,
        wanted: PyTree,
        images: Sequence[ImageSource],
        preprocessing: Preprocessing,
        runtime: Runtime,
        may_join: bool = True,
    ) -> Iterator[PyTree]:
        """Runs the plan, and yields `wanted` for each image with its results filled in.

        With `may_join` false, each step is compiled separately, so other plans can
        reuse it.
        """
        calls = tuple(call for call, _ in self._numbers)
        on_device = parallel.replicate(self._given)
        arrays = [on_device[index] for _, index in self._numbers]
        frozen = _frozen(wanted)
        whole = parallel.batched(_as_one, (calls, frozen))
        steps = [parallel.batched(call.step, call.static) for call in calls]

        # Long plans and pretrained networks are too slow to compile a second time as
        # one program.
        lean = len(calls) <= _MOST_JOINED_FOR_MANY and not any(
            descriptor.backbone for descriptor in self._descriptors
        )
        joined = len(calls) <= _MOST_JOINED or (lean and len(images) >= MANY_IMAGES)
        joined &= self._padding is one_shape and may_join

        if backbone_cache.is_caching():
            ends = {
                descriptor.backbone[-1]: descriptor.backbone
                for descriptor in self._descriptors
                if descriptor.backbone
            }
            for row, call in enumerate(calls):
                if call.step is advance and call.static in ends:
                    steps[row] = backbone_cache.cached(steps[row], ends[call.static])
                    joined = False

        shapes_run = _shapes_run(calls)

        def of_batch(batch: PyTree) -> PyTree:
            if joined:
                return whole([batch], arrays)
            shapes = tuple(leaf.shape for leaf in jax.tree.leaves(batch))
            if shapes not in shapes_run and runtime.threads != 1:
                shapes_run.add(shapes)
                return _side_by_side(
                    steps, calls, frozen, batch, arrays, runtime.threads
                )
            return _in_order(steps, calls, frozen, batch, arrays)

        def padding(size: Sequence[int], max_side: int) -> list[int]:
            shape = (unlimited if preprocessing.tiled else self._padding)(
                size, max_side
            )
            if any(call.step is describe for call in calls):  # Tiles are small.
                memory.check_patches(self._descriptors, shape, at_once, searched)
            return shape

        at_once = images_at_once(len(images), runtime)
        words = max((len(getattr(x, "words", ())) for x in self._given), default=0)
        batch = 0 if parallel.on_cpu() else device_batch(runtime)
        searched = memory.search_bytes(words, batch)
        return map_images(of_batch, images, preprocessing, runtime, padding, joined)


def _as_one(
    image: Canvas, arrays: list[PyTree], plan: tuple[Any, _ResultIds]
) -> PyTree:
    def unbatched(call: _Call) -> Callable[..., PyTree]:
        return lambda inputs, step_arrays: call.step(*inputs, step_arrays, call.static)

    return _in_order(map(unbatched, plan[0]), *plan, image, arrays)


def _in_order(
    steps: Iterable[Any],
    calls: Sequence[_Call],
    wanted: _ResultIds,
    image: PyTree,
    arrays: list[PyTree],
) -> PyTree:
    """Runs `step(inputs, arrays)` for each call, and frees what is no longer needed."""
    results, numbers = {IMAGE: image}, itertools.count(IMAGE + 1)
    uses = collections.Counter(wanted.leaves)
    uses.update(number for call in calls for number in call.inputs.leaves)

    def take(numbers: _ResultIds) -> PyTree:
        taken = numbers.structure.unflatten(map(results.get, numbers.leaves))
        uses.subtract(numbers.leaves)
        for number in set(numbers.leaves):
            if not uses[number]:
                del results[number]
        return taken

    for step, call, step_arrays in zip(steps, calls, arrays, strict=True):
        results[next(numbers)] = step(take(call.inputs), step_arrays)
    return take(wanted)


def _side_by_side(
    steps: Iterable[Any],
    calls: Sequence[_Call],
    wanted: _ResultIds,
    batch: PyTree,
    arrays: list[PyTree],
    threads: int,
) -> PyTree:
    """As `_in_order`, with each step in a thread, so that they compile at once."""

    def results_of(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x.result() if isinstance(x, Future) else x, tree)

    # Most of the threads only wait for their inputs.
    with ThreadPoolExecutor(4 * parallel.thread_count(threads)) as pool:

        def started(step: Callable[..., PyTree]) -> Callable[..., Future[PyTree]]:
            return lambda inputs, step_arrays: pool.submit(
                lambda: step(results_of(inputs), step_arrays)
            )

        return results_of(_in_order(map(started, steps), calls, wanted, batch, arrays))


def _plan_for(*encoders: PureEncoder) -> Plan:
    return Plan(
        channel.descriptor for encoder in encoders for _, channel in encoder.channels
    )


def run_on(
    images: Sequence[ImageSource],
    definition: Callable[..., PyTree],
    encoder: PureEncoder,
    runtime: Runtime,
    *more: Any,
) -> Iterator[PyTree]:
    """Yields `definition(encoder, image, runner, *more)` for each image.

    Scores, features, novelty and signatures all go through this one loop.
    """
    plan = _plan_for(encoder)
    wanted = definition(encoder, IMAGE, plan, *more)
    results = plan.run(wanted, images, encoder.preprocessing, runtime)
    yield from progress(results, "Encoding", len(images))


def encode_images(
    images: Sequence[ImageSource], encoder: PureEncoder, runtime: Runtime
) -> Iterator[np.ndarray]:
    """Yields each image's feature."""
    return run_on(images, feature, encoder, runtime)


def encode_with_each(
    images: Sequence[ImageSource], encoders: Sequence[PureEncoder], runtime: Runtime
) -> Iterator[list[np.ndarray]]:
    """Yields each image's feature under every encoder."""
    streams = []
    for preprocessing in dict.fromkeys(encoder.preprocessing for encoder in encoders):
        plan = _plan_for(*encoders)
        alike = {
            i: encoder
            for i, encoder in enumerate(encoders)
            if encoder.preprocessing == preprocessing
        }
        wanted = {index: feature(value, IMAGE, plan) for index, value in alike.items()}
        streams.append(plan.run(wanted, images, preprocessing, runtime))
    for parts in progress(zip(*streams, strict=True), "Encoding", len(images)):
        features = {index: value for part in parts for index, value in part.items()}
        yield [features[index] for index in range(len(encoders))]
