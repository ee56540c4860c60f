"""Reads CSV as spreadsheets and people save it, and JSON Lines."""

import csv
import io
import itertools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bvwc_jax.core.errors import InputError, some

Row = tuple[int, list[str]]

JSON_LINES = (".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", *JSON_LINES)

_MOST_TITLE_LINES = 20


def read_table(
    path: Path, tests: Sequence[Callable[[list[str]], Any]], wanted: str
) -> tuple[list[str], list[Row]]:
    """The header, and the numbered rows below it that are not empty.

    Args:
      path: The file.
      tests: Functions that recognise the header row. They are tried in order.
      wanted: What a header must have, for the message if there is none.
    """
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(
            f'{path} is not UTF-8 text. Save it as "CSV UTF-8", or give a folder.'
        ) from None
    lines = io.StringIO(text, newline="").readlines()
    if path.suffix.lower() in JSON_LINES:
        header, rows = _json_rows(path, lines)
        if any(is_header(header) for is_header in tests):
            return header, rows
        raise InputError(f"{path} needs {wanted}. Its keys are {some(header, 8)}.")
    try:
        first_lines = enumerate(lines[:_MOST_TITLE_LINES], 1)
        for is_header, (start, line) in itertools.product(tests, first_lines):
            for delimiter in ",;\t":
                (cells,) = csv.reader(
                    [line], delimiter=delimiter, skipinitialspace=True
                )
                if is_header(header := [cell.strip() for cell in cells]):
                    return header, _rows(lines, start, delimiter, header)
    except csv.Error as error:
        raise InputError(
            f"{path} is not valid CSV; check its quotes: {error}"
        ) from None
    first = next((line.strip() for line in lines if line.strip()), "")
    raise InputError(
        f"{path} needs a header with {wanted}. Commas, semicolons or tabs separate the "
        f"columns. It starts with {first[:80]!r}."
    )


def _rows(lines: list[str], start: int, delimiter: str, header: list[str]) -> list[Row]:
    reader = csv.reader(
        lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True
    )
    rows = [(start + reader.line_num, [c.strip() for c in row]) for row in reader]
    again = [name.lower() for name in header]  # Where files were joined.
    return [row for row in rows if any(row[1]) and [c.lower() for c in row[1]] != again]


def _json_rows(path: Path, lines: list[str]) -> tuple[list[str], list[Row]]:
    """Reads JSON Lines as a header and rows of text. A list stays in JSON form."""
    records: dict[int, dict[str, Any]] = {}
    for number, line in enumerate(lines, 1):
        try:
            records |= {number: dict(json.loads(line).items())} if line.strip() else {}
        except (ValueError, AttributeError, RecursionError):
            raise InputError(f"{path}, line {number}: not one JSON object.") from None

    def cell(value: Any) -> str:
        if value is None or value != value:  # pandas writes NaN.
            return ""
        return value.strip() if isinstance(value, str) else json.dumps(value)

    header = list(dict.fromkeys(key for record in records.values() for key in record))
    return header, [
        (n, [cell(record.get(heading)) for heading in header])
        for n, record in records.items()
    ]
