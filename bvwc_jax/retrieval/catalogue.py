"""An index's SQLite file, with its encoder and a checksummed row for each image."""

import contextlib
import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.core.errors import InputError, require

FILE = "index.sqlite"
VERSION = 1

_APPLICATION = int.from_bytes(b"bvwc")
_PIECE_BYTES = 1 << 26
_BLOCK_ROWS, _JOINED_ROWS = 2048, 1024
_SCHEMA = f"""
PRAGMA page_size = 32768;
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {VERSION};
CREATE TABLE parts (
    name TEXT, piece INTEGER, checksum INTEGER, content BLOB, PRIMARY KEY (name, piece)
);
CREATE TABLE images (
    id INTEGER PRIMARY KEY AUTOINCREMENT, key BLOB UNIQUE, stamp TEXT, sha256 BLOB,
    height INTEGER, width INTEGER, checksum INTEGER, signature BLOB
);
CREATE INDEX by_content ON images (sha256);
COMMIT;
"""
# Only these errors mean that the file is damaged. The texts are what SQLite says of a
# wrong schema.
_DAMAGE = ("CORRUPT", "NOTADB")
_DAMAGE_TEXTS = (
    *("no such table: parts", "no such table: images", "no such column"),
    *("unsupported file format", "Could not decode to UTF-8"),
)
_ADVICE = {
    "FULL": "Free some room on its disk, and run the command again.",
    "BUSY": "Another program holds it. Try again when that is done.",
    "READONLY": "Allow writing to it, or copy its whole folder to where that is so.",
}
_ADVICE["CANTOPEN"], _ADVICE["LOCKED"] = _ADVICE["READONLY"], _ADVICE["BUSY"]
_WAIT_SECONDS = 60
_COLUMNS = "id, checksum, key, stamp, sha256, height, width, signature"


class Entry(NamedTuple):
    """One image.

    Attributes:
      key: Identifies the image; see `collection.py`.
      stamp: A string that changes when the file does.
      sha256: The hash of its file or array.
      height: Its height in pixels, as it is shown.
      width: Its width.
      signature: Its packed signature.
    """

    key: bytes
    stamp: str
    sha256: bytes
    height: int
    width: int
    signature: bytes


def _checksum(fields: Sequence[Any]) -> int:
    key, _, sha256, height, width, signature = fields
    about = b"%b%b%d,%d" % (key, sha256, height, width)
    return zlib.crc32(signature, zlib.crc32(about))


def _connect(path: Path | None, create: bool) -> sqlite3.Connection:
    address = (
        f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}" if path else ""
    )
    if path and not create and _is_stranded(path):
        address += "&immutable=1"
    shared: Any = {"isolation_level": None, "check_same_thread": False}
    return sqlite3.connect(address, timeout=_WAIT_SECONDS, uri=True, **shared)


def _is_stranded(path: Path) -> bool:
    """Whether a complete file is in WAL mode, in a folder that cannot be written."""
    effective = os.access in os.supports_effective_ids
    if os.access(path.parent, os.W_OK, effective_ids=effective):
        return False
    log = Path(f"{path}-wal")
    with path.open("rb") as file:
        in_wal = file.read(20)[18:] == b"\2\2"
    return in_wal and not (
        log.exists() and (log.stat().st_size or Path(f"{path}-shm").exists())
    )


