"""Finds images in folders, and classes in their names."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.images import ImageSource, Picture
from bvwc_jax.errors import InputError
from bvwc_jax.files import PathLike, as_path
from bvwc_jax.progress import log, plural, some

# HEIC cannot be read, but a photo should be named as unreadable, not passed over.
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif"}
    | {".pgm", ".ppm", ".pbm", ".pnm", ".jp2", ".avif", ".heic", ".heif"}
)
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini"}
_SPLITS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}

Images = ImageSource | Iterable[ImageSource]


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in order, without hidden and system files."""
    return sorted(
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and entry.name.lower() not in _CLUTTER
    )


def _walk(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:  # A link that leads back up.
        return
    for entry in entries(folder):
        yield from _walk(entry, ancestors | {real}) if entry.is_dir() else [entry]


def find_images(folder: Path) -> list[Path]:
    """Every image under a folder. Other files are counted in one line."""
    files = list(_walk(folder))
    others = [file for file in files if file.suffix.lower() not in SUFFIXES]
    if others:
        log.warning(
            "Ignored %s: %s", plural(len(others), "non-image file"), some(others)
        )
    return [file for file in files if file.suffix.lower() in SUFFIXES]


def list_images(images: Images) -> list[Any]:
    """Turns one image, a stack, a folder or a list of any of these into a list."""
    if isinstance(images, str | os.PathLike | Image.Image | Picture):
        images = [images]
    elif hasattr(images, "shape"):
        array = np.asarray(images)
        single = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)
        images = [array] if single and array.dtype.kind in "biuf" else array
    found: list[Any] = []
    for image in images:
        if isinstance(image, str | os.PathLike) and as_path(image).is_dir():
            inside = find_images(as_path(image))
            if not inside:
                raise InputError(f"There are no images in {image}.")
            found += inside
        else:
            found.append(image)
    return found


def split_folders(root: Path) -> dict[str, Path]:
    """The root's train, val and test folders, if it is divided in that way."""
    folders = [entry for entry in entries(root) if entry.is_dir()]
    found = {
        split: folder
        for folder in folders
        for split, names in _SPLITS.items()
        if folder.name.lower() in names
    }
    # Beside "bus" and "car", a lone "train" is a class.
    return found if len(found) >= min(2, len(folders)) else {}


def read_folders(root: PathLike, split: str = "train") -> Dataset:
    """Reads one folder per class. Of a root with split folders, only that split."""
    root = as_path(root)
    if splits := split_folders(root):
        if split not in splits:
            held = " and ".join(folder.name for folder in splits.values())
            raise InputError(
                f"{root} holds the split folders {held}, but no {split} folder. To "
                "use one of them, give its own path."
            )
        root = splits[split]
        log.info("The data is divided into splits: reading only %s", root)

    images = find_images(root)
    if not images:
        raise InputError(f"There are no images in {root}.")
    if loose := [image for image in images if image.parent == root]:
        if len(loose) == len(images):
            raise InputError(
                f"{root} has images but no class folders. Put each class in a folder "
                "of its own, or give a CSV manifest."
            )
        log.warning(
            "Ignored %s outside the class folders: %s",
            plural(len(loose), "image"),
            some(loose),
        )
    images = [image for image in images if image.parent != root]
    parts = [image.relative_to(root).parts for image in images]
    labels = [path[0] for path in parts]
    if nested := sorted({path[0] for path in parts if len(path) > 2}):
        log.info("Subfolders count towards their top folder's class: %s", some(nested))
    if empty := {entry.name for entry in entries(root) if entry.is_dir()} - {*labels}:
        log.warning("These folders hold no images: %s", some(sorted(empty)))
    return Dataset.from_labels(images, labels)
