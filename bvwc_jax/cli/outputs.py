"""Keeps commands from replacing a user's files, and writes CSV safely."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from absl.flags import FlagValues

from bvwc_jax.core.errors import require
from bvwc_jax.host.files import as_path, check_writable, real_path, write_text
from bvwc_jax.host.progress import log

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r\n]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")
_FIGURES = {"score", "probability", "novelty"}
COPY_COLUMNS = ("kind", "keep", "original")
DEFECT_COLUMNS = ("heat_map", "mask", "left", "top", "width", "height", "area")


def check_output(path: str | Path, kind: str, is_kind: Callable[[Path], bool]) -> Path:
    """Fails unless the file is new, empty, or an earlier output of the same kind."""
    check_writable(path)
    path = as_path(path)
    taken = path.exists() and path.stat().st_size and not is_kind(path)
    require(not taken, f"{path} exists and is not {kind}. It was left as it is.")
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

    A file with an added column, an edited score or a spreadsheet's format is the
    user's.
    """

    def test(path: Path) -> bool:
        try:
            text = path.read_bytes().decode(errors="surrogateescape")
            names, *rows = csv.reader(io.StringIO(text, newline=""))
        except (ValueError, csv.Error):
            return False
        figures = [i for i, name in enumerate(names) if name in _FIGURES]
        return (
            names[: len(header)] == list(header)
            and set(names[len(header) :]) <= {*_FIGURES, *DEFECT_COLUMNS, *COPY_COLUMNS}
            and all(len(row) == len(names) for row in rows)
            and any(row[-1] or names[-1] == COPY_COLUMNS[-1] for row in rows or [names])
            and all(_is_written(row, figures) for row in rows)
            and as_csv([names, *rows]) == text
        )

    return test


def _is_written(row: list[str], figures: list[int]) -> bool:
    # An image that gets no label has no score.
    cells = [row[i] for i in figures if row[i] or row[1]]
    return all(re.fullmatch(r"-?\d+\.\d{6}", cell) for cell in cells)


def spreadsheet_text(text: str, prefix: str = "'") -> str:
    """Keeps a text from being run as a formula when a spreadsheet opens it.

    Args:
      text: The content of a cell.
      prefix: What is put before a text that starts like a formula.

    Returns:
      The text to write.

    Examples:
      >>> bv.mains.spreadsheet_text("=oak"), bv.mains.spreadsheet_text("oak")
      ("'=oak", 'oak')
    """
    risky = _FORMULA.match(text) and not _NUMBER.fullmatch(text)
    return prefix + text if risky else text


def path_text(path: object) -> str:
    """Keeps a path from being run as a formula, so that it still leads to its file."""
    return spreadsheet_text(str(path), "./")


def as_csv(rows: Iterable[Iterable[str]]) -> str:
    """The text of a CSV file."""
    lines = []
    for row in rows:
        # Before Python 3.13, only the characters of its line end make it quote.
        csv.writer(buffer := io.StringIO(), lineterminator="\r\n").writerow(row)
        lines.append(buffer.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines)


def check_page(path: str | Path, command: str) -> None:
    """`check_output` for a command's HTML page."""
    name = f"bvwc {command}"
    check_output(path, f"a page from {name}", begins_with(f'content="{name}"', 300))


def check_table_and_page(flags: FlagValues, command: str, header: list[str]) -> None:
    """Fails now if --output or --report could not be written."""
    if flags.output:
        check_output(flags.output, f"a table from bvwc {command}", table_of(header))
    if flags.report:
        check_page(flags.report, command)
        same = flags.output and real_path(flags.output) == real_path(flags.report)
        require(not same, "--output and --report must be two files.")


def write_table(rows: Iterable[Iterable[str]], path: str | Path | None) -> None:
    """Writes CSV to a file, or to standard output if there is no path."""
    if path:
        write_text(path, as_csv(rows), "surrogateescape")
        log.info("Wrote %s", path)
    else:
        print(as_csv(rows), end="")
