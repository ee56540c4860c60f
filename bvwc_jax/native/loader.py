"""Loads the best compiled kernels for this processor, or falls back to pure JAX."""

import contextlib
import ctypes
import functools
import importlib.util
import logging
import os
import struct
import threading
from collections.abc import Iterator
from pathlib import Path

import jax

from bvwc_jax.core.errors import InputError
from bvwc_jax.native.targets import INSTRUCTION_SETS, sources_checksum

JAX = "jax"
VARIABLE = "BVWC_KERNELS"

# Part of every `jit`'s key, so that no trace outlives a change of path.
_chosen = jax.make_user_context(None)
_loading = threading.RLock()


_INSTALL = "pip install --force-reinstall --no-deps --no-cache-dir"


def _rebuild_advice(options: str = "") -> str:
    """Returns the command that rebuilds the kernels for this kind of install."""
    editable = (Path(__file__).parents[2] / "setup.py").exists()
    return f"in bvwc_jax's folder run: {_INSTALL}{options} {'-e ' * editable}."


class _UnusableError(Exception):
    """The kernels cannot be used. The message gives the reason and the remedy."""


def _is_cut_short(file: str) -> bool:
    """Whether an ELF file is truncated. Loading it would crash the process."""
    data = Path(file).read_bytes()
    if not data.startswith(b"\x7fELF\x02\x01") or len(data) < 64:
        return False
    table, entry_size, entries = struct.unpack_from("<Q10xHH", data, 40)
    return len(data) < table + entry_size * entries


def _open(file: str, target: str) -> ctypes.CDLL:
    """Loads a library, and gives XLA its kernels under a name."""
    try:
        if _is_cut_short(file):
            raise OSError(f"{file} is cut short")
        library = ctypes.CDLL(file)
        library.bvwc_sources.restype = ctypes.c_uint32
    except (OSError, AttributeError) as error:
        fault = "are damaged, or from another system"
        raise _UnusableError(
            f"do not load: they {fault} ({error}). To build them here, "
            f"{_rebuild_advice()}"
        ) from error
    if library.bvwc_sources() != sources_checksum():
        raise _UnusableError(
            f"were built from other sources. To renew them, {_rebuild_advice()}"
        )
    try:
        jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(library.bvwc_run))
    except RuntimeError as error:
        # In isolation, pip would build them for the newest jaxlib again.
        cause, command = (
            str(error).partition("\n")[0],
            _rebuild_advice(" --no-build-isolation"),
        )
        raise _UnusableError(
            f"were built for another jaxlib ({cause}). To build them for this one, pip "
            f"install -U setuptools, and {command}"
        ) from error
    return library


def target_of(name: str) -> str:
    """XLA's name for the kernels of one path."""
    return f"bvwc_jax_{name}"


@functools.cache
def _library(name: str) -> ctypes.CDLL:
    spec = importlib.util.find_spec(f"{__package__}.kernels._{name}")
    if not spec or not spec.origin:
        raise _UnusableError(
            f"were not built. For their speed, install a C++ compiler, and "
            f"{_rebuild_advice()}"
        )
    # Start the backend, so that XLA refuses an incompatible library here and now.
    jax.default_backend()
    return _open(spec.origin, target_of(name))


def expected() -> bool:
    """Whether kernels are built and wanted. Unlike `path`, this does not start XLA."""
    built = importlib.util.find_spec(f"{__package__}.kernels._portable")
    return bool(built) and os.environ.get(VARIABLE) != JAX


def _supported() -> list[str]:
    """This processor's instruction sets, best first."""
    count = _library("portable").bvwc_instruction_sets()
    return list(INSTRUCTION_SETS)[:count][::-1]


def _loads(name: str) -> bool:
    with contextlib.suppress(_UnusableError):
        return bool(_library(name))
    return False


def available() -> list[str]:
    """The paths that this machine can take, best first."""
    with _loading:
        return [*filter(_loads, _supported() if _loads("portable") else ()), JAX]


@functools.cache
def _default() -> tuple[str, str]:
    """Returns the name of the path to take, and the reason if it is not the fastest."""
    if asked := os.environ.get(VARIABLE):
        if asked != JAX and asked not in available():
            raise InputError(
                f"{VARIABLE} must be one of {', '.join(available())} here, not {asked}."
            )
        return asked, f"set by {VARIABLE}"
    try:
        _library(best := _supported()[0])
    except _UnusableError as error:
        return available()[0], f"the fastest kernels {error}"
    return best, ""


@functools.cache
def _announced() -> str:
    name, reason = _default()
    if reason and not os.environ.get(VARIABLE) and jax.default_backend() == "cpu":
        logging.getLogger("bvwc_jax").warning("Using %s", describe())
    return name


@functools.cache
def announce_edit(kernel: str, digest: str) -> None:
    """Warns, once for each edit, that the JAX definition replaces its kernel."""
    logging.getLogger("bvwc_jax").warning(
        "The JAX definition of %s has been changed, so it runs in place of the kernel.",
        kernel,
    )


def path() -> str:
    """Returns what runs on a CPU: the name of an instruction set, or `JAX`."""
    with _loading:
        return _chosen.value or _announced()


def describe() -> str:
    """Says for users which path is in use, and why if it is not the fastest."""
    name, reason = _default()
    words = "pure JAX" if name == JAX else f"native kernels for {name}"
    return f"{words}: {reason}" if reason else words


@contextlib.contextmanager
def using(name: str) -> Iterator[None]:
    """Makes every thread take one of the `available` paths."""
    available()
    before = _chosen.value
    _chosen.set_global(name)
    try:
        yield
    finally:
        _chosen.set_global(before)
