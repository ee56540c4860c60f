"""Reads a CSV manifest with the columns path, label and, optionally group, split."""

import collections
import json
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

from bvwc_jax.core.errors import InputError, plural, require, some, suggestion
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.folders import split_named
from bvwc_jax.data.locate import Locator
from bvwc_jax.data.table import Row, read_table
from bvwc_jax.data.walk import Globs, folded, is_excluded
from bvwc_jax.host.progress import log

# Each column's usual names. The first rank that a header has decides.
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
    "split": ["split"],
}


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
    header, rows = read_table(
        path,
        [
            lambda x: _places(x, "path", named) and _places(x, "label", named),
            lambda x: _places(x, "path", named) and sum(map(bool, x)) > 2,
        ],
        f"the columns {named.get('path', 'path')} and {named.get('label', 'label')}; "
        "--columns=path=NAME,label=NAME takes others",
    )
    columns = _columns(path, header, named)
    if "label" not in named and _is_a_mark(header, rows, columns):
        del columns["label"]
    marks = {} if "label" in columns else _one_hot(path, header, rows, columns.values())
    width = max(number for number, name in enumerate(header, 1) if name)
    locate = Locator(root or path.parent, moved=bool(root))
    labels: dict[Path, set[str]] = {}
    groups: dict[Path, str] = {}
    spellings: dict[Path, str] = {}

    def read_row(cells: list[str]) -> None:
        require(
            not any(cells[width:]),
            "more cells than the header has. Put quotes round a name that holds the "
            "separator",
        )
        row = {role: "".join(cells[i : i + 1]) for role, i in columns.items()}
        for role, text in row.items():
            require(text, f"the {role} is empty")
        own = split_named(row.get("split", split))
        require(own, "the split must be train, val or test")
        if own != split:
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
        tags = [name for i, name in marks.items() if _truth(cells[i])]
        if not marks:
            tags = _tags(row["label"], separator)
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
        _warn_of_joined_tags(set().union(*labels.values()))
    grouped = [groups[image] for image in images] if groups else None
    return Dataset.from_labels(images, [labels[image] for image in images], grouped)


def _places(header: list[str], role: str, named: Mapping[str, str]) -> list[int]:
    """Where a header may have a role's column."""

    def plain(name: str) -> str:
        return re.sub(r"[\s_-]", "", folded(name))

    usual = [i for i, x in enumerate(header) if x.lower() == named.get(role, role)]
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


def _is_a_mark(header: list[str], rows: list[Row], columns: dict[str, int]) -> bool:
    """Whether what is named like the labels, as "target", is one class's column."""
    if "label" not in columns or header[columns["label"]].lower() == "label":
        return False
    taken = {i for role, i in columns.items() if role != "label"}
    free = [i for i, name in enumerate(header) if name and i not in taken]
    marks = ([_truth("".join(cells[i : i + 1])) for i in free] for _, cells in rows)
    return len(free) > 1 and all(None not in x and x.count(True) == 1 for x in marks)


def _one_hot(
    path: Path, header: list[str], rows: list[Row], taken: Collection[int]
) -> dict[int, str]:
    """With no column of labels, each of the others may mark one class."""
    marks = {i: name for i, name in enumerate(header) if name and i not in taken}
    advice = (
        f"{path} needs a header with the column label, or a column of 0 and 1 for each "
        f"class. To take one of {some(marks.values(), 8)}, give --columns=label=NAME."
    )
    require(len(marks) > 1, advice)
    for line, cells in rows:
        for i, name in marks.items():
            text = "".join(cells[i : i + 1])
            wrong = f"{advice} Line {line} has {text!r} as {name}."
            require(_truth(text) is not None, wrong)
    log.info("Each of %s marks a class", plural(len(marks), "column"))
    return marks


def _tags(cell: str, separator: str | None) -> list[str]:
    if cell.startswith('{"choices"'):  # Label Studio's form for several.
        return list(map(str, json.loads(cell)["choices"]))
    return cell.split(separator) if separator else [cell]


def _truth(text: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}.get(float(text.replace(",", ".")))
    except ValueError:
        return {"false": False, "true": True}.get(text.lower())


def _warn_of_joined_tags(labels: set[str]) -> None:
    for separator in "|;, ":
        parts = {x: {part.strip() for part in x.split(separator)} for x in labels}
        uses = collections.Counter(part for each in parts.values() for part in each)
        joined = [
            repr(label)
            for label, each in sorted(parts.items())
            # Names have spaces too, so there every word must also occur elsewhere.
            if len(each) > 1
            and (all if separator == " " else any)(uses[part] > 1 for part in each)
        ]
        if joined:
            log.warning(
                "Each of these is one class, but looks like several tags: %s. To part "
                "them, give --separator='%s'.",
                some(joined),
                separator,
            )
            return
