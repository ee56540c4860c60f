"""Finds an index's images again after the index or their folders have been moved."""

import collections
import functools
import os
from pathlib import Path
from typing import Any

from bvwc_jax.datasets import listing
from bvwc_jax.retrieval.catalogue import Catalogue
from bvwc_jax.retrieval.collection import (
    IN_MEMORY_PREFIX,
    content_hash,
    path_of,
    relative_key,
)

_TRIED = 12


class Relocation:
    """Tells for each indexed folder whether it moved with the index, or stayed.

    Another folder can have the same names, so their content decides.

    Attributes:
      base: The folder that the keys from `key` are relative to.
      partly_moved: Whether only some folders moved with the index, so keys must change.
    """

    def __init__(self, catalogue: Catalogue, folder: Path) -> None:
        self._catalogue, about = catalogue, catalogue.about
        self._old, self._moved = Path(about.get("base", folder)), dict[Path, bool]()
        self._roots = {path_of(root, self._old) for root in about.get("roots", ())}
        if self._old != folder:
            self._moved = {
                top: self._moved_with_index(files, folder)
                for top, files in self._samples.items()
            }
        self.base = folder if any(self._moved.values()) else self._old
        self.partly_moved = len(set(self._moved.values())) > 1

    def _top(self, path: Path) -> Path:
        """The innermost folder that was given. Single files go by their own folder."""
        above = (x for x in (path, *path.parents) if x in self._roots)
        return next(above, path)

    @functools.cached_property
    def _samples(self) -> dict[Path, dict[bytes, bytes]]:
        """For each `_top`, a few of its files' keys and hashes."""
        top_of = functools.cache(lambda name: self._top(path_of(name, self._old)))
        keys, query = collections.defaultdict(list), "SELECT key FROM images"
        for (key,) in self._catalogue.sql.execute(f"{query} WHERE key >= x'01'"):
            keys[top_of(os.path.dirname(key))].append(key)
        query = "SELECT sha256 FROM images WHERE key = ?"
        return {
            top: {
                x: self._catalogue.value(query, x)
                for x in inside[:: -(-len(inside) // _TRIED)]
            }
            for top, inside in keys.items()
        }

    def _moved_with_index(self, files: dict[bytes, bytes], folder: Path) -> bool:
        def evidence(base: Path) -> int:
            found = (
                (content_hash(path_of(key, base)), file) for key, file in files.items()
            )
            return sum(
                1 if digest == stored else -1 for digest, stored in found if digest
            )

        # The new place needs only a third of the old one's evidence, since a copied
        # collection may have changed. An unrelated folder that shares a few photos has
        # less.
        return 3 * evidence(folder) >= max(evidence(self._old), 1)

    def key(self, stored: bytes) -> bytes:
        """The key of a file or a folder, from the one that the catalogue has."""
        if not self.partly_moved or stored.startswith(IN_MEMORY_PREFIX):
            return stored
        path = path_of(stored, self._old)
        tops = path, self._top(path.parent)
        moved = next((self._moved[top] for top in tops if top in self._moved), False)
        return stored if moved else relative_key(path, self.base)

    def roots(self) -> dict[str, Any]:
        """Returns the catalogue's folders and their globs, under their present keys."""
        stored = self._catalogue.about.get("roots", {}).items()
        return {
            os.fsdecode(self.key(os.fsencode(root))): globs for root, globs in stored
        }

    def save_keys(self) -> None:
        """Stores the new keys. It needs a transaction."""
        self._catalogue.note(roots=self.roots(), base=str(self.base))
        self._catalogue.rename(self.key)

    def is_new_place(self, root: str, path: Path) -> bool:
        """Whether a folder holds files that were under a root of the catalogue."""
        top = path_of(root, self._old)
        known = {
            (os.fsdecode(os.path.basename(key)), digest)
            for folder, files in self._samples.items()
            if folder.is_relative_to(top)
            for key, digest in files.items()
        }
        names = {name for name, _ in known}
        files = (file for file in listing.walk(path) if file.name in names)
        return any((file.name, content_hash(file)) in known for file in files)
