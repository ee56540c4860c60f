"""Guards on what the commands write."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from bvwc_jax.errors import InputError
from bvwc_jax.files import as_path, check_writable

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r\n]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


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


def spreadsheet_text(text: str, prefix: str = "'") -> str:
    """Keeps a name from being run as a formula."""
    return (
        prefix + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
    )


def as_csv(rows: Iterable[Iterable[str]]) -> str:
    """The text of a CSV file."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue()
