"""Reads the labels in a manifest's cells: lists of names, or a column per class."""

import ast
import collections
import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from bvwc_jax.core.errors import InputError, plural, require, some
from bvwc_jax.datasets.table import Row
from bvwc_jax.host.progress import log

_MARKS = {"": 0.0, "false": 0.0, "no": 0.0, "true": 1.0, "yes": 1.0}
# Roboflow marks its images without a label in a column of their own.
_UNLABELLED = ("unlabeled", "unlabelled")


def cell(cells: Sequence[str], column: int) -> str:
    """Returns one cell of a row, or "" if the row ends before it."""
    return "".join(cells[column : column + 1])


def parse_indicator(text: str) -> float | None:
    """Reads a cell as 1, 0 or -1, or returns None. A blank cell is 0."""
    try:
        value = float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        return _MARKS.get(text.lower())
    return value if value in (1, 0, -1) else None


def class_columns(
    path: Path, header: list[str], rows: list[Row], taken: Collection[int]
) -> dict[int, str]:
    """Returns the columns that each mark one class, if there is no label column."""
    columns = {i: name for i, name in enumerate(header) if name and i not in taken}
    advice = (
        f"{path} needs a header with the column label, or a column of 0 and 1 for each "
        f"class. To take one of {some(columns.values(), 8)}, give --columns=label=NAME."
    )
    require(len(columns) > 1, advice)
    lines = dict[float | None, int]()
    for line, cells in rows:
        for i, name in columns.items():
            if (value := parse_indicator(text := cell(cells, i))) is None:
                raise InputError(f"{advice} Line {line} has {text!r} as {name}.")
            lines |= {value: line} if text and value not in lines else {}
    require(1 in lines, advice)
    require(
        not {0, -1} <= lines.keys(),
        f"{path} has both 0 (line {lines.get(0)}) and -1 (line {lines.get(-1)}). Data "
        "sets differ in which of them means no, and which means unsure. Write 1 for "
        "yes and 0 for no.",
    )
    classes = {
        i: column for i, column in columns.items() if column.lower() not in _UNLABELLED
    }
    log.info("Each of %s marks a class", plural(len(classes), "column"))
    return classes


def listed_tags(text: str) -> list[str] | None:
    """Returns the tags in a cell that holds a list, or None if it holds no list.

    It reads lists as JSON, pandas, NumPy and Label Studio write them.
    """
    try:
        if text.startswith('{"choices"'):
            return list(map(str, json.loads(text)["choices"]))
        if re.fullmatch(r"\[('[^']*'\s*)+\]", text):  # NumPy writes no commas.
            return re.findall("'([^']*)'", text)
        if text.startswith("["):
            read = json.loads if text.startswith('["') else ast.literal_eval
            if all(isinstance(tag, str | int | float) for tag in read(text)):
                return list(map(str, read(text)))
    except (ValueError, SyntaxError, RecursionError):
        pass  # It is a name in brackets.
    return None


def warn_of_joined_tags(labels: set[str]) -> None:
    """Warns of class names that look like several tags, such as "oak;leaf"."""
    for separator in "|;, ":
        parts = {
            label: {part.strip() for part in label.split(separator)} for label in labels
        }
        uses = collections.Counter(part for tags in parts.values() for part in tags)
        joined = [
            repr(label)
            for label, tags in sorted(parts.items())
            # Names have spaces too, so there every word must also occur elsewhere.
            if len(tags) > 1
            and (all if separator == " " else any)(uses[part] > 1 for part in tags)
        ]
        if joined:
            log.warning(
                "Each of these is one class, but looks like several tags: %s. To split "
                "them, give --separator='%s'.",
                some(joined),
                separator,
            )
            return
