"""Reads a CSV manifest with the columns path, label and, optionally group, split."""

import collections
import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.folders import split_named
from bvwc_jax.errors import InputError
from bvwc_jax.files import PathLike, as_path
from bvwc_jax.progress import log, some

_COLUMNS = ("path", "label", "group", "split")

Row = tuple[int, list[str]]


def read_manifest(path: PathLike, split: str = "train") -> Dataset:
    """Paths are relative to the manifest. An image has one row for each label."""
    path = as_path(path)
    header, rows = _read_table(path)
    width = max(number for number, column in enumerate(header, 1) if column)
    labels: dict[Path, set[str]] = {}
    groups: dict[Path, str] = {}
    for line, cells in rows:
        where = f"{path}, line {line}"
        if [cell.lower() for cell in cells] == header:
            continue  # The header again, where files were joined.
        if any(cells[width:]):
            raise InputError(
                f"{where}: more cells than the header has. Put quotes round a name "
                "that holds the separator."
            )
        row = dict(zip(header, cells, strict=False))
        for column in _COLUMNS:
            if column in header and not row.get(column):
                raise InputError(f"{where}: the {column} is empty.")
        own = split_named(row.get("split", split))
        if own is None:
            raise InputError(f"{where}: the split must be train, val or test.")
        if own != split:
            continue
        image = path.parent / as_path(row["path"].replace("\\", "/"))
        image = Path(os.path.normpath(image))
        labels.setdefault(image, set()).add(row["label"])
        if "group" in row and groups.setdefault(image, row["group"]) != row["group"]:
            raise InputError(
                f"{where}: {row['path']} is in two groups, {groups[image]} and "
                f"{row['group']}."
            )
    if not labels:
        which = f"{split} " if "split" in header else ""
        raise InputError(f"{path} has a header but lists no {which}images.")
    if "split" in header:
        log.info("The data is divided into splits: reading only its %s rows", split)

    images = sorted(labels)
    dataset = Dataset.from_labels(
        images,
        [labels[image] for image in images],
        [groups[image] for image in images] if groups else None,
    )
    _warn_of_lookalikes("labels", map(str, dataset.classes))
    _warn_of_lookalikes("groups", groups.values())
    return dataset


def _warn_of_lookalikes(what: str, names: Iterable[str]) -> None:
    spellings = collections.defaultdict(list)
    for name in sorted(set(names)):
        plain = unicodedata.normalize("NFKC", name).casefold()
        spellings[re.sub(r"[\s._\0]", "", plain)].append(repr(name))
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        log.warning("These %s look alike, but are kept apart: %s", what, some(alike))


def _read_table(path: Path) -> tuple[list[str], list[Row]]:
    """The header in lower case, and the rows below it that are not empty."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(
            f'{path} is not UTF-8 text. Save it as "CSV UTF-8", or give a folder.'
        ) from None
    lines = io.StringIO(text, newline="").readlines()
    try:
        start, delimiter, header = _find_header(path, lines)
        reader = csv.reader(
            lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True
        )
        rows = [(start + reader.line_num, [c.strip() for c in row]) for row in reader]
    except csv.Error as error:
        raise InputError(
            f"{path} is not valid CSV; check its quotes: {error}"
        ) from None
    if twice := [column for column in _COLUMNS if header.count(column) > 1]:
        raise InputError(f"{path} has the column {twice[0]} twice.")
    return header, [row for row in rows if any(row[1])]


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:20], 1):
        for delimiter in ",;\t":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            header = [cell.strip().lower() for cell in cells]
            if "path" in header and "label" in header:
                return number, delimiter, header
    first = next((line.strip() for line in lines if line.strip()), "")
    raise InputError(
        f"{path} needs a header with the columns path and label, separated by commas, "
        f"semicolons or tabs. It starts with {first[:80]!r}."
    )
