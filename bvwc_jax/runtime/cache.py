"""Remembers finished stages, keyed by content and config."""

import dataclasses
import hashlib
import json
import marshal
import types
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bvwc_jax.files import PathLike, as_path, check_writable, replacing
from bvwc_jax.progress import log
from bvwc_jax.runtime import parallel
from bvwc_jax.stages import Stage

# Raise this when a stage's result changes for the same input.
_VERSION = 4

Arrays = dict[str, Any]


def fingerprint(*parts: Any) -> str:
    """A short hash of JSON values, arrays, and settings with their stages' code."""

    def plain(value: Any) -> Any:
        if isinstance(value, Stage):
            return [type(value).__name__, getattr(value, "source", None), vars(value)]
        if isinstance(value, types.CodeType):
            # Later versions of the format depend on reference counts.
            return hashlib.sha256(marshal.dumps(value, 2)).hexdigest()
        if dataclasses.is_dataclass(value):
            return vars(value)
        array = np.ascontiguousarray(value)
        return [array.shape, hashlib.sha256(array.data).hexdigest()]

    text = json.dumps(parts, sort_keys=True, default=plain)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


class Cache:
    """Keeps results in memory and, given a work folder, on disk."""

    def __init__(self, workdir: PathLike | None = None) -> None:
        self.folder = None if workdir is None else as_path(workdir) / "cache"
        self._memory: dict[str, Arrays] = {}
        if self.folder:
            check_writable(self.folder / "stage")

    def path(self, name: str, inputs: Any, suffix: str) -> Path | None:
        """Where a stage's result belongs, if there is a work folder."""
        digest = self.folder and fingerprint(_VERSION, inputs)
        return self.folder and self.folder / f"{name}-{digest}{suffix}"

    def run(self, name: str, inputs: Any, compute: Callable[[], Arrays]) -> Arrays:
        """The named arrays that `compute` gives, or gave before for these inputs."""
        key, path = fingerprint(name, inputs), self.path(name, inputs, ".npz")
        if key not in self._memory:
            stored = _read(path)
            # A stage needs every host, so one that lacks it makes all repeat it.
            if all(parallel.gather_lists([bool(stored)])):
                log.info("Reusing the finished stage %s", name)
            else:
                stored = {k: np.asarray(v) for k, v in compute().items()}
                if path and stored:
                    with replacing(path) as temporary:
                        np.savez(temporary, allow_pickle=False, **stored)
            self._memory[key] = stored
        return self._memory[key]


def _read(path: Path | None) -> Arrays:
    if path is None:
        return {}
    try:
        with path.open("rb") as file, np.load(file) as stored:
            return dict(stored)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return {}  # Missing or damaged: the stage runs again.
