"""Runs the encoder's steps on batches: each compiled apart, and none done twice."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from bvwc_jax import native
from bvwc_jax.configs.sections import Runtime
from bvwc_jax.data.images import ImageSource
from bvwc_jax.descriptors.descriptor import Descriptor
from bvwc_jax.descriptors.views import View
from bvwc_jax.encoder.encoder import PureEncoder, describe, pool
from bvwc_jax.encoder.framing import Framing
from bvwc_jax.encoder.steps import Rows, Runner
from bvwc_jax.progress import progress
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.batching import few_shapes, map_images, one_shape
from bvwc_jax.runtime.cache import fingerprint

IMAGE = 0
# A step's function, arrays and static settings.
Step = tuple[Any, Any, Any]


class Plan(Runner):
    """Notes each step and gives a number for its result. The image is `IMAGE`.

    Steps with equal settings, arrays and inputs are one step. Compiling them apart
    lets images of many shapes share all but the first.
    """

    def __init__(self, descriptors: Iterable[Descriptor]) -> None:
        # An accelerator gains nothing by skipping rows.
        super().__init__(Rows(rounded=True, counted=parallel.on_cpu()))
        free = parallel.on_cpu() and native.path() != native.JAX
        free &= all(each.native_kernel for each in descriptors)
        self._padding = one_shape if free else few_shapes
        self._calls: dict[Any, tuple[int, Any, Any, Any]] = {}
        self._on_device: dict[str, Any] = {}

    def __call__(self, step: Any, inputs: Any, arrays: Any, static: Any) -> int:
        content = fingerprint(arrays)
        if content not in self._on_device:
            self._on_device[content] = parallel.replicate(arrays)
        call = parallel.batched(step, static), inputs, self._on_device[content]
        key = (step, static, repr(inputs), content)
        return self._calls.setdefault(key, (len(self._calls) + 1, *call))[0]

    def each_view(self, function: Any, chosen: list[View]) -> list[Any]:
        return [function(view) for view in (None, *chosen[1:])]

    def run(
        self,
        wanted: Any,
        images: Sequence[ImageSource],
        framing: Framing,
        runtime: Runtime,
    ) -> Iterator[Any]:
        """Yields for each image `wanted`, with each number replaced by its result."""
        calls, kept = list(self._calls.values()), set(jax.tree.leaves(wanted))
        last_use = {x: call[0] for call in calls for x in jax.tree.leaves(call[2])}
        spent = collections.defaultdict(list)
        for number in last_use.keys() - kept:
            spent[last_use[number]].append(number)

        def of_batch(batch: Any) -> Any:
            results = {IMAGE: batch}
            for number, call, inputs, arrays in calls:
                results[number] = call(jax.tree.map(results.get, inputs), arrays)
                for each in spent.get(number, ()):
                    del results[each]
            return jax.tree.map(results.get, wanted)

        return map_images(of_batch, images, framing, runtime, self._padding)


def plan_for(*encoders: PureEncoder) -> Plan:
    """An empty plan for these encoders' steps."""
    return Plan(
        channel.descriptor for each in encoders for _, channel in each.structure
    )


def describe_images(
    images: Sequence[ImageSource], encoder: PureEncoder, runtime: Runtime
) -> Iterator[list[Any]]:
    """Yields each image's patches, channel by channel."""
    plan = plan_for(encoder)
    return plan.run(describe(encoder, IMAGE, plan), images, encoder.framing, runtime)


def encode_with_each(
    images: Sequence[ImageSource],
    encoders: Sequence[PureEncoder],
    runtime: Runtime,
    last: Step | None = None,
) -> Iterator[list[np.ndarray]]:
    """Yields each image's feature under every encoder, or what `last` makes of it."""
    streams = {}
    for framing in dict.fromkeys(each.framing for each in encoders):
        plan = plan_for(*encoders)
        wanted = {
            index: pool(each, describe(each, IMAGE, plan), plan)
            for index, each in enumerate(encoders)
            if each.framing == framing
        }
        if last:
            wanted = {i: plan(last[0], [x], *last[1:]) for i, x in wanted.items()}
        streams[framing] = plan.run(wanted, images, framing, runtime)
    for parts in progress(zip(*streams.values(), strict=True), "Encoding", len(images)):
        features = {index: x for part in parts for index, x in part.items()}
        yield [features[index] for index in range(len(encoders))]


def encode_images(
    images: Sequence[ImageSource],
    encoder: PureEncoder,
    runtime: Runtime,
    last: Step | None = None,
) -> Iterator[np.ndarray]:
    """Yields each image's feature, or what `last` makes of it."""
    return (each[0] for each in encode_with_each(images, [encoder], runtime, last))
