"""Finds the file that a manifest means, if its name is spelled a little differently."""

import collections
import os
import urllib.parse
from pathlib import Path

from bvwc_jax.core.errors import require, some
from bvwc_jax.datasets.listing import folded, is_image
from bvwc_jax.host.files import as_path


class Locator:
    """Allows for accents, case and a missing extension, listing each folder once."""

    def __init__(self, root: Path, *, moved: bool) -> None:
        """With `moved`, it also drops leading folders from another machine's paths."""
        self._root, self._moved = root, moved
        self._dropped: dict[int, list[int]] = {}
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def __call__(self, text: str) -> Path:
        """The file; if there is none, the path as it is written."""
        written = text.replace("\\", "/")
        path = Path(os.path.normpath(self._root / as_path(written)))
        if (found := self._find(path, False)) or not self._moved:
            return found or path
        # Label Studio writes addresses, such as /data/local-files/?d=a%20b.png.
        for spelling in (written, urllib.parse.unquote(written.rpartition("?d=")[2])):
            parts = spelling.strip("/").split("/")
            # Drop the same number of folders from every path. Otherwise a missing file
            # could match another of the same name.
            depths = self._dropped.get(len(parts), range(len(parts)))
            for depth in depths:
                end = Path(os.path.normpath(Path(self._root, *parts[depth:])))
                if found := self._find(end, False):
                    self._dropped[len(parts)] = [depth]
                    return found
        return path

    def _find(self, path: Path, is_folder: bool) -> Path | None:
        has_kind = os.path.isdir if is_folder else os.path.isfile
        if has_kind(path):
            return path
        folder = path.parent != path and self._find(path.parent, True)
        if not folder:
            return None
        matches = self._listing(folder).get(folded(path.name), [])
        matches = list(filter(has_kind, matches))
        require(len(matches) < 2, f"{path} could be any of {some(matches)}")
        return matches[0] if matches else None

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            names = self._listings[folder] = collections.defaultdict(list)
            for entry in sorted(folder.iterdir()):
                names[folded(entry.name)].append(entry)
                if is_image(entry):
                    names[folded(entry.stem)].append(entry)
        return self._listings[folder]
