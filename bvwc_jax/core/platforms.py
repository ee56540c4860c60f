"""Operations that are written one way for CPUs and another for accelerators."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.core.meshes import varying
from bvwc_jax.core.numerics import einsum, sum_tiles
from bvwc_jax.core.types import PyTree

_ONE_HOT_VALUES = 1 << 22

# These are part of every `jit`'s cache key, so a change causes a new trace.
_forced = jax.make_user_context(False)
_exporting = jax.make_user_context(False)


def by_platform(
    *inputs: Any, cpu: Callable[..., PyTree], accelerator: Callable[..., PyTree]
) -> PyTree:
    """Calls `cpu` or `accelerator`, by the platform that is compiled for."""
    if _forced.value:
        return accelerator(*inputs)
    return lax.platform_dependent(*inputs, cpu=cpu, default=accelerator)


@contextlib.contextmanager
def as_accelerator() -> Iterator[None]:
    """Makes this thread run the accelerator code on any device, so as to test it."""
    with _forced(True):
        yield


@contextlib.contextmanager
def for_export() -> Iterator[None]:
    """Makes this thread use `lax.top_k` and plain products, which suit ONNX Runtime."""
    with _forced(True), _exporting(True):
        yield


def largest(scores: Array, k: int) -> tuple[Array, Array]:
    """Gives the result of `lax.top_k`, without the full sort that it does on a GPU."""
    if _exporting.value:
        return lax.top_k(scores, k)  # type: ignore[return-value]
    columns = lax.broadcasted_iota(jnp.int32, scores.shape, scores.ndim - 1)

    def next_largest(last: PyTree, _: None) -> tuple[PyTree, PyTree]:
        value, column = (x[..., None] for x in last)
        left = (scores < value) | ((scores == value) & (columns > column))
        rest = jnp.where(left, scores, -jnp.inf)
        found = rest.max(-1), lax.argmax(rest, scores.ndim - 1, jnp.int32)
        return found, found

    start = jnp.full_like(scores[..., 0], jnp.inf), jnp.full_like(columns[..., 0], -1)
    values, places = lax.scan(next_largest, varying(start, scores), length=k)[1]
    return jnp.moveaxis(values, 0, -1), jnp.moveaxis(places, 0, -1)


def add_rows(total: Array, owners: Array, rows: Array) -> Array:
    """Adds `rows[i]` to `total[owners[i]]`. Indices beyond `total` are ignored.

    On a GPU a scatter-add is slow, and adds in no fixed order. A product does neither.
    """

    def by_products(total: Array, owners: Array, rows: Array) -> Array:
        def add(total: Array, tile: tuple[Array, Array]) -> Array:
            one_hot = jax.nn.one_hot(tile[0], len(total), dtype=total.dtype)
            return total + einsum("nm,nd->md", one_hot, tile[1])

        flat = owners.ravel(), rows.reshape(owners.size, total.shape[1])
        return sum_tiles(add, total, flat, _ONE_HOT_VALUES // len(total))

    def by_scatter(total: Array, owners: Array, rows: Array) -> Array:
        return total.at[owners].add(rows, mode="drop")

    return by_platform(total, owners, rows, cpu=by_scatter, accelerator=by_products)


def sum_by_owner(values: Array, owners: Array, count: int) -> Array:
    """`jax.ops.segment_sum` of [...] values or of [..., d] rows, by `add_rows`."""
    rows = values if values.ndim > owners.ndim else values[..., None]
    sums = add_rows(jnp.zeros((count, rows.shape[-1]), rows.dtype), owners, rows)
    return sums.reshape(count, *values.shape[owners.ndim :])
