"""Reads a data set from class folders, a manifest or a PASCAL VOC tree."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from bvwc_jax.core.errors import plural, require, some
from bvwc_jax.datasets.dataset import Dataset, Label, warn_of_lookalikes
from bvwc_jax.datasets.folders import read_folders, split_folder
from bvwc_jax.datasets.labels_file import labels_file
from bvwc_jax.datasets.listing import Globs, check_not_archive, find_images
from bvwc_jax.datasets.manifest import read_manifest
from bvwc_jax.datasets.voc import find_voc, read_voc
from bvwc_jax.host.files import PathLike, as_path
from bvwc_jax.host.progress import log, quietly


def read_dataset(
    path: PathLike,
    split: str = "train",
    *,
    exclude: Globs = (),
    pattern: str | None = None,
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    separator: str | None = None,
    classes: Collection[Label] = (),
    include_masks: bool = False,
) -> Dataset:
    r"""Reads the paths and labels of class folders, a manifest or a PASCAL VOC tree.

    Args:
      path: The folder, or the manifest: CSV or JSON Lines. A folder may hold its own.
      split: "train", "val" or "test": which part to read, if the data is divided.
      exclude: Globs such as "*_mask.png" or "drafts", for files and folders.
      pattern: For a folder: a regular expression that finds the `label`, the `group`
        or both in a file's name, as `(?P<label>.+)_\d+` does. If it has a slash, it
        is searched in the path below the folder.
      columns: For a manifest: its names for "path", "label", "group" and "split".
      root: For a manifest: the folder of its files, if that is not its own.
      separator: For a manifest: the separator between several labels in one cell.
      classes: Known classes. A single folder with such a name is read as that class,
        and not as a wrapper folder.
      include_masks: Keep the files of a folder that are masks of its other images.

    Returns:
      The `Dataset`. No image has been decoded yet.

    Examples:
      >>> bv.read_dataset("photos").classes
      ('checks', 'dots', 'rings', 'stripes')
    """
    path = as_path(path)
    known = split in ("train", "val", "test")
    require(known, f"The split must be train, val or test, not {split}.")
    require(path.exists(), f"{path} does not exist.")

    def read(manifest: Path) -> Dataset:
        folder = None if root is None else as_path(root)
        return read_manifest(manifest, split, exclude, columns or {}, folder, separator)

    if not path.is_dir():
        check_not_archive(path)
        require(not pattern, "A pattern is for a folder. A manifest has columns.")
        dataset = read(path)
    elif find_voc(path):
        plain = not (exclude or pattern or columns or root or separator)
        require(plain, "A VOC tree is read whole, by its lists.")
        return read_voc(path, "trainval" if split == "train" else split)
    else:
        folder = split_folder(path, split, set(map(str, classes)), exclude)
        outer = folder.parents[: len(folder.relative_to(path).parts)]

        def read_within(manifest: Path) -> Dataset:
            """A table outside a split's folder may list the other splits too."""
            whole, top = read(manifest), os.path.abspath(folder)
            if manifest.parent == folder or root:
                return whole
            inside = [
                Path(os.path.abspath(str(image))).is_relative_to(top)
                for image in whole.images
            ]
            return whole.select(np.flatnonzero(inside))

        places = () if pattern else (folder, *outer)
        tables = (
            labels_file(place, folder, read_within, columns or {}, exclude)
            for place in places
        )
        if manifest := next(filter(None, tables), None):
            log.info("Taking the labels from %s", manifest)
            dataset = read_within(manifest)
            _warn_of_unlisted(dataset, folder, exclude)
        else:
            require(
                not (columns or root or separator),
                f"Columns, a root and a separator are for a manifest, but {path} is a "
                "folder that has none.",
            )
            dataset = read_folders(path, folder, split, exclude, pattern, include_masks)
    warn_of_lookalikes(dataset)
    return dataset


def _warn_of_unlisted(dataset: Dataset, folder: Path, exclude: Globs) -> None:
    with quietly():
        there = {os.path.normpath(x) for x in find_images(folder, exclude)}
    if unlisted := sorted(there - set(map(str, dataset.images))):
        count = plural(len(unlisted), "image")
        log.warning(
            "Left out %s that the table does not label: %s", count, some(unlisted)
        )
