"""Draws the descriptor samples from a stack of images, under `jit`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.core.numerics import as_float
from bvwc_jax.core.random_bits import seed_of
from bvwc_jax.descriptors.patches import DescribedImage
from bvwc_jax.method import sampling
from bvwc_jax.method.sampling import Request, Sample


def sample_stack(
    key: Array,
    images: Any,
    present: Array,
    describe: Callable[[Any], list[DescribedImage]],
    requests: Sequence[Request],
) -> list[Sample]:
    """Draws every request's sample in one pass. An image of no class is left out.

    Args:
      key: Random key.
      images: A pytree with a first axis of n.
      present: [n, classes], True for an image's one class.
      describe: Gives one image's patches for each request.
      requests: What to draw.
    """
    seed, count = seed_of(key), len(present)
    schedules = [
        sampling.schedule(seed, present, present.any(1), request)
        for request in requests
    ]
    shapes = jax.eval_shape(describe, jax.tree.map(lambda x: x[0], images))

    def visit(drawn: list[Any], row: Array) -> tuple[list[Any], None]:
        wanted = (
            jnp.stack([schedule.turns[row].max() for schedule in schedules]).max() >= 0
        )
        blank = jax.tree.map(jnp.zeros_like, shapes)
        image = jax.tree.map(lambda x: x[row], images)
        described = lax.cond(wanted, describe, lambda _: blank, image)
        by_request = zip(drawn, described, schedules, requests, strict=True)
        return [_add(seed, row, *parts) for parts in by_request], None

    def empty(
        shape: DescribedImage, schedule: sampling.Schedule, request: Request
    ) -> Any:
        slots = len(schedule.visits), request.size
        width = shape.patches.descriptors.shape[1]
        arrays = jnp.zeros((*slots, width), "f"), jnp.ones((*slots, 4), "f")
        return Sample(*arrays), jnp.zeros(slots, bool)

    start = list(map(empty, shapes, schedules, requests))
    drawn, samples = lax.scan(visit, start, jnp.arange(count))[0], []
    for (sample, filled), shape, request in zip(drawn, shapes, requests, strict=True):
        pools, size = filled.shape
        # The most rows that evenly sized classes can fill. The true sizes may be
        # traced.
        most = min(-(-count // pools), request.most_visits) * len(shape.patches.mask)
        order = sampling.final_order(seed, filled, min(size, most))
        samples.append(Sample(*(x[jnp.arange(pools)[:, None], order] for x in sample)))
    return samples


def _add(
    seed: Array,
    row: Array,
    drawn: tuple[Sample, Array],
    image: DescribedImage,
    schedule: sampling.Schedule,
    request: Request,
) -> tuple[Sample, Array]:
    (descriptors, positions, _, mask), pool = (
        image.patches,
        schedule.turns[row].argmax(),
    )
    turn = schedule.turns[row, pool], schedule.visits[pool]
    most = min(len(mask), request.size)
    rows, slots = sampling.pick(seed, row, mask.sum(), *turn, request.size, most)
    sizes = jnp.broadcast_to(as_float(image.size), (most, 2))
    new = Sample(descriptors[rows], jnp.hstack([positions[rows], sizes])), True
    return jax.tree.map(lambda x, y: x.at[pool, slots].set(y, mode="drop"), drawn, new)
