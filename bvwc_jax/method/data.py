"""A channel's training descriptors, from a stack of images in static shapes."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.codebooks.codebook import Arrays, Codebook, cluster_count
from bvwc_jax.codebooks.kmeans import kmeans
from bvwc_jax.core.numerics import as_float
from bvwc_jax.descriptors.transforms import WHITENING, Whitening
from bvwc_jax.encoder.channel import Channel
from bvwc_jax.encoder.encoder import describe_each
from bvwc_jax.encoder.framing import Framing, as_input, frame
from bvwc_jax.encoder.steps import Runner


class StackData:
    """`TrainingData` that can be traced. A class with too few descriptors repeats them.

    `present` is [images, classes]. An image of no class is left out.
    """

    def __init__(
        self,
        key: Array,
        images: Array,
        present: Array,
        framing: Framing,
        channel: Channel,
        codebook: Codebook,
    ) -> None:
        self._key, self._images, self._present = key, images, present
        self._framing, self._channel, self._codebook = framing, channel, codebook
        self.num_classes, self.width = present.shape[1], channel.point_width
        self._remembered: dict[Any, Any] = {}
        self.arrays: Arrays = {}
        if channel.transform.whiten_dim:
            whitening = channel.transform.learn(self._flat[:, :-4])
            self.arrays = dict(zip(WHITENING, whitening, strict=True))

    def _describe(self, pixels: Array) -> tuple[Array, Array]:
        """Each patch's descriptor, position and image's size; how many are real."""
        image = frame(as_input(pixels, self._framing), self._framing)
        described = describe_each([(self._channel.descriptor, None)], image, Runner())
        (rows, positions, _, mask), size, _ = described[0]
        sizes = jnp.broadcast_to(as_float(size), positions.shape)
        return jnp.hstack([rows, positions, sizes]), mask.sum()

    def _draw(self, key: Array, members: Array, size: int) -> Array:
        """[pools, size, d + 4]: [images, pools] `members` give equal shares."""
        (count, pools), keys = members.shape, jax.random.split(key, 3)
        patches, width = jax.eval_shape(self._describe, self._images[0])[0].shape
        size = min(size, -(-count // pools) * patches)
        visits = min(count, pools * -(-size // self._codebook.samples_per_image))
        order = jax.random.permutation(keys[0], count)
        members = members[order]
        turns = jnp.sum(members * (jnp.cumsum(members, 0) - 1), 1)
        visited = jnp.argsort(jnp.where(members.any(1), turns, count))[:visits]
        members, turns = members[visited], turns[visited]
        sizes, steps = members.sum(0), jnp.arange(min(patches, size))

        def add(drawn: Array, visit: tuple[Array, ...]) -> tuple[Array, None]:
            row, turn, member = visit
            rows, real = self._describe(self._images[row])
            lots = jax.random.uniform(jax.random.fold_in(keys[1], row), (patches,))
            shuffled = jnp.argsort(lots + (jnp.arange(patches) >= real))
            pool, rows = member.argmax(), rows[shuffled[steps % jnp.maximum(real, 1)]]
            # The images of a pool take its rows in turn.
            slots = jnp.where(member.any(), turn + steps * sizes[pool], size)
            return drawn.at[pool, slots].set(rows, mode="drop"), None

        empty = jnp.ones((pools, size, width), jnp.float32)
        drawn = lax.scan(add, empty, (order[visited], turns, members))[0]
        filled = jnp.clip(sizes * len(steps), 1, size)[:, None]
        rows = jax.random.permutation(keys[2], size) % filled
        return drawn[jnp.arange(pools)[:, None], rows]

    @functools.cached_property
    def _flat(self) -> Array:
        labelled = self._present.any(1, keepdims=True)
        return self._draw(self.key(8), labelled, self._codebook.samples)[0]

    def _points(self, rows: Array) -> Array:
        whitening = Whitening._make(map(self.arrays.get, WHITENING))
        columns = rows[:, :-4], rows[:, -4:-2], rows[:, -2:]
        return self._channel.transform(*columns, whitening)

    def key(self, purpose: int) -> Array:
        return jax.random.fold_in(self._key, purpose)

    def points(self) -> Array:
        return self._points(self._flat)

    def places(self) -> Array:
        return self._flat[:, -4:]

    def points_by_class(self, count: int) -> list[Any]:
        def draw() -> Any:
            drawn = self._draw(self.key(9), self._present, count)
            return list(lax.map(self._points, drawn))

        return self.remember(f"{count} of each class", None, draw)  # type: ignore

    def cluster(self, points: Any, size: int) -> Arrays:
        size, steps = cluster_count(size, len(points)), self._codebook.iterations
        result = kmeans(self.key(0), points, size, iterations=steps)
        return {"words": result.words, "kmeans_objective": result.objective}

    def cluster_each(self, key: Array, point_sets: Sequence[Any], size: int) -> Any:
        def cluster(own: tuple[Array, Array]) -> tuple[Array, Array]:
            return kmeans(*own, size, iterations=self._codebook.iterations)[:2]

        keys = jax.random.split(key, len(point_sets))
        return lax.map(cluster, (keys, jnp.stack(point_sets)))

    def rows_of(self, mask: Any) -> Array:
        (rows,) = jnp.nonzero(mask, size=len(mask))
        return rows[jnp.arange(len(mask)) % jnp.maximum(mask.sum(), 1)]

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *items)
        return list(lax.map(function, stacked))

    def join(self, parts: Sequence[Any]) -> Array:
        return jnp.concatenate(parts)

    def chunks(self, length: int, size: int, title: str) -> Iterator[slice]:
        yield slice(0, length)

    def serially(self, arrays: Any) -> Any:
        return arrays

    def remember(self, name: str, inputs: Any, compute: Callable[[], Arrays]) -> Arrays:
        if name not in self._remembered:
            self._remembered[name] = compute()
        return self._remembered[name]

    def note(self, message: str, **rest: Any) -> None:
        """A pure function says nothing."""
