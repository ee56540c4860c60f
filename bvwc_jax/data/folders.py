"""Finds images in folders, and classes in their names."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.images import ImageSource
from bvwc_jax.data.pixels import Picture
from bvwc_jax.descriptors.precomputed import LocalFeatures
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
    """Returns the single images of `images`, in the order of every result."""
    if isinstance(images, str | os.PathLike | Image.Image | Picture | LocalFeatures):
        images = [images]
    elif hasattr(images, "shape"):
        array = np.asarray(images)
        if array.shape[1:] == (1,) and array.dtype.kind in "OU":
            array = array[:, 0]  # A table with one column of paths.
        single = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)
        images = [array] if single and array.dtype.kind in "biuf" else array
    listed: list[Any] = []
    for image in images:
        if isinstance(image, str | os.PathLike) and as_path(image).is_dir():
            inside = find_images(as_path(image))
            if not inside:
                raise InputError(f"There are no images in {image}.")
            listed += inside
        else:
            listed.append(image)
    return listed


def split_named(name: str) -> str | None:
    """Which of train, val and test a word means, if any."""
    return next((s for s, words in _SPLITS.items() if name.lower() in words), None)


def split_folders(root: Path) -> dict[str, Path]:
    """The root's train, val and test folders, if it is divided in that way."""
    folders = [entry for entry in entries(root) if entry.is_dir()]
    by_split = {split: f for f in folders if (split := split_named(f.name))}
    # Beside "bus" and "car", a lone "train" is a class.
    if len(by_split) >= min(2, len(folders)):
        return by_split
    # Names such as seg_train and test_set count if the first holds class folders.
    by_split = {
        split: folder
        for folder in folders
        for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", folder.name)
        if (split := split_named(word))
    }
    if len(set(by_split.values())) < 2 or "train" not in by_split:
        return {}
    return (
        by_split
        if sum(entry.is_dir() for entry in entries(by_split["train"])) > 1
        else {}
    )


def _of_inner_split(images: list[Path], root: Path, split: str) -> list[Path]:
    """Where each class folder is divided, as in oak/train, only that split's images."""
    splits = [split_named(image.relative_to(root).parts[1]) for image in images]
    if None in splits or len(set(splits)) < 2:
        return images
    if split not in splits:
        raise InputError(f"The classes of {root} have no {split} folders.")
    log.info("The classes are divided into splits: reading only their %s", split)
    return [image for image, own in zip(images, splits, strict=True) if own == split]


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
    images = _of_inner_split(images, root, split)
    parts = [image.relative_to(root).parts for image in images]
    labels = [path[0] for path in parts]
    if nested := sorted({path[0] for path in parts if len(path) > 2}):
        log.info("Subfolders count towards their top folder's class: %s", some(nested))
    if empty := {entry.name for entry in entries(root) if entry.is_dir()} - {*labels}:
        log.warning("These folders hold no images: %s", some(sorted(empty)))
    return Dataset.from_labels(images, labels)
