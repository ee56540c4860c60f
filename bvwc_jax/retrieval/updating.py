"""Brings a catalogue up to date with its images, one committed chunk at a time."""

import collections
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.copies.signatures import Signing
from bvwc_jax.core.errors import plural
from bvwc_jax.host.progress import log, progress
from bvwc_jax.retrieval import collection
from bvwc_jax.retrieval.catalogue import Catalogue, Entry
from bvwc_jax.retrieval.collection import HELD, files_under, name_of_key, source_of
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.parallel import from_first_host
from bvwc_jax.runtime.scan import Inspection

_CHUNK = 256


class Update(NamedTuple):
    """What an update did. `unreadable` has "name: cause" for each that it left out."""

    encoded: int
    unchanged: int
    removed: int
    unreadable: list[str]


class Updater:
    """Lists the images in a temporary table, so that memory does not grow with them.

    Every host makes one, and only process 0's has a catalogue.
    """

    def __init__(self, catalogue: Any, base: Path, held: Mapping[bytes, Any]) -> None:
        self._catalogue: Catalogue = catalogue
        self._base, self._held = base, held
        self._unlisted: tuple[bytes, ...] = ()  # Folders that could not be listed.

    def source(self, key: bytes) -> Any:
        """The image of a key."""
        return source_of(key, self._base, self._held)

    def list_images(
        self, roots: Mapping[str, Sequence[str]], include_masks: bool
    ) -> int:
        """Notes what is there now, under each root less its globs, and counts it."""
        sql, add = self._catalogue.sql, "INSERT OR IGNORE INTO seen VALUES (?, ?)"
        with self._catalogue.transaction():
            sql.execute("DROP TABLE IF EXISTS temp.seen")
            sql.execute("CREATE TEMP TABLE seen (key BLOB UNIQUE, stamp TEXT)")
            for root, exclude in roots.items():
                files = files_under(
                    os.fsencode(root), self._base, exclude, include_masks
                )
                sql.executemany(add, progress(files, "Listing images"))
            sql.executemany(add, [(key, None) for key in self._held])
        return self._catalogue.value("SELECT count(*) FROM seen")

    def sample(self, size: int, seed: int) -> list[bytes]:
        """Keys of listed images, in a random order."""
        count = self._catalogue.value("SELECT count(*) FROM seen")
        rows = np.random.default_rng(seed).choice(count, min(size, count), False)
        query = "SELECT key FROM seen WHERE rowid = ?"
        return [self._catalogue.value(query, int(row) + 1) for row in rows]

    def _stale(self) -> Iterator[list[tuple[bytes, str]]]:
        """Chunks of the listed images that are new, or whose stamp has changed."""
        query = """
            SELECT seen.rowid, key, seen.stamp FROM seen LEFT JOIN images USING (key)
            WHERE seen.rowid > ? AND NOT coalesce(seen.stamp = images.stamp, FALSE)
            ORDER BY seen.rowid LIMIT ?"""
        after, size = 0, _CHUNK * jax.process_count()
        while rows := self._catalogue.sql.execute(query, [after, size]).fetchall():
            after = rows[-1][0]
            yield [(key, stamp or "") for _, key, stamp in rows]

    def run(self, signing: Signing, runtime: Runtime) -> Update:
        """Encodes what is new or changed, and then drops what is gone."""
        first, counts, faults = jax.process_index() == 0, collections.Counter[str](), []
        chunks = self._stale() if first else iter(())

        def next_chunk() -> list[tuple[bytes, str]]:
            return from_first_host(lambda: next(chunks, []))

        for chunk in progress(iter(next_chunk, []), f"Indexing, by {_CHUNK} images"):
            sources = [self.source(key) for key, _ in chunk]
            mine = [sources[row] for row in parallel.host_share(len(chunk))]
            own = parallel.thread_map(collection.content_hash, mine, runtime.threads)
            hashes = parallel.gather_lists(own)
            # A renamed, copied or merely touched file is not encoded again.
            known = from_first_host(lambda: self._known(hashes))  # noqa: B023
            new = [row for row, digest in enumerate(hashes) if digest not in known]
            made = _encode([sources[row] for row in new], signing, runtime)
            results = dict(zip(new, made, strict=True))
            entries, failed = [], []
            for row, (key, stamp) in enumerate(chunk):
                result = results[row] if row in results else known[hashes[row]]
                if isinstance(result, str):
                    faults.append(f"{name_of_key(key, self._base)}: {result}")
                    failed.append(key)
                    if isinstance(sources[row], Path) and os.path.isdir(sources[row]):
                        self._unlisted += (key + b"/",)
                else:
                    entries.append(Entry(key, stamp, hashes[row], *result))
            counts.update(encoded=len(new) - len(failed))
            if first:
                with self._catalogue.transaction():
                    self._catalogue.put(entries)
                    counts.update(removed=self._catalogue.remove(failed))
        if faults:
            count = plural(len(faults), "unreadable image")
            log.warning("Skipping %s:\n  %s", count, "\n  ".join(faults))
        removed, total = from_first_host(self._drop_the_gone)
        encoded = counts["encoded"]
        return Update(encoded, total - encoded, removed + counts["removed"], faults)

    def _known(self, hashes: Sequence[bytes]) -> dict[bytes, tuple[int, int, bytes]]:
        found = {x: self._catalogue.with_content(x) for x in hashes if x}
        return {digest: entry[3:] for digest, entry in found.items() if entry}

    def _drop_the_gone(self) -> tuple[int, int]:
        """Named arrays stay, and the files of a folder that could not be listed.

        Numbered arrays go only for another list of arrays.
        """
        numbered = any(isinstance(json.loads(key[1:]), int) for key in self._held)
        query = "SELECT key FROM images WHERE key NOT IN (SELECT key FROM seen)"
        with self._catalogue.transaction():
            gone = [
                key
                for (key,) in self._catalogue.sql.execute(query)
                if not key.startswith(self._unlisted)
                if not key.startswith(HELD) or (numbered and key[1:].isdigit())
            ]
            return self._catalogue.remove(gone), self._catalogue.about["images"]


def _encode(sources: Sequence[Any], signing: Signing, runtime: Runtime) -> list[Any]:
    """Each image's height, width and signature, or else why it cannot be read."""
    made = []
    if mine := [sources[row] for row in parallel.host_share(len(sources))]:
        inspection = Inspection(mine, signing.encoder.framing, runtime)
        for row, signature in enumerate(signing.of(inspection, runtime)):
            result = inspection.results[row]
            made.append(result.fault or (*result.size, signature.tobytes()))
    return parallel.gather_lists(made)
