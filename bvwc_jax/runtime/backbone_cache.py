"""Caches a pretrained network's outputs, for work that reads images many times."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax

from bvwc_jax.core.types import PyTree
from bvwc_jax.runtime.cache import fingerprint


class _Cache:
    def __init__(self, room: float) -> None:
        self.room, self.results = room, dict[str, Any]()


# Worker threads read this, and they would not see a context variable.
_open: list[_Cache] = []


@contextlib.contextmanager
def caching(room: float) -> Iterator[None]:
    """Turns the cache on, for up to `room` bytes. Nested uses share one cache."""
    _open.append(cache := _Cache(room))
    try:
        yield
    finally:
        _open.remove(cache)


def is_caching() -> bool:
    """Whether the cache is on."""
    return bool(_open)


def cached(
    step: Callable[[PyTree, PyTree], PyTree], name: Any
) -> Callable[[PyTree, PyTree], PyTree]:
    """Wraps a batched step, so that equal inputs are computed only once."""
    kept = _open[0]

    def run(inputs: Any, arrays: PyTree) -> Any:
        key = fingerprint(repr(name), jax.device_get(jax.tree.leaves(inputs)))
        if (result := kept.results.get(key)) is None:
            result = jax.device_get(step(inputs, arrays))
            kept.room -= sum(leaf.nbytes for leaf in jax.tree.leaves(result))
            if kept.room > 0:
                kept.results[key] = result
        return result

    return run