class Catalogue:
    """A connection to an index's file. With no path, the file is temporary."""

    def __init__(self, path: Path | None, *, create: bool = False) -> None:
        self._name = path.parent if path else "in the temporary folder"
        with self._named_errors():
            self.sql = _connect(path, create)
            if not self.value("PRAGMA page_count"):
                require(
                    create or not path, f"The index {self._name} has no images yet."
                )
                self.sql.executescript(_SCHEMA)
            self.check(self.value("PRAGMA application_id") == _APPLICATION)
            version = self.value("PRAGMA user_version")
        require(
            version <= VERSION,
            f"The index {self._name} has format version {version}, and this release "
            f"reads up to version {VERSION}. Upgrade bvwc_jax.",
        )

    def __del__(self) -> None:
        if hasattr(self, "sql"):
            self.close()

    def close(self) -> None:
        """Closes the file. The last user ends WAL mode, so read-only copies work."""
        self._leave_wal()
        self.sql.close()

    def _leave_wal(self) -> None:
        with contextlib.suppress(sqlite3.Error, UnicodeDecodeError):
            if self.value("PRAGMA journal_mode") == "wal":
                self.sql.execute("PRAGMA busy_timeout = 0")
                with contextlib.suppress(sqlite3.OperationalError):  # It is in use.
                    self.sql.execute("PRAGMA journal_mode = DELETE")
                self.sql.execute(f"PRAGMA busy_timeout = {1000 * _WAIT_SECONDS}")

    def check(self, sound: bool, detail: object = "") -> None:
        """Refuses a damaged index by name."""
        require(
            sound,
            f"The index {self._name} is damaged{f' ({detail})' if detail else ''}. "
            "Delete it, and index the images again.",
        )

    @contextlib.contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            kind = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
            self.check(
                not (kind.startswith(_DAMAGE) or str(error).startswith(_DAMAGE_TEXTS)),
                error,
            )
            advice = _ADVICE.get(kind.partition("_")[0], "It holds what it last saved.")
            raise InputError(
                f"Cannot use the index {self._name}: {error}. {advice}"
            ) from error
        except UnicodeDecodeError as error:  # In SQLite's message on a damaged schema.
            self.check(False, error)

    @contextlib.contextmanager
    def transaction(self, writes: bool = False) -> Iterator[None]:
        """All its reads see one state, and its writes happen together or not at all."""
        with self._named_errors(), self.sql:
            # A deferred transaction that has already read fails at once if it cannot
            # get the write lock.
            self.sql.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield

    def check_pages(self) -> None:
        """Reads the whole file, and refuses it if its structure is damaged."""
        with self._named_errors():
            verdict = self.value("PRAGMA quick_check(1)")
            self.check(verdict == "ok", verdict)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Lets readers go on during an update, and leaves one plain file after it."""
        self.check_pages()
        try:
            with self._named_errors():
                self.sql.execute("PRAGMA journal_mode = WAL")
                yield
                self.sql.executescript("PRAGMA incremental_vacuum")
        finally:
            self._leave_wal()

    def value(self, query: str, *arguments: Any) -> Any:
        """The first column of a query's first row, if it has one."""
        row = self.sql.execute(query, arguments).fetchone()
        return row[0] if row else None

    def part(self, name: str) -> bytes | None:
        """What `set_part` stored."""
        query = "SELECT checksum, content FROM parts WHERE name = ? ORDER BY piece"
        pieces = self.sql.execute(query, [name]).fetchall()
        self.check(all(isinstance(x, bytes) for _, x in pieces))
        content = b"".join(piece for _, piece in pieces)
        self.check(not pieces or pieces[0][0] == zlib.crc32(content), f"its {name}")
        return content if pieces else None

    def set_part(self, name: str, content: bytes) -> None:
        """Stores bytes of any length. Empty bytes remove the part."""
        self.sql.execute("DELETE FROM parts WHERE name = ?", [name])
        checksum, view = zlib.crc32(content), memoryview(content)
        starts = range(0, len(content), _PIECE_BYTES)
        rows = ((name, at, checksum, view[at : at + _PIECE_BYTES]) for at in starts)
        self.sql.executemany("INSERT INTO parts VALUES (?, ?, ?, ?)", rows)

    @property
    def about(self) -> dict[str, Any]:
        """The header: the count of images, the folders, and how it was learned."""
        if (content := self.part("about")) is None:
            self.check(not self.value("SELECT count(*) FROM parts"))
        return json.loads(content or "{}")

    def note(self, **values: Any) -> None:
        """Changes the header."""
        self.set_part("about", json.dumps(self.about | values).encode())

    def put(self, entries: Sequence[Entry]) -> None:
        """Adds images, in place of any of the same key."""
        self.remove([entry.key for entry in entries])
        self.sql.executemany(
            f"INSERT INTO images ({_COLUMNS}) VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            [(_checksum(entry), *entry) for entry in entries],
        )
        self.note(images=self.about["images"] + len(entries))

    def restamp(self, key: bytes, stamp: str, sha256: bytes) -> bool:
        """Notes a file's new stamp, if its content is what it was."""
        query = "UPDATE images SET stamp = ? WHERE key = ? AND sha256 = ?"
        return self.sql.execute(query, [stamp, key, sha256]).rowcount > 0

    def rename(self, new_key: Callable[[bytes], bytes]) -> None:
        """Changes the keys. If two images get the same key, only one is kept."""
        rows = self.sql.execute("SELECT id, key FROM images").fetchall()
        changed = {n: new for n, key in rows if (new := new_key(key)) != key}
        free = "UPDATE images SET key = NULL WHERE id = ?"
        read = f"SELECT {_COLUMNS} FROM images WHERE id = ?"
        write = "UPDATE OR REPLACE images SET key = ?, checksum = ? WHERE id = ?"
        # One image's new key may be another's old key, so all are cleared first.
        self.sql.executemany(free, zip(changed))
        for number, key in (row for row in rows if row[0] in changed):
            _, checksum, _, *rest = self.sql.execute(read, [number]).fetchone()
            self.check(_checksum([key, *rest]) == checksum, f"row {number}")
            new = changed[number]
            self.sql.execute(write, [new, _checksum([new, *rest]), number])
        self.note(images=self.value("SELECT count(*) FROM images"))

    def remove(self, keys: Iterable[bytes]) -> int:
        """Drops images, and counts those that were there."""
        cursor = self.sql.executemany("DELETE FROM images WHERE key = ?", zip(keys))
        self.note(images=self.about["images"] - (count := max(cursor.rowcount, 0)))
        return count

    def _checked(self, condition: str, *arguments: Any) -> dict[int, Entry]:
        query, entries = f"SELECT {_COLUMNS} FROM images WHERE {condition}", {}
        for number, checksum, *fields in self.sql.execute(query, arguments).fetchall():
            try:
                sound = _checksum(fields) == checksum
            except TypeError:
                sound = False
            if not sound:
                self.check(False, f"row {number}")
            entries[number] = Entry(*fields)
        return entries

    def entries(self, numbers: Iterable[Any]) -> dict[int, Entry]:
        """Returns the images with these ids, leaving out any that have been removed."""
        listed = json.dumps([int(number) for number in numbers])
        return self._checked("id IN (SELECT value FROM json_each(?))", listed)

    def with_content(self, sha256: bytes) -> Entry | None:
        """An image with this hash, if there is one."""
        return next(iter(self._checked("sha256 = ? LIMIT 1", sha256).values()), None)

    def blocks(self, after: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The numbers and [n, bytes] signatures of all images past a number."""
        whole, count = not after, 0
        while block := self._checked("id > ? ORDER BY id LIMIT ?", after, _BLOCK_ROWS):
            self.check(min(block) > after)
            after, count = max(block), count + len(block)
            yield np.array(list(block)), stacked(block.values())
        self.check(not whole or count == self.about["images"], "images are missing")

    def unchecked_blocks(self, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """As `blocks`, many times faster. `entries` checks the rows that are used.

        SQLite joins a block's rows, so Python has no work for each.
        """
        query = """SELECT group_concat(id), CAST(group_concat(signature, '') AS BLOB)
            FROM images WHERE id >= ? AND id < ?"""
        start, count = 0, 0
        while start := self.value("SELECT min(id) FROM images WHERE id >= ?", start):
            ends = start, (start := start + _JOINED_ROWS)
            listed, joined = self.sql.execute(query, ends).fetchone()
            numbers = np.fromstring(listed or "", int, sep=",")
            self.check(joined and len(joined) == width * len(numbers), f"row {ends[0]}")
            count += len(numbers)
            yield numbers, np.frombuffer(joined, np.uint8).reshape(-1, width)
        self.check(count == self.about["images"], "images are missing")


def stacked(entries: Iterable[Entry]) -> np.ndarray:
    """Returns the entries' signatures as one [n, bytes] array."""
    rows = [entry.signature for entry in entries]
    return np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), -1 if rows else 0)
