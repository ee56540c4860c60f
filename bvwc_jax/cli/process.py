"""The process-wide settings of a command: its streams, its log and JAX's cache."""

import contextlib
import glob
import io
import logging
import os
import re
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import tqdm
from absl import flags
from absl import logging as absl_logging
from absl.logging import converter

from bvwc_jax.host.files import as_path, cache_folder
from bvwc_jax.host.progress import log
from bvwc_jax.native import loader

_QUICK_COMPILING = (
    "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
)
_UNREADABLE = "Error reading persistent compilation cache entry for '([^']*)'"


class _ProgressBarHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.tqdm.write(prefix + record.getMessage(), sys.stderr)


_HANDLER = _ProgressBarHandler()


class _PipeTolerantFile(io.FileIO):
    """A stream whose reader, such as head, may leave before the work is saved."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            return len(data)


def configure() -> None:
    """Sets up the streams, the log and XLA's flags, which only a program may do."""
    for name, errors in [("stdout", "surrogateescape"), ("stderr", "backslashreplace")]:
        stream = getattr(sys, name)
        if stream and stream is getattr(sys, f"__{name}__") and not stream.isatty():
            stream.flush()
            file = io.BufferedWriter(
                _PipeTolerantFile(stream.fileno(), "w", closefd=False)
            )
            stream = io.TextIOWrapper(file, "utf-8", newline="", line_buffering=True)
            setattr(sys, name, stream)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace" if stream.isatty() else errors)
    # With the kernels, little is left to XLA, and these flags halve its compile time.
    # XLA aborts on an unknown flag, so they are set only for the tested versions.
    if jax.__version_info__ < (0, 11) and loader.expected():
        os.environ.setdefault("XLA_FLAGS", _QUICK_COMPILING)
    log.addHandler(_HANDLER)
    log.setLevel(logging.INFO)
    log.propagate = False
    # absl shows every library's notes, such as JAX's search for a TPU.
    logging.getLogger().setLevel(logging.WARNING)
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # It names no file.


def follow_logging_flags() -> None:
    """With --log_dir, notes go to a file there, and only warnings to the terminal."""
    given = flags.FLAGS
    if given["verbosity"].present:
        log.setLevel(converter.absl_to_standard(given.verbosity))
    for handler in [
        handler for handler in log.handlers if isinstance(handler, logging.FileHandler)
    ]:
        log.removeHandler(handler)
        handler.close()
    to_file = given.log_dir and not given.logtostderr
    _HANDLER.setLevel(logging.WARNING if to_file and not given.alsologtostderr else 0)
    if to_file:
        (folder := as_path(given.log_dir)).mkdir(parents=True, exist_ok=True)
        name = f"bvwc.{time.strftime('%Y%m%d-%H%M%S')}.{os.getpid()}.log"
        file = logging.FileHandler(
            folder / name, "a", "utf-8", errors="backslashreplace"
        )
        file.setFormatter(absl_logging.PythonFormatter())
        log.addHandler(file)


@contextlib.contextmanager
def keeping_compiled_code() -> Iterator[None]:
    """Uses JAX's cache, and deletes a damaged entry, which JAX never replaces."""
    folder = Path(jax.config.values["jax_compilation_cache_dir"] or cache_folder())
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    try:
        with warnings.catch_warnings(record=True) as captured:
            warnings.filterwarnings("ignore", "Error writing persistent compilation")
            warnings.filterwarnings("always", _UNREADABLE)
            yield
    finally:
        for warning in captured:
            if not (program := re.match(_UNREADABLE, str(warning.message))):
                warnings.warn_explicit(
                    str(warning.message),
                    warning.category,
                    warning.filename,
                    warning.lineno,
                )
                continue
            for entry in folder.glob(f"{glob.escape(program[1])}-*-cache"):
                with contextlib.suppress(OSError):
                    entry.unlink()
