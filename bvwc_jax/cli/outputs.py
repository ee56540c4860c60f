"""Guards on what the commands write."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from bvwc_jax.errors import InputError
from bvwc_jax.files import as_path, check_writable

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r\n]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")
_FIGURES = {"score", "probability"}


def check_output(path: str | Path, kind: str, is_kind: Callable[[Path], bool]) -> Path:
    """Fails unless the file is new, empty, or an earlier output of the same kind."""
    check_writable(path)
    path = as_path(path)
    if path.exists() and not (
        path.is_file() and (not path.stat().st_size or is_kind(path))
    ):
        raise InputError(f"{path} exists and is not {kind}. It was left as it is.")
    return path


def begins_with(text: str, within: int = 0) -> Callable[[Path], bool]:
    """A test for `check_output`: whether the text starts in a file's first bytes."""

    def test(path: Path) -> bool:
        with path.open("rb") as file:
            return text.encode() in file.read(within + len(text))

    return test


def json_with(*keys: str) -> Callable[[Path], bool]:
    """A test for `check_output`: whether a file is a JSON object with these keys."""

    def test(path: Path) -> bool:
        try:
            return json.loads(path.read_bytes()).keys() >= set(keys)
        except (ValueError, AttributeError):
            return False

    return test


def table_of(header: Sequence[str]) -> Callable[[Path], bool]:
    """A test for `check_output`: whether a CSV is, to the byte, as a command writes it.

    A column of one's own, a typed score or a spreadsheet's saving makes it a user's.
    """

    def test(path: Path) -> bool:
        try:
            text = path.read_bytes().decode()
            names, *rows = csv.reader(io.StringIO(text, newline=""))
        except (ValueError, csv.Error):
            return False
        figures = [i for i, name in enumerate(names) if name in _FIGURES]
        return (
            names[: len(header)] == list(header)
            and set(names[len(header) :]) <= _FIGURES
            and all(len(row) == len(names) for row in rows)
            and any(row[-1] for row in rows or [names])
            and all(_is_written(row, figures) for row in rows)
            and as_csv([names, *rows]) == text
        )

    return test


def _is_written(row: list[str], figures: list[int]) -> bool:
    unanswered = not any(row[1:])  # An image that gets no label.
    return unanswered or all(re.fullmatch(r"-?\d+\.\d{6}", row[i]) for i in figures)


def spreadsheet_text(text: str, prefix: str = "'") -> str:
    """Keeps a name from being run as a formula."""
    return (
        prefix + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
    )


def as_csv(rows: Iterable[Iterable[str]]) -> str:
    """The text of a CSV file."""
    lines = []
    for row in rows:
        # Before Python 3.13, only the characters of its line end make it quote.
        csv.writer(buffer := io.StringIO(), lineterminator="\r\n").writerow(row)
        lines.append(buffer.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines)
