"""Writes files so that a failure loses nothing and leaves no partial file."""

import contextlib
import io
import json
import os
import shutil
import time
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from bvwc_jax.core.errors import InputError, require

PathLike = str | os.PathLike[str]

_LONGEST_NAME = 255
_ABANDONED_SECONDS = 24 * 3600


def as_path(path: PathLike) -> Path:
    """Expands `~`, which a shell leaves alone after `--flag=`."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A path must be text or a Path, not {type(path).__name__}.")
    require(os.fspath(path), "A path is empty. The current folder is called '.'.")
    return Path(os.path.expanduser(path))


def real_path(path: PathLike) -> Path:
    """The absolute path that any links lead to."""
    return Path(os.path.realpath(as_path(path)))


def cache_folder() -> Path:
    """This package's part of the user's cache."""
    return as_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "bvwc_jax"


def _existing_parent(path: Path) -> Path:
    return next(parent for parent in path.parents if os.path.lexists(parent))


def check_writable(path: PathLike) -> None:
    """Raises `InputError` now if a file could not be written later.

    Args:
      path: The file. Its folders need not exist yet.

    Examples:
      >>> bv.mains.check_writable("results/table.csv")
    """
    real = real_path(path)
    if any(len(os.fsencode(part)) > _LONGEST_NAME for part in real.parts):
        raise InputError(f"Cannot write {path}: a name is too long.")
    if real.is_dir() or os.fspath(path).endswith(os.sep):
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if os.path.lexists(real) and not real.is_file():
        raise InputError(f"Cannot write {path}: it is not a plain file.")
    if not (folder := _existing_parent(real)).is_dir():
        raise InputError(f"Cannot write {path}: {folder} is not a folder.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {path}: no permission for {folder}.")


def check_room(path: PathLike, size: float, advice: str) -> None:
    """Raises `InputError` unless the disk of `path` has `size` bytes free."""
    folder = _existing_parent(real_path(path))
    if (free := shutil.disk_usage(folder).free) < size:
        raise InputError(
            f"{folder} has {free / 1e9:.3g} GB free, and {size / 1e9:.3g} GB are "
            f"needed. {advice}"
        )


@contextlib.contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Adds the path to an error that names no file, such as a full disk's."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """Gives a file, which becomes `path` only if the block succeeds.

    A link at `path` stays a link. If a file was there, its mode and owner are kept.
    """
    check_writable(path)
    real = real_path(path)
    real.parent.mkdir(parents=True, exist_ok=True)
    partial = real.with_name(f".partial-{uuid.uuid4().hex[:12]}")
    try:
        with naming(path), _whole(partial) as file:
            yield file
        if real.exists():
            with contextlib.suppress(OSError, AttributeError):  # Where it is allowed.
                os.chown(partial, real.stat().st_uid, real.stat().st_gid)
            with contextlib.suppress(PermissionError):  # A disk without modes.
                shutil.copymode(real, partial)
        partial.replace(real)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def _whole(path: Path) -> Iterator[IO[bytes]]:
    """Opens a new file. On Linux it gets its name only once it is fully written."""
    try:
        number = os.open(path.parent, os.O_TMPFILE | os.O_RDWR, 0o666)
    except (OSError, AttributeError):
        number = None
        _remove_abandoned(path.parent)
    with open(path if number is None else number, "w+b") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
        if number is not None:
            # Only with a `dir_fd`, which an absolute path ignores, is a link followed.
            os.link(f"/proc/self/fd/{number}", path, src_dir_fd=number)


def _remove_abandoned(folder: Path) -> None:
    for path in folder.glob(".partial-" + "[0-9a-f]" * 12 + "*"):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()


def write_text(path: PathLike, text: str, errors: str = "backslashreplace") -> None:
    """Writes a text as UTF-8, whole or not at all.

    Args:
      path: The file. Its folders are made if they are missing.
      text: Its content.
      errors: How to encode file names in it that are not UTF-8, as in `str.encode`.

    Examples:
      >>> bv.mains.write_text("results/note.txt", "Done.")
    """
    with replacing(path) as file:
        file.write(text.encode("utf-8", errors))


def write_json(path: PathLike, value: Any) -> None:
    """Writes indented JSON, whole or not at all.

    Args:
      path: The file. Its folders are made if they are missing.
      value: Anything that `json.dumps` takes.

    Examples:
      >>> bv.mains.write_json("results/score.json", {"accuracy": 0.9})
    """
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def npz_bytes(arrays: dict[str, Any]) -> bytes:
    """The content of an .npz file."""
    np.savez_compressed(buffer := io.BytesIO(), allow_pickle=False, **arrays)
    return buffer.getvalue()


def read_arrays(file: IO[bytes]) -> dict[str, Any]:
    """Reads an .npz file. Unlike `np.load`, it verifies every array's checksum."""
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member)
                if member.read(1):
                    raise ValueError(f"{name} is longer than its header says")
    return arrays
