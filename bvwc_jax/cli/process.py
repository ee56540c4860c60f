"""The process-wide settings of a main: its streams, its log and JAX's cache."""

import contextlib
import glob
import io
import logging
import os
import re
import sys
import warnings
from pathlib import Path
from typing import Any

import jax
import tqdm

from bvwc_jax.files import cache_folder
from bvwc_jax.progress import log

_UNREADABLE = "Error reading persistent compilation cache entry for '([^']*)'"


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.tqdm.write(prefix + record.getMessage(), sys.stderr)


_HANDLER = _AboveBars()


class _Outliving(io.FileIO):
    """A stream whose reader, such as head, may leave before the work is saved."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            return len(data)


def configure() -> None:
    """Sets what a library must leave alone."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and stream is getattr(sys, f"__{name}__") and not stream.isatty():
            stream.flush()
            file = io.BufferedWriter(_Outliving(stream.fileno(), "w", closefd=False))
            stream = io.TextIOWrapper(file, "utf-8", newline="", line_buffering=True)
            setattr(sys, name, stream)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    log.addHandler(_HANDLER)
    log.setLevel(logging.INFO)
    log.propagate = False
    # absl shows every library's notes, such as JAX's search for a TPU.
    logging.getLogger().setLevel(logging.WARNING)
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # It names no file.
    _keep_compiled_code()


def _keep_compiled_code() -> None:
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder()))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # JAX prefers Zstandard, without its checksum. zlib always has one.
    cache = sys.modules.get("jax._src.compilation_cache")
    for library in ("zstd", "zstandard"):
        if hasattr(cache, library):
            setattr(cache, library, None)
    warnings.filterwarnings("ignore", "Error writing persistent compilation")
    warnings.filterwarnings("always", _UNREADABLE)
    if not isinstance(warnings.showwarning, _Healer):
        warnings.showwarning = _Healer(warnings.showwarning)


class _Healer:
    """Shows warnings, but deletes a damaged entry, which JAX would never replace."""

    def __init__(self, show: Any) -> None:
        self._show = show

    def __call__(self, message: Any, *rest: Any, **named: Any) -> None:
        if not (program := re.match(_UNREADABLE, str(message))):
            self._show(message, *rest, **named)
            return
        folder = Path(jax.config.values["jax_compilation_cache_dir"])
        for entry in folder.glob(f"{glob.escape(program[1])}-*-cache"):
            with contextlib.suppress(OSError):
                entry.unlink()
