"""Where an index looks for its images, what it leaves out, and what is away."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from bvwc_jax.core.errors import some
from bvwc_jax.data import walk
from bvwc_jax.host.progress import log
from bvwc_jax.retrieval.catalogue import Catalogue
from bvwc_jax.retrieval.collection import (
    HELD,
    content_hash,
    key_of,
    name_of_key,
    path_of,
)

_TRIED = 12


def base_of(catalogue: Catalogue, folder: Path) -> Path:
    """Where keys lead from: the index's folder, if its images have come along.

    Another folder can have the same names, so their content decides.
    """
    if (old := Path(catalogue.about.get("base", folder))) == folder:
        return folder
    last = catalogue.value("SELECT max(id) FROM images") or 0
    query = "SELECT key, sha256 FROM images WHERE id >= ? AND +key >= x'01' LIMIT 1"
    starts = np.linspace(0, last, _TRIED, dtype=int).tolist()
    files = dict(row for at in starts for row in catalogue.sql.execute(query, [at]))

    def evidence(base: Path) -> int:
        found = ((content_hash(path_of(key, base)), own) for key, own in files.items())
        return sum(1 if digest == own else -1 for digest, own in found if digest)

    # A copy of both may have changed since, and a stranger may share a few photos.
    return folder if 3 * evidence(folder) >= max(evidence(old), 1) else old


class Roots:
    """The files and folders that were given, each with its globs.

    Attributes:
      base: Where keys lead from.
      globs: By each root's key.
    """

    def __init__(self, base: Path, globs: Mapping[str, Sequence[str]]) -> None:
        self.base, self.globs = base, {root: list(own) for root, own in globs.items()}
        self._vacancies: dict[Path, Path | None] = {}

    def add(self, paths: Sequence[Path], globs: Sequence[str]) -> None:
        """New globs join the earlier ones: of these paths, or with none, of all."""
        given = [os.fsdecode(key_of(path, self.base)) for path in paths]
        # A new root may be the new place of one that is gone.
        inherited = [x for root in self.vacant for x in self.globs[root]]
        for root in given or list(self.globs):
            self.globs[root] = list(
                dict.fromkeys([*self.globs.get(root, inherited), *globs])
            )
        for name in ("_filters", "_paths"):
            vars(self).pop(name, None)
        for path, root in zip(paths, given, strict=True):
            if self.excludes(os.fsencode(root)):
                log.warning(
                    "%s is left out by an earlier glob. --clear_exclude forgets those.",
                    path,
                )

    @property
    def vacant(self) -> list[str]:
        """The roots that are missing, or empty folders."""
        return [x for x in self.globs if _is_vacant(path_of(x, self.base))]

    @functools.cached_property
    def _paths(self) -> dict[Path, list[str]]:
        return {path_of(root, self.base): own for root, own in self.globs.items()}

    @functools.cached_property
    def _filters(self) -> dict[Path, list[str]]:
        return {path: own for path, own in self._paths.items() if own}

    def excludes(self, key: bytes) -> bool:
        """A root's globs hold for its files, even if another root leads to them."""
        if not self._filters or key.startswith(HELD):
            return False
        path = path_of(key, self.base)
        above = (x for x in path.parents if x in self._filters)
        return any(
            walk.is_excluded(path.relative_to(x), self._filters[x]) for x in above
        )

    def away(self, key: bytes) -> Path | None:
        """The missing or empty folder that a file was in, as on an unplugged drive."""
        if key.startswith(HELD) or self.excludes(key):
            return None
        return self._vacancy(path_of(key, self.base).parent)

    def _vacancy(self, folder: Path) -> Path | None:
        if folder not in self._vacancies:
            if not _is_vacant(folder):
                self._vacancies[folder] = None
            else:
                top = folder in self._paths or folder == folder.parent
                self._vacancies[folder] = (
                    not top and self._vacancy(folder.parent)
                ) or folder
        return self._vacancies[folder]

    def look_again(self) -> None:
        """Forgets which folders were found vacant."""
        self._vacancies.clear()

    def named(self, folders: Iterable[Path]) -> str:
        """A few of them, for a message."""
        return some([name_of_key(os.fsencode(x), self.base) for x in sorted(folders)])


def _is_vacant(path: Path) -> bool:
    """A folder that cannot be listed counts too."""
    try:
        return not path.is_file() and not walk.entries(path)
    except OSError:
        return True
