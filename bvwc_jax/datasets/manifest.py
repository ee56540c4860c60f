"""Reads a manifest: a table of paths and labels, and optionally groups and splits."""

import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from bvwc_jax.core.errors import InputError, plural, require, some, suggestion
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.datasets.folders import of_split_folder, split_named
from bvwc_jax.datasets.label_cells import (
    cell,
    class_columns,
    listed_tags,
    parse_indicator,
    warn_of_joined_tags,
)
from bvwc_jax.datasets.listing import Globs, folded, is_excluded
from bvwc_jax.datasets.path_matching import Locator
from bvwc_jax.datasets.table import Row, read_table
from bvwc_jax.host.progress import log

# Each column's usual names, in order of preference. The best match in a header is used.
_NAMES = {
    "path": [
        "path",
        "filepath imagepath imgpath",
        "filename fname file image img imagename imgname imagefile imageurl",
        "imageid imgid idcode",
        "id",
    ],
    "label": ["label", "labels class classes classname category tags target"],
    "group": ["group"],
    "split": ["split", "set subset partition"],
}

_MOST_EXCEPTIONS = 0.1
# How R, Excel and pandas write a missing value.
_NO_LABEL = ("", "NA", "#N/A", "<NA>")


def read_manifest(
    path: Path,
    split: str,
    exclude: Globs,
    named: Mapping[str, str],
    root: Path | None,
    separator: str | None,
) -> Dataset:
    """See `read_dataset`. `named` is its `columns`."""
    for role in named:
        hint = suggestion(role, _NAMES)
        require(role in _NAMES, f"There is no {role} column. {hint}")
    require(not root or root.is_dir(), f"The root {root} is not a folder.")
    header, rows = _read(path, named)
    columns = _columns(path, header, named)
    if "label" not in named and _is_indicator_column(header, rows, columns):
        del columns["label"]
    if "split" not in named and _names_no_split(header, rows, columns):
        del columns["split"]
    no_label = _missing_labels(rows, columns.get("label"))
    marks = (
        {}
        if "label" in columns
        else class_columns(path, header, rows, columns.values())
    )
    width = max(number for number, name in enumerate(header, 1) if name)
    locate = Locator(root or path.parent, moved=bool(root))
    labels: dict[Path, set[str]] = {}
    groups: dict[Path, str] = {}
    spellings: dict[Path, str] = {}
    blank: set[Path] = set()
    unmarked: set[Path] = set()
    has_lists = False

    def read_row(cells: list[str]) -> None:
        nonlocal has_lists
        require(
            not any(cells[width:]),
            "more cells than the header has. Put quotes round a name that holds the "
            "separator",
        )
        row = {role: cell(cells, i) for role, i in columns.items()}
        require(row["path"], "the path is empty")
        if not marks and row["label"] in no_label:
            blank.add(locate(row["path"]))
            return
        for role, text in row.items():
            require(text, f"the {role} is empty")
        row_split = split_named(row.get("split", split))
        require(row_split, "the split must be train, val or test")
        if row_split != split:
            return
        image = locate(row["path"])
        written = PurePosixPath(row["path"].replace("\\", "/")).with_name(image.name)
        first = spellings.setdefault(image, row["path"])
        require(
            first == row["path"] or first.lower() != row["path"].lower(),
            f"{first} and {row['path']} differ, but would both be {image}",
        )
        if is_excluded(written, exclude):
            return
        if marks:
            tags = [
                name
                for i, name in marks.items()
                if parse_indicator(cell(cells, i)) == 1
            ]
            # A 0 for every class says no to each, unless "Unlabeled" is marked.
            said = [
                parse_indicator(x)
                for i, x in enumerate(cells)
                if x and i not in columns.values()
            ]
            if not tags and (not said or 1 in said):
                unmarked.add(image)
        elif (listed := listed_tags(row["label"])) is not None:
            tags, has_lists = listed, True
        else:
            tags = row["label"].split(separator) if separator else [row["label"]]
        labels.setdefault(image, set()).update(filter(None, map(str.strip, tags)))
        if "group" in row and groups.setdefault(image, row["group"]) != row["group"]:
            raise InputError(
                f"{row['path']} is in two groups, {groups[image]} and {row['group']}"
            )

    for line, cells in rows:
        try:
            read_row(cells)
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}.") from None
    if marks and not separator and max(map(len, labels.values()), default=0) == 1:
        # In a single-label export, a few rows with no class are unlabelled. If there
        # are many, "no class" is a real answer.
        blank |= unmarked if len(unmarked) <= _MOST_EXCEPTIONS * len(labels) else set()
        labels = {image: label for image, label in labels.items() if image not in blank}
    require(
        not has_lists or any(label != {"0", "1"} for label in labels.values()),
        f"The lists in {path} are zeros and ones. Give each image its class names.",
    )
    if "split" not in columns:
        wanted = of_split_folder({*labels, *blank}, split)
        labels = {image: label for image, label in labels.items() if image in wanted}
        blank &= wanted
    if unlabelled := sorted(blank - labels.keys()):
        count = plural(len(unlabelled), "row")
        log.warning("Left out %s with no label: %s", count, some(unlabelled))
    if not separator:
        labels = _without_exceptions(
            path, labels, several_allowed=bool(marks or has_lists)
        )
    require(labels or not blank, f"No row of {path} has a label.")
    which = f"{split} " if "split" in columns else ""
    require(labels, f"{path} has a header but lists no {which}images.")
    if "split" in columns:
        log.info("The data is divided into splits: reading only its %s rows", split)

    images = sorted(labels)
    if not any(map(os.path.isfile, images)):
        log.warning(
            "None of the files that %s lists is there, as %s. If they lie elsewhere, "
            "give their folder as --root.",
            path,
            images[0],
        )
    if not (separator or marks):
        warn_of_joined_tags(set().union(*labels.values()))
    grouped = [groups[image] for image in images] if groups else None
    return Dataset.from_labels(images, [labels[image] for image in images], grouped)


