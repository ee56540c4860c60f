"""Keeps finished stages of training, keyed by their data, settings and code."""

import dataclasses
import functools
import hashlib
import json
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bvwc_jax.core.definitions import class_digest, method_digest
from bvwc_jax.core.stages import Stage
from bvwc_jax.descriptors.pretrained import Weights
from bvwc_jax.host import files
from bvwc_jax.host.files import PathLike, as_path, check_writable, replacing
from bvwc_jax.host.progress import log
from bvwc_jax.runtime import parallel

Arrays = dict[str, Any]


def fingerprint(*parts: Any) -> str:
    """A short hash of JSON values, arrays, and settings with their stages' code."""

    def constant(value: Any) -> Any:
        if isinstance(value, frozenset):  # Its order differs between processes.
            return sorted(map(repr, value))
        return value if isinstance(value, types.CodeType) else repr(value)

    def plain(value: Any) -> Any:
        if isinstance(value, Stage):
            code = class_digest(type(value)), getattr(value, "source", None)
            return [code, vars(value)]
        if isinstance(value, Weights):
            return value.sha256
        if isinstance(value, types.CodeType):
            constants = map(constant, value.co_consts)
            return [value.co_code.hex(), value.co_names, *constants]
        if dataclasses.is_dataclass(value):
            return vars(value)
        array = np.ascontiguousarray(value)
        return [array.shape, hashlib.sha256(array.data).hexdigest()]

    text = json.dumps(parts, sort_keys=True, default=plain)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


@functools.cache
def package_hash() -> str:
    """Returns a hash of all the package's source files."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return fingerprint(
        [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
    )


class Cache:
    """Keeps results in memory and, given a work folder, on disk."""

    def __init__(self, workdir: PathLike | None = None) -> None:
        self.folder = None if workdir is None else as_path(workdir) / "cache"
        self._memory: dict[str, Arrays] = {}
        self.code = self.folder and (package_hash(), method_digest())
        if self.folder:
            check_writable(self.folder / "stage")

    def check_room(self, size: float) -> None:
        """Raises `InputError` if the disk lacks room for uncached features."""
        if self.folder and not any(self.folder.glob("features-*")):
            advice = "Give a --workdir on a larger disk."
            files.check_room(self.folder / "stage", size, advice)

    def path(self, name: str, inputs: Any, suffix: str) -> Path | None:
        """Where a stage's result belongs, if there is a work folder."""
        digest = self.folder and fingerprint(self.code, inputs)
        return self.folder and self.folder / f"{name}-{digest}{suffix}"

    def has(self, name: str, inputs: Any) -> bool:
        """Whether every host seems to have finished this stage."""
        path = self.path(name, inputs, ".npz")
        here = fingerprint(name, inputs) in self._memory or bool(path and path.exists())
        return all(parallel.gather_lists([here]))

    def run(self, name: str, inputs: Any, compute: Callable[[], Arrays]) -> Arrays:
        """The named arrays that `compute` gives, or gave before for these inputs."""
        key, path = fingerprint(name, inputs), self.path(name, inputs, ".npz")
        if key not in self._memory:
            stored = _read(path)
            # A stage runs on all hosts together, so if one lacks the result, all repeat
            # it.
            if all(parallel.gather_lists([bool(stored)])):
                log.info("Reusing the finished stage %s", name)
            else:
                stored = {key: np.asarray(value) for key, value in compute().items()}
                _write(path, stored)
            self._memory[key] = stored
        return self._memory[key]

    def stored(self, name: str, inputs: Any) -> Arrays:
        """Returns the arrays that were stored for these inputs, or an empty dict."""
        if self.folder:
            return _read(self.path(name, inputs, ".npz"))
        return self._memory.get(fingerprint(name, inputs), {})

    def store(self, name: str, inputs: Any, arrays: Arrays) -> None:
        """Stores arrays in the work folder, or in memory if there is none."""
        if self.folder:
            _write(self.path(name, inputs, ".npz"), arrays)
        else:
            self._memory[fingerprint(name, inputs)] = arrays


def _write(path: Path | None, arrays: Arrays) -> None:
    if path and arrays:
        with replacing(path) as file:
            np.savez(file, np.array(sorted(arrays)), allow_pickle=False, **arrays)


def _read(path: Path | None) -> Arrays:
    if path is None:
        return {}
    try:
        with path.open("rb") as file:
            stored = files.read_arrays(file)
        # No checksum covers a zip's list of members, so the first member repeats it.
        if stored.pop("arr_0").tolist() == sorted(stored):
            return stored
    except FileNotFoundError:
        return {}
    except Exception:  # zipfile and NumPy raise many kinds for a bad file.
        pass
    log.warning("%s is damaged, so its stage runs again.", path)
    return {}
