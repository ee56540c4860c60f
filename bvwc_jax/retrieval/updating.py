"""Brings a catalogue up to date with its images, saving after each chunk."""

import collections
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.copies.signatures import SignatureEncoder
from bvwc_jax.core.errors import plural
from bvwc_jax.host.progress import log, progress
from bvwc_jax.images.loading import ImageSource
from bvwc_jax.retrieval import collection
from bvwc_jax.retrieval.catalogue import Catalogue, Entry
from bvwc_jax.retrieval.collection import (
    IN_MEMORY_PREFIX,
    IndexInput,
    files_under,
    name_of_key,
    source_of,
)
from bvwc_jax.retrieval.roots import Roots
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.image_validation import ImageValidator
from bvwc_jax.runtime.parallel import from_first_host

_CHUNK = 256


class Update(NamedTuple):
    """What an update did. `unreadable` has "name: cause" for each that it left out."""

    encoded: int
    unchanged: int
    removed: int
    unreadable: list[str]


class Updater:
    """Encodes the images that are new or changed, and drops those that are gone.

    It lists them in a temporary table, so that memory does not grow with their number.

    Every host makes one, and only process 0's has a catalogue.

    Attributes:
      count: How many images are there now.
      opaque: The keys of the files that are listed, but not to be decoded.
      thumbnails: If it is a dict, each new image's thumbnail is added under its hash.
    """

    def __init__(self, catalogue: Catalogue, roots: Roots, given: IndexInput) -> None:
        self.catalogue: Catalogue = catalogue
        self.roots, self.given, self.opaque = roots, given, set[bytes]()
        self.thumbnails: dict[bytes, Any] | None = None
        self.count = from_first_host(self._list_images)

    def source(self, key: bytes) -> Any:
        """The image of a key."""
        return source_of(key, self.roots.base, self.given.held)

    def _list_images(self) -> int:
        sql, add = self.catalogue.sql, "INSERT OR IGNORE INTO seen VALUES (?, ?)"
        with self.catalogue.transaction():
            sql.execute("DROP TABLE IF EXISTS temp.seen")
            sql.execute("CREATE TEMP TABLE seen (key BLOB UNIQUE, stamp TEXT)")
            sql.executemany(add, progress(self._files(), "Listing images"))
            sql.executemany(add, [(key, None) for key in self.given.held])
        return self.catalogue.value("SELECT count(*) FROM seen")

    def _files(self) -> Iterator[tuple[bytes, str]]:
        roots, given = self.roots, self.given
        for root, globs in roots.globs.items():
            for key, stamp in files_under(os.fsencode(root), roots.base, globs, given):
                if os.path.splitext(os.fsdecode(key))[1].lower() in given.opaque:
                    self.opaque.add(key)
                elif not roots.excludes(key):
                    yield key, stamp

    def left_out(self) -> list[bytes]:
        """The keys that were listed and have no signature."""
        query = "SELECT key FROM seen WHERE key NOT IN (SELECT key FROM images)"
        return sorted(
            self.opaque.union(key for (key,) in self.catalogue.sql.execute(query))
        )

    def sample(self, size: int, seed: int) -> list[bytes]:
        """Keys of listed images, in a random order."""
        count = self.catalogue.value("SELECT count(*) FROM seen")
        rows = np.random.default_rng(seed).choice(count, min(size, count), False)
        query = "SELECT key FROM seen WHERE rowid = ?"
        return [self.catalogue.value(query, int(row) + 1) for row in rows]

    def _stale(self) -> Iterator[list[tuple[bytes, str]]]:
        """Chunks of the listed images that are new, or whose stamp has changed."""
        query = """
            SELECT seen.rowid, key, seen.stamp FROM seen LEFT JOIN images USING (key)
            WHERE seen.rowid > ? AND NOT coalesce(seen.stamp = images.stamp, FALSE)
            ORDER BY seen.rowid LIMIT ?"""
        after, size = 0, _CHUNK * jax.process_count()
        while rows := self.catalogue.sql.execute(query, [after, size]).fetchall():
            after = rows[-1][0]
            yield [(key, stamp or "") for _, key, stamp in rows]

    def run(
        self, signature_encoder: SignatureEncoder, runtime: Runtime, prune: bool = False
    ) -> Update:
        """Encodes what is new or changed, and then drops what is gone.

        What is in a missing or empty folder is gone only with `prune`.
        """
        first, counts, faults = jax.process_index() == 0, collections.Counter[str](), []
        chunks = self._stale() if first else iter(())

        def next_chunk() -> list[tuple[bytes, str]]:
            return from_first_host(lambda: next(chunks, []))

        for chunk in progress(iter(next_chunk, []), f"Indexing, by {_CHUNK} images"):
            sources = [self.source(key) for key, _ in chunk]
            mine = [sources[row] for row in parallel.host_share(len(chunk))]
            my_hashes = parallel.thread_map(
                collection.content_hash, mine, runtime.threads
            )
            hashes = parallel.gather_lists(my_hashes)
            # A renamed, copied or merely touched file is not encoded again.
            known = from_first_host(lambda: self._known(hashes))  # noqa: B023
            new = [row for row, digest in enumerate(hashes) if digest not in known]
            found = None if self.thumbnails is None else list[Any]()
            made = _encode(
                [sources[row] for row in new], signature_encoder, runtime, found
            )
            if self.thumbnails is not None and found:
                self.thumbnails.update(
                    zip((hashes[row] for row in new), found, strict=True)
                )
            results = dict(zip(new, made, strict=True))
            entries, failed = [], []
            for row, (key, stamp) in enumerate(chunk):
                result = results[row] if row in results else known[hashes[row]]
                if isinstance(result, str):
                    faults.append(f"{name_of_key(key, self.roots.base)}: {result}")
                    failed.append(key)
                else:
                    entries.append(Entry(key, stamp, hashes[row], *result))
            counts.update(encoded=len(new) - len(failed))
            if first:
                counts.update(removed=self._store(entries, failed))
        if faults:
            count = plural(len(faults), "unreadable image")
            log.warning("Skipping %s:\n  %s", count, "\n  ".join(faults))
        removed, total = from_first_host(lambda: self._drop_the_gone(prune))
        encoded = counts["encoded"]
        return Update(encoded, total - encoded, removed + counts["removed"], faults)

    def _store(self, entries: list[Entry], failed: list[bytes]) -> int:
        """Writes entries, drops the images that failed, and counts those.

        Images on a drive that was unplugged meanwhile are kept.
        """
        catalogue = self.catalogue
        self.roots.look_again()
        with catalogue.transaction(writes=True):
            catalogue.put(
                [entry for entry in entries if not catalogue.restamp(*entry[:3])]
            )
            return catalogue.remove(key for key in failed if not self.roots.away(key))

    def _known(self, hashes: Sequence[bytes]) -> dict[bytes, tuple[int, int, bytes]]:
        found = {
            digest: self.catalogue.with_content(digest) for digest in hashes if digest
        }
        return {digest: entry[3:] for digest, entry in found.items() if entry}

    def away(self) -> dict[bytes, Path]:
        """The images that are in a missing or empty folder, each with that folder.

        Those that have since come in under another name have moved, and do not count.
        """
        query = """SELECT key FROM images AS old
            WHERE key NOT IN (SELECT key FROM seen) AND NOT EXISTS (
                SELECT 1 FROM images AS new WHERE new.sha256 = old.sha256
                AND new.id > ? AND new.key IN (SELECT key FROM seen))"""
        self.roots.look_again()
        rows = self.catalogue.sql.execute(
            query, [self.catalogue.about.get("settled", 0)]
        )
        return {key: folder for (key,) in rows if (folder := self.roots.away(key))}

    def _drop_the_gone(self, prune: bool) -> tuple[int, int]:
        """Drops the files that are gone, and returns their count and the new total.

        Named arrays stay, and numbered arrays go only if a new list of arrays was
        given.
        """
        catalogue, roots = self.catalogue, self.roots
        numbered = any(isinstance(json.loads(key[1:]), int) for key in self.given.held)
        query = "SELECT key FROM images WHERE key NOT IN (SELECT key FROM seen)"
        with catalogue.transaction(writes=True):
            away = {} if prune else self.away()
            gone = [
                key
                for (key,) in catalogue.sql.execute(query)
                if key not in away
                if not key.startswith(IN_MEMORY_PREFIX)
                or (numbered and key[1:].isdigit())
            ]
            removed = catalogue.remove(gone)
            catalogue.note(settled=catalogue.value("SELECT max(id) FROM images") or 0)
        if away:
            log.warning(
                "Missing or empty, as on an unplugged drive: %s. The index keeps %s "
                "from there. If they moved, give their new place. --prune drops them.",
                *(roots.named(set(away.values())), plural(len(away), "image")),
            )
        return removed, catalogue.about["images"]


def _encode(
    sources: Sequence[ImageSource],
    signature_encoder: SignatureEncoder,
    runtime: Runtime,
    found: list[Any] | None,
) -> list[Any]:
    """Each image's height, width and signature, or else why it cannot be read."""
    made = []
    if mine := [sources[row] for row in parallel.host_share(len(sources))]:
        validator = ImageValidator(
            mine, signature_encoder.encoder.preprocessing, runtime, found is not None
        )
        for row, signature in enumerate(signature_encoder.of(validator, runtime)):
            result = validator.results[row]
            made.append(result.fault or (*result.size, signature.tobytes()))
            if found is not None:
                found.append(result.thumbnail)
    return parallel.gather_lists(made)
