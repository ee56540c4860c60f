"""The package's logger and its progress bars, both on standard error."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

import tqdm

log = logging.getLogger("bvwc_jax")

T = TypeVar("T")

_SECONDS_BETWEEN_LINES = 10


def progress(items: Iterable[T], what: str, total: int | None = None) -> Iterable[T]:
    """Shows a bar once the work has lasted two seconds. A log file gets a few lines."""
    if sys.stderr.isatty():
        return tqdm.tqdm(items, what, total, leave=False, delay=2, mininterval=0.2)
    return _with_lines(items, what, len(items) if isinstance(items, Sized) else total)


def _with_lines(items: Iterable[T], what: str, total: int | None) -> Iterator[T]:
    """A bar's cursor movements would garble a file, so this writes whole lines."""
    started = last_line = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - last_line >= _SECONDS_BETWEEN_LINES:
            line = tqdm.tqdm.format_meter(done, total, now - started, 0, what)
            sys.stderr.write(line + "\n")
            last_line = now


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
