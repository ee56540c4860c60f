"""Finds a table of labels inside an image folder, such as metadata.csv."""

import contextlib
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from bvwc_jax.core.errors import InputError, require, some
from bvwc_jax.datasets import listing, table
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.datasets.manifest import label_column, roles_in
from bvwc_jax.host.progress import log, quietly

_USUAL = re.compile(
    r"_?(metadata|classes|labels?|annotations?|manifest)", re.IGNORECASE
)
_LABELS = re.compile(r"labels?|class(es|[ _-]?name)?", re.IGNORECASE)
_PREDICTIONS = b"path,label,score"


def labels_file(
    place: Path,
    folder: Path,
    read: Callable[[Path], Dataset],
    named: Mapping[str, str],
    exclude: listing.Globs = (),
) -> Path | None:
    """The manifest in `place` to read instead of the names within `folder`, if any.

    If `place` has subfolders, the table must have a usual name, such as labels.csv, and
    must hold more than the subfolders' names already say.
    """
    try:
        entries = listing.entries(place)
    except OSError:
        return None
    tables = [
        entry
        for entry in entries
        if entry.suffix.lower() in table.SUFFIXES and _is_users(entry)
    ]
    tables = [x for x in tables if not listing.is_excluded(Path(x.name), exclude)]
    flat = not any(map(os.path.isdir, entries))
    usual = [candidate for candidate in tables if _USUAL.fullmatch(candidate.stem)]
    informative, faults = [], []
    for candidate in usual or (tables if flat else ()):
        try:
            roles = roles_in(candidate, named)
            if not (flat or "label" in roles) and candidate.stem.lower() == "metadata":
                continue  # Its yes/no columns may be camera data, not classes.
            with quietly():
                dataset = read(candidate)
        except InputError as error:
            # A table with paths and labels is clearly meant, so report its error.
            faults += [error] if ", line " in str(error) or (flat and usual) else []
            continue
        if not any(os.path.isfile(str(image)) for image in dataset.images):
            log.warning(
                "%s is not used: none of the files that it lists is there.", candidate
            )
        elif not _as_folders(dataset, folder):
            _check_not_notes(candidate, dataset, folder, named)
            informative.append(candidate)
        elif roles & {"group", "split"}:
            informative.append(candidate)
    if faults and not informative:
        raise faults[0]
    require(
        len(informative) < 2,
        f"{place} has several tables of labels: {some(x.name for x in informative)}. "
        "Give the one to read as the data.",
    )
    return informative[0] if informative else None


def _check_not_notes(
    manifest: Path, dataset: Dataset, folder: Path, named: Mapping[str, str]
) -> None:
    """Fails if it is unclear whether the table or the subfolders give the classes."""
    with quietly():
        there = listing.find_images(folder, ())
    places = (image.relative_to(folder).parts for image in there)
    subfolders = sorted({parts[0] for parts in places if len(parts) > 1})
    if len(subfolders) < 2 or "label" in named:
        return
    column = label_column(manifest, named) or ""
    require(
        _LABELS.fullmatch(column) and 2 * len(dataset) > len(there),
        f"The classes of {folder} could be its folders ({some(subfolders)}), or those "
        f"of the table {manifest.name} ({some(dataset.classes)}). For the folders, "
        f"add --exclude={manifest.name}. For the table, give {manifest} as the data.",
    )


def _is_users(path: Path) -> bool:
    """Whether a table is the user's own, and not the output of `bvwc predict`."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return not file.readline(100).startswith(_PREDICTIONS)
    return False


def _as_folders(dataset: Dataset, folder: Path) -> bool:
    """Whether each class is one subfolder, and each subfolder one class."""
    places = [
        Path(os.path.relpath(str(image), folder)).parts for image in dataset.images
    ]
    if dataset.multilabel or min(map(len, places)) < 2:
        return False
    pairs = set(zip((place[0] for place in places), dataset.labels, strict=True))
    return len(pairs) == len({name for name, _ in pairs}) == len(dataset.classes)
