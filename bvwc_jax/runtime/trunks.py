"""Keeps what a network gave, for work that reads the same images many times."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax

from bvwc_jax.runtime.cache import fingerprint


class _Kept:
    def __init__(self, room: float) -> None:
        self.room, self.results = room, dict[str, Any]()


# Threads do the work, so a context variable would not reach it.
_open: list[_Kept] = []


@contextlib.contextmanager
def remembering(room: float) -> Iterator[None]:
    """Within it, results are kept, up to so many bytes. An outer one serves instead."""
    _open.append(own := _Kept(room))
    try:
        yield
    finally:
        _open.remove(own)


def is_remembering() -> bool:
    """Whether that is so now."""
    return bool(_open)


def remembered(step: Callable[[Any, Any], Any], name: Any) -> Callable[[Any, Any], Any]:
    """A batched step that is not run again for equal inputs. `name` tells it apart."""
    kept = _open[0]

    def run(inputs: Any, arrays: Any) -> Any:
        key = fingerprint(repr(name), jax.device_get(jax.tree.leaves(inputs)))
        if (result := kept.results.get(key)) is None:
            result = jax.device_get(step(inputs, arrays))
            kept.room -= sum(leaf.nbytes for leaf in jax.tree.leaves(result))
            if kept.room > 0:
                kept.results[key] = result
        return result

    return run
