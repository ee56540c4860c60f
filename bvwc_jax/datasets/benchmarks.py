"""Downloads and reads the papers' data sets: Caltech-101, Caltech-256, 15-Scenes."""

import shutil
import tempfile
from pathlib import Path

from bvwc_jax.core.errors import InputError, one_of, require, suggestion
from bvwc_jax.datasets import folders
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.datasets.listing import find_images
from bvwc_jax.host.files import PathLike, as_path

_CALTECH = "https://data.caltech.edu/records"
_VOC = "https://thor.robots.ox.ac.uk/pascal/VOC/voc2007"

# Each archive's SHA-256, by its address. 15-Scenes has no dependable official one.
ARCHIVES = {
    "caltech101": {
        f"{_CALTECH}/mzrjq-6wc02/files/caltech-101.zip": (
            "331234750fc7f77520e50d9565e8b6907b03565e30320da1401130db08c61f91"
        )
    },
    "caltech256": {
        f"{_CALTECH}/nyy15-4j048/files/256_ObjectCategories.tar": (
            "08ff01b03c65566014ae88eb0490dbe4419fc7ac4de726ee1163e39fd809543e"
        )
    },
    "voc2007": {
        f"{_VOC}/VOCtrainval_06-Nov-2007.tar": (
            "7d8cd951101b0957ddfd7a530bdc8a94f06121cfc1e511bb5937e973020c7508"
        ),
        f"{_VOC}/VOCtest_06-Nov-2007.tar": (
            "6836888e2e01dca84577a849d339fa4f73e1e4f135d312430c4856b5609b4892"
        ),
    },
}

TOP_FOLDERS = {
    "caltech101": "101_ObjectCategories",
    "caltech256": "256_ObjectCategories",
    "scenes15": "scene_categories",
    "voc2007": "VOCdevkit",
}


def read_benchmark(name: str, root: PathLike, *, clutter: bool = False) -> Dataset:
    """Reads all of "caltech101", "caltech256" or "scenes15", to be split at random.

    Args:
      name: The data set.
      root: The folder of classes, or the one that holds it. Train and test
        folders, which copies of 15-Scenes have, are pooled.
      clutter: Keep Caltech-256's 257th class.

    Returns:
      The `Dataset`.

    Examples:
      >>> dataset = bv.read_benchmark("caltech101", "downloads")
      >>> train, test = bv.per_class_split(dataset, [5], max_test=50, seed=0)[5]
    """
    one_of(name, TOP_FOLDERS, "data set")
    require((root := as_path(root)).is_dir(), f"There is no folder {root}.")
    if (root / TOP_FOLDERS[name]).is_dir():
        root /= TOP_FOLDERS[name]
    images = [
        image
        for part in folders.split_folders(root).values() or [root]
        for image in find_images(part, include_masks=True)
        if image.parent.parent == part  # Caltech-256 has a stray 056.dog/greg/.
        and (clutter or image.parent.name != "257.clutter")
    ]
    require(images, f"{root} has no class folders of {name}.")
    images.sort(key=lambda image: (image.parent.name, image.name, image))
    return Dataset.from_labels(images, [image.parent.name for image in images])


def download_benchmark(name: str, root: PathLike) -> Path:
    """Downloads one of the papers' data sets, checks its hash, and unpacks it.

    A data set that is already there is not downloaded again.

    Args:
      name: "caltech101", "caltech256" or "voc2007".
      root: The folder to keep it in.

    Returns:
      The data set's folder under `root`.

    Examples:
      >>> bv.download_benchmark("caltech101", "downloads").name
      '101_ObjectCategories'
    """
    import pooch  # Slow to import, and seldom needed.

    if name not in ARCHIVES:
        raise InputError(f"{name} cannot be downloaded. {suggestion(name, ARCHIVES)}")
    root = as_path(root)
    target = root / TOP_FOLDERS[name]
    if target.is_dir():
        return target
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=root) as staging:
        for url, sha256 in ARCHIVES[name].items():
            try:
                archive = pooch.retrieve(
                    url, sha256, url.rpartition("/")[2], root, progressbar=True
                )
            except (OSError, ValueError) as error:
                raise InputError(f"Could not download {url}: {error}") from error
            shutil.unpack_archive(archive, staging)  # Its checksum vouches for it.
        # Caltech-101's zip holds the real archive.
        for inner in Path(staging).glob(f"*/{target.name}.tar.gz"):
            shutil.unpack_archive(inner, staging)
        Path(staging, target.name).rename(target)
    return target
