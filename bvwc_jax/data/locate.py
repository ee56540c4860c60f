"""Finds the file that a manifest means, where it spells the name a little otherwise."""

import collections
import os
import urllib.parse
from pathlib import Path

from bvwc_jax.data.walk import folded, is_image
from bvwc_jax.files import as_path
from bvwc_jax.progress import some
from bvwc_jax.settings import require


class Locator:
    """Allows for accents, case and a missing extension, listing each folder once."""

    def __init__(self, root: Path, *, moved: bool) -> None:
        """`moved` also tries the ends of a path that was another machine's."""
        self._root, self._moved = root, moved
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def __call__(self, text: str) -> Path:
        """The file; if there is none, the path as it is written."""
        spellings = [text.replace("\\", "/")]
        candidates = [self._root / as_path(spellings[0])]
        if self._moved:
            # Label Studio writes addresses, such as /data/local-files/?d=a%20b.png.
            spellings.append(urllib.parse.unquote(spellings[0].rpartition("?d=")[2]))
            for parts in (each.strip("/").split("/") for each in spellings):
                candidates += [Path(self._root, *parts[i:]) for i in range(len(parts))]
        paths = [Path(os.path.normpath(each)) for each in candidates]
        return next(filter(None, (self._find(x, False) for x in paths)), paths[0])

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
