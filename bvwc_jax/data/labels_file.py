"""Finds the table that holds a folder's labels, as other tools export them."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from bvwc_jax.core.errors import InputError, require, some
from bvwc_jax.data import table, walk
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.host.progress import quietly

_USUAL = re.compile(
    r"_?(metadata|classes|labels?|annotations?|manifest)", re.IGNORECASE
)
_PREDICTIONS = b"path,label,score"


def labels_file(folder: Path, read: Callable[[Path], Dataset]) -> Path | None:
    """The manifest to read in place of the folders' names, if there is one.

    Beside subfolders it must have a usual name, and say what their names do not.
    """
    try:
        entries = walk.entries(folder)
    except OSError:
        return None
    tables = [x for x in entries if x.suffix.lower() in table.SUFFIXES and _is_users(x)]
    flat = not any(map(os.path.isdir, entries))
    usual = [each for each in tables if _USUAL.fullmatch(each.stem)]
    found, faults = {}, []
    for each in usual or (tables if flat else ()):
        try:
            with quietly():
                dataset = read(each)
        except InputError as error:
            # One that names files and labels is meant, so its fault must not pass.
            faults += [error] if ", line " in str(error) or (flat and usual) else []
            continue
        if any(map(os.path.isfile, dataset.images)):  # type: ignore[arg-type]
            found[each] = dataset
    if faults and not found:
        raise faults[0]
    telling = [x for x, dataset in found.items() if not _as_folders(dataset, folder)]
    require(
        len(telling) < 2,
        f"{folder} has several tables of labels: {some(x.name for x in telling)}. Give "
        "the one to read as the data.",
    )
    return telling[0] if telling else None


def _is_users(path: Path) -> bool:
    """A model's own answers are no labels."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return not file.readline(100).startswith(_PREDICTIONS)
    return False


def _as_folders(dataset: Dataset, folder: Path) -> bool:
    """Whether each class is one subfolder, and each subfolder one class."""
    places = [Path(os.path.relpath(str(x), folder)).parts for x in dataset.images]
    if dataset.multilabel or min(map(len, places)) < 2:
        return False
    pairs = set(zip((x[0] for x in places), dataset.labels, strict=True))
    return len(pairs) == len({name for name, _ in pairs}) == len(dataset.classes)
