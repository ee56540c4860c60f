"""Notes and progress bars, both on standard error."""

import contextlib
import logging
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

import tqdm

log = logging.getLogger("bvwc_jax")

T = TypeVar("T")


def progress(items: Iterable[T], what: str, total: int | None = None) -> Iterable[T]:
    """Shows a bar once the work has lasted two seconds. A log file gets few lines."""
    interval = 0.2 if sys.stderr.isatty() else 10
    return tqdm.tqdm(items, what, total, leave=False, delay=2, mininterval=interval)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Drops the notes and warnings of a step that is not the user's own."""

    def drop(_: logging.LogRecord) -> bool:
        return False

    log.addFilter(drop)
    try:
        yield
    finally:
        log.removeFilter(drop)


def plural(count: int, noun: str) -> str:
    """Gives "1 image" or "2 images"."""
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"


def some(names: Iterable[object], limit: int = 3) -> str:
    """Lists the first few names, and counts the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest
