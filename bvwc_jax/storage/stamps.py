"""Keeps a record with its model, though models of one structure have one tree type.

JAX takes the static part of a result from the first model of that type that it met,
in a stack or in `jit`'s cache. So each model also has a leaf that names its record.
"""

import dataclasses
import weakref
from typing import Any

import numpy as np

from bvwc_jax.core.arguments import is_known
from bvwc_jax.storage.record import Record

_LIVE: weakref.WeakValueDictionary[bytes, Record] = weakref.WeakValueDictionary()


@dataclasses.dataclass(frozen=True)
class Outline:
    """A record as a static value: equal if only its run and its dials differ."""

    settings: tuple[tuple[str, Any], ...]
    record: Record = dataclasses.field(compare=False, repr=False)


def stamp_of(record: Record) -> np.ndarray:
    """Signs, since those outlast an optimizer's decay and a change of type."""
    if (first := _LIVE.setdefault(record.digest, record)) is not record:
        vars(record)["_first"] = first  # The entry lasts as long as any equal record.
    return np.unpackbits(np.frombuffer(record.digest, np.uint8)) * np.float32(2) - 1


def stamped(stamp: Any, nearest: Record) -> tuple[Record, bool]:
    """The record for a stamp, and whether that is the one that it names.

    `nearest` is the static one, which may be of another run.
    """
    blank = Record(nearest.asked, nearest.settled, runtime=nearest.runtime)
    if not is_known(stamp):
        return blank, False
    single = getattr(stamp, "shape", None) == (8 * len(nearest.digest),)
    if not (single and hasattr(stamp, "__array__") and np.all(np.asarray(stamp))):
        return nearest, False  # As in a stack, or in a gradient.
    digest = np.packbits(np.asarray(stamp) > 0).tobytes()
    found = nearest if digest == nearest.digest else _LIVE.get(digest)
    if found is None:
        return blank, False
    if found.parted[1] != nearest.parted[1]:  # The config was changed on the way.
        settings: Any = {"asked": nearest.asked, "settled": nearest.settled}
        return dataclasses.replace(found, **settings), False
    return found, True
