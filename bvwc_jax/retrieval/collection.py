"""Gives each file or array of an index a key, and finds the image of a key again.

A file's key is its path relative to the index's folder, so the two can move together.
An array's key is a NUL, which no path contains, and then its name or number as JSON.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from bvwc_jax.core.errors import require
from bvwc_jax.datasets import listing
from bvwc_jax.datasets.listing import Globs, Images
from bvwc_jax.host.files import as_path
from bvwc_jax.images.loading import ImageSource

Collection: TypeAlias = Images | Mapping[str, ImageSource]
Name = Path | str | int

IN_MEMORY_PREFIX = b"\0"


class IndexInput(NamedTuple):
    """The images that the user gave, and how to list them.

    Attributes:
      paths: Files and folders.
      held: The images that are in memory, by key.
      include_masks: Whether other images' masks count.
      opaque: The suffixes of files that are listed, but never decoded.
    """

    paths: list[Path]
    held: dict[bytes, Any]
    include_masks: bool = False
    opaque: frozenset[str] = frozenset()

    @classmethod
    def of(cls, images: Collection) -> "IndexInput":
        """Sorts the images into paths and arrays, without listing any folder."""
        if isinstance(images, Mapping):
            return cls(
                [], {_held_key(str(name)): image for name, image in images.items()}
            )
        if isinstance(images, str | os.PathLike):
            images = [images]
        listed = (
            images if isinstance(images, list | tuple) else listing.list_images(images)
        )
        paths, held = [], {}
        for number, image in enumerate(listed):
            if isinstance(image, str | os.PathLike):
                require((path := as_path(image)).exists(), f"{image} does not exist.")
                listing.check_not_archive(path)
                paths.append(path)
            else:
                held[_held_key(number)] = image
        return cls(paths, held)


def _held_key(name: str | int) -> bytes:
    return IN_MEMORY_PREFIX + json.dumps(name).encode()


def key_of(path: Path, base: Path) -> bytes:
    """The key of a file or folder. Links on the way to it are followed."""
    real = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    return relative_key(real, base)


def relative_key(path: Path, base: Path) -> bytes:
    """The key of an absolute path, as it is written."""
    with contextlib.suppress(ValueError):  # Another drive of Windows.
        path = Path(os.path.relpath(path, base))
    return os.fsencode(path.as_posix())


def path_of(key: bytes | str, base: Path) -> Path:
    """The absolute path of a file's or a folder's key."""
    return Path(os.path.normpath(base / os.fsdecode(key)))


def name_of_key(key: bytes, base: Path) -> Name:
    """An array's name or number, or a file's path: from here, if it lies below."""
    if key.startswith(IN_MEMORY_PREFIX):
        return json.loads(key[1:])
    path, here = path_of(key, base), Path.cwd()
    return path.relative_to(here) if path.is_relative_to(here) else path


def source_of(key: bytes, base: Path, held: Mapping[bytes, Any]) -> Any:
    """Returns a key's file or array, or None for an array that was not given."""
    return held.get(key) if key.startswith(IN_MEMORY_PREFIX) else name_of_key(key, base)


def files_under(
    root: bytes, base: Path, exclude: Globs, given: IndexInput
) -> Iterator[tuple[bytes, str]]:
    """Yields the key of each image under a root, and a stamp of its file's state."""
    top = path_of(root, base)
    if top.is_dir():
        for file in listing.find_images(
            top, exclude, None, given.include_masks, given.opaque
        ):
            yield relative_key(file, base), _stamp(file)
    elif top.exists() and not listing.is_excluded(Path(top.name), exclude):
        yield root, _stamp(top)


def _stamp(file: Path) -> str:
    try:
        stat = file.stat()
    except OSError:  # A broken link, which reading will name.
        return ""
    # Two files can share a size and a date, and swap their names.
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"


def content_hash(source: ImageSource) -> bytes:
    """Returns the SHA-256 of a file or an array, or b"" if it cannot be read."""
    try:
        if isinstance(source, os.PathLike | str):
            with as_path(source).open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        if isinstance(source, Image.Image) and source.mode == "P":
            source = source.convert("RGBA")
        parts = vars(source).values() if hasattr(source, "descriptors") else [source]
        arrays = [np.ascontiguousarray(part) for part in parts if part is not None]
    except (OSError, ValueError):
        return b""
    digest = hashlib.sha256(
        str([(array.shape, array.dtype) for array in arrays]).encode()
    )
    for array in arrays:
        digest.update(array.tobytes())
    return digest.digest()
