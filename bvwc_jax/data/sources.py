"""Picks the reader for whatever `--data` names."""

from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.folders import read_folders
from bvwc_jax.data.manifest import read_manifest
from bvwc_jax.data.voc import find_voc, read_voc
from bvwc_jax.errors import InputError
from bvwc_jax.files import PathLike, as_path


def read_dataset(path: PathLike, split: str = "train") -> Dataset:
    """Returns the `Dataset` of class folders, a CSV manifest or a PASCAL VOC tree.

    Args:
      path: The folder or the manifest.
      split: "train", "val" or "test": which part to read, if the data is divided.
    """
    path = as_path(path)
    if split not in ("train", "val", "test"):
        raise InputError(f"The split must be train, val or test, not {split}.")
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir():
        return read_manifest(path, split)
    if find_voc(path):
        return read_voc(path, "trainval" if split == "train" else split)
    return read_folders(path, split)
