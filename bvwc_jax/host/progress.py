"""The package's logger and its progress bars, both on standard error."""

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
    """Drops the log messages of an internal step, which would only confuse the user."""

    def drop(_: logging.LogRecord) -> bool:
        return False

    log.addFilter(drop)
    try:
        yield
    finally:
        log.removeFilter(drop)
