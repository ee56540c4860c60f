"""Writing files so that a failure loses nothing."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bvwc_jax.errors import InputError

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """Expands `~`, which a shell leaves alone after `--flag=`."""
    return Path(os.path.expanduser(path))


def check_writable(path: PathLike) -> None:
    """Fails now if `replacing` would fail later."""
    path = as_path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir():
        raise InputError(f"Cannot write {path}: {folder} is not a folder.")
    if not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: no permission for {folder}.")


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Gives a temporary name, which becomes `path` only if the block succeeds."""
    check_writable(path)
    path = as_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: PathLike, text: str, encoding: str = "utf-8") -> None:
    """Writes whole or not at all. Undecodable file names come out as escapes."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding, "backslashreplace", newline="")


def write_json(path: PathLike, value: Any) -> None:
    """Writes readable JSON, whole or not at all."""
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")