def label_column(path: Path, named: Mapping[str, str]) -> str | None:
    """The name of the table's column of labels, if it has one."""
    header = _read(path, named)[0]
    return next((header[i] for i in _places(header, "label", named)), None)


def roles_in(path: Path, named: Mapping[str, str]) -> set[str]:
    """Which of path, label, group and split a table has a column for."""
    header = _read(path, named)[0]
    return {role for role in _NAMES if _places(header, role, named)}


def _read(path: Path, named: Mapping[str, str]) -> tuple[list[str], list[Row]]:
    return read_table(
        path,
        [
            lambda x: _places(x, "path", named) and _places(x, "label", named),
            lambda x: _places(x, "path", named) and sum(map(bool, x)) > 2,
        ],
        f"the columns {named.get('path', 'path')} and {named.get('label', 'label')}; "
        "--columns=path=NAME,label=NAME takes others",
    )


def _places(header: list[str], role: str, named: Mapping[str, str]) -> list[int]:
    """Returns the indices of the header's columns that could have this role."""

    def plain(name: str) -> str:
        return re.sub(r"[\s_-]", "", folded(name))

    usual = [
        i
        for i, heading in enumerate(header)
        if heading.lower() == named.get(role, role)
    ]
    if usual and (role in named or role not in map(plain, named.values())):
        return usual
    taken = {plain(name) for other, name in named.items() if other != role}
    for rank in [plain(named[role])] if role in named else _NAMES[role]:
        names = set(rank.split()) - taken
        if found := [i for i, name in enumerate(header) if plain(name) in names]:
            return found
    return []


def _columns(path: Path, header: list[str], named: Mapping[str, str]) -> dict[str, int]:
    columns = {}
    for role in _NAMES:
        found = _places(header, role, named)
        require(
            len(found) < 2,
            f"{path} has the column {role} twice: {some(header[i] for i in found)}. "
            f"Remove one, or choose by --columns={role}=NAME.",
        )
        if found:
            columns[role] = found[0]
        elif role in named:
            hint = suggestion(named[role], header)
            raise InputError(f"{path} has no column {named[role]}. {hint}")
    return columns


def _is_indicator_column(
    header: list[str], rows: list[Row], columns: dict[str, int]
) -> bool:
    """Whether a column with a name such as "target" is one class's 0/1 column."""
    if "label" not in columns or header[columns["label"]].lower() == "label":
        return False
    taken = {i for role, i in columns.items() if role != "label"}
    free = [i for i, name in enumerate(header) if name and i not in taken]
    marks = ([parse_indicator(cell(cells, i)) for i in free] for _, cells in rows)
    return len(free) > 1 and all(None not in x and x.count(1) == 1 for x in marks)


def _names_no_split(
    header: list[str], rows: list[Row], columns: dict[str, int]
) -> bool:
    """Whether a column such as "set" holds something else than train, val and test."""
    if "split" not in columns or header[columns["split"]].lower() == "split":
        return False
    return not any(split_named(cell(cells, columns["split"])) for _, cells in rows)


def _missing_labels(rows: list[Row], column: int | None) -> set[str]:
    """Returns the texts that mean "no label". With one other class, -1 is a class."""
    texts = set() if column is None else {cell(cells, column) for _, cells in rows}
    minus_one = {text for text in texts if parse_indicator(text) == -1}
    others = texts - minus_one - {*_NO_LABEL}
    numbered = len(others) > 1 and all(
        re.fullmatch(r"\d+(\.0+)?", other) for other in others
    )
    return {*_NO_LABEL, *(minus_one if numbered else ())}


def _without_exceptions(
    path: Path, labels: dict[Path, set[str]], *, several_allowed: bool
) -> dict[Path, set[str]]:
    """Leaves out the few images with several labels, if nearly all have just one."""
    exceptions = {image: label for image, label in labels.items() if len(label) != 1}
    if not exceptions or len(exceptions) > _MOST_EXCEPTIONS * len(labels):
        return labels
    named = (
        f"{key} ({', '.join(sorted(its_labels)) or 'none'})"
        for key, its_labels in exceptions.items()
    )
    start = f"Nearly every image of {path} has one label, but not {some(named, 20)}."
    if several_allowed:
        log.warning("%s So the model is multi-label.", start)
        return labels
    log.warning(
        "%s Those are left out. Mend their rows or, for a multi-label model, give any "
        "--separator.",
        start,
    )
    return {image: label for image, label in labels.items() if image not in exceptions}
