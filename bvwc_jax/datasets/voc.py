"""Reads the classification task of PASCAL VOC 2007."""

from pathlib import Path

import numpy as np

from bvwc_jax.core.errors import InputError
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.host.files import PathLike, as_path
from bvwc_jax.host.progress import log

_LISTS = Path("ImageSets", "Main")


def find_voc(root: Path) -> Path | None:
    """The folder with ImageSets and JPEGImages, where the archives unpack it."""
    places = (root, root / "VOC2007", root / "VOCdevkit" / "VOC2007")
    return next((place for place in places if (place / _LISTS).is_dir()), None)


def read_voc(root: PathLike, split: str) -> Dataset:
    """Reads "trainval", "train", "val" or "test". A difficult object's target is 0."""
    base = find_voc(as_path(root))
    lists = sorted((base / _LISTS).glob(f"*_{split}.txt")) if base else []
    if base is None or not lists:
        raise InputError(f"{root} has no VOC lists {_LISTS}/*_{split}.txt.")
    log.info("The data is a PASCAL VOC tree: reading only its %s lists", split)
    columns = [_read_list(path) for path in lists]
    names = list(columns[0])
    for path, column in zip(lists, columns, strict=True):
        if column.keys() != columns[0].keys():
            raise InputError(f"{path} and {lists[0].name} list different images.")
    classes = tuple(path.name.removesuffix(f"_{split}.txt") for path in lists)
    targets = np.array(
        [[column[name] for column in columns] for name in names], np.int8
    )
    return Dataset(
        [base / "JPEGImages" / f"{name}.jpg" for name in names], classes, targets
    )


def _read_list(path: Path) -> dict[str, int]:
    rows = [line.split() for line in path.read_text().splitlines() if line.strip()]
    if not rows or any(row[1:] not in (["1"], ["0"], ["-1"]) for row in rows):
        raise InputError(f"{path}: each line must be an image and 1, 0 or -1.")
    return {name: int(target) for name, target in rows}
