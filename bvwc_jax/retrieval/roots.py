"""Tracks the folders of an index, what each excludes, and which are missing."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from bvwc_jax.core.errors import some
from bvwc_jax.datasets import listing
from bvwc_jax.host.progress import log
from bvwc_jax.retrieval.collection import (
    IN_MEMORY_PREFIX,
    key_of,
    name_of_key,
    path_of,
)


class Roots:
    """The files and folders that were given, each with its globs.

    Attributes:
      base: The folder that keys are relative to.
      globs: The globs to exclude, by each root's key.
    """

    def __init__(self, base: Path, globs: Mapping[str, Sequence[str]]) -> None:
        self.base, self.globs = (
            base,
            {root: list(excluded) for root, excluded in globs.items()},
        )
        self._vacancies: dict[Path, Path | None] = {}

    def add(
        self,
        paths: Sequence[Path],
        globs: Sequence[str],
        is_new_place: Callable[[str, Path], bool],
    ) -> None:
        """Adds paths and globs. With no paths, the globs apply to all roots."""
        given = [os.fsdecode(key_of(path, self.base)) for path in paths]
        gone = [root for root in self.vacant if self.globs[root]]
        for path, root in zip(paths, given, strict=True):
            if root not in self.globs:  # A folder that has moved keeps its globs.
                former = (old for old in gone if is_new_place(old, path))
                self.globs[root] = [x for old in former for x in self.globs[old]]
        for root in given or list(self.globs):
            self.globs[root] = list(dict.fromkeys([*self.globs[root], *globs]))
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
        return [root for root in self.globs if _is_vacant(path_of(root, self.base))]

    @functools.cached_property
    def _paths(self) -> dict[Path, list[str]]:
        return {path_of(root, self.base): globs for root, globs in self.globs.items()}

    @functools.cached_property
    def _filters(self) -> dict[Path, list[str]]:
        return {path: globs for path, globs in self._paths.items() if globs}

    def excludes(self, key: bytes) -> bool:
        """Whether a glob of any folder above this file leaves it out."""
        if not self._filters or key.startswith(IN_MEMORY_PREFIX):
            return False
        path = path_of(key, self.base)
        above = (parent for parent in path.parents if parent in self._filters)
        return any(
            listing.is_excluded(path.relative_to(x), self._filters[x]) for x in above
        )

    def away(self, key: bytes) -> Path | None:
        """The missing or empty folder that a file was in, as on an unplugged drive."""
        if key.startswith(IN_MEMORY_PREFIX) or self.excludes(key):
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
        """Names a few of these folders, for a message."""
        return some(
            [name_of_key(os.fsencode(folder), self.base) for folder in sorted(folders)]
        )


def _is_vacant(path: Path) -> bool:
    """Whether it holds no image. A mount point may have a marker, or empty folders."""
    try:
        return not path.is_file() and not any(map(listing.is_image, listing.walk(path)))
    except OSError:
        return True
