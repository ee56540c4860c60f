"""Picks the reader for whatever `--data` names."""

from collections.abc import Collection, Mapping
from typing import Any

from bvwc_jax.core.errors import require
from bvwc_jax.data.dataset import Dataset, warn_of_lookalikes
from bvwc_jax.data.folders import read_folders
from bvwc_jax.data.manifest import read_manifest
from bvwc_jax.data.voc import find_voc, read_voc
from bvwc_jax.data.walk import Globs, check_not_archive
from bvwc_jax.host.files import PathLike, as_path


def read_dataset(
    path: PathLike,
    split: str = "train",
    *,
    exclude: Globs = (),
    pattern: str | None = None,
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    separator: str | None = None,
    classes: Collection[Any] = (),
) -> Dataset:
    r"""Returns the `Dataset` of class folders, a CSV manifest or a PASCAL VOC tree.

    Args:
      path: The folder or the manifest.
      split: "train", "val" or "test": which part to read, if the data is divided.
      exclude: Globs such as "*_mask.png" or "drafts", for files and folders.
      pattern: For a folder: a regular expression that finds the `label`, the `group`
        or both in a file's name, as `(?P<label>.+)_\d+` does. If it has a slash, it
        is searched in the path below the folder.
      columns: For a manifest: its names for "path", "label", "group" and "split".
      root: For a manifest: the folder of its files, if that is not its own.
      separator: For a manifest: what parts several labels in one cell.
      classes: Known classes. A lone folder of such a name is not taken for a wrapper.
    """
    path = as_path(path)
    known = split in ("train", "val", "test")
    require(known, f"The split must be train, val or test, not {split}.")
    require(path.exists(), f"{path} does not exist.")
    if not path.is_dir():
        check_not_archive(path)
        require(not pattern, "A pattern is for a folder. A manifest has columns.")
        folder = None if root is None else as_path(root)
        dataset = read_manifest(path, split, exclude, columns or {}, folder, separator)
    else:
        require(
            not (columns or root or separator),
            f"Columns, a root and a separator are for a manifest, but {path} is a "
            "folder.",
        )
        if find_voc(path):
            require(not (exclude or pattern), "A VOC tree is read whole, by its lists.")
            return read_voc(path, "trainval" if split == "train" else split)
        dataset = read_folders(path, split, exclude, pattern, set(map(str, classes)))
    warn_of_lookalikes(dataset)
    return dataset
