"""Holds the training features, in memory if they fit and otherwise on disk."""

import contextlib
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from bvwc_jax.core.numerics import aligned_zeros
from bvwc_jax.host.files import cache_folder, check_room, naming, replacing
from bvwc_jax.host.progress import log

_IN_MEMORY = ("tmpfs", "ramfs")
_CHUNK_BYTES = 1 << 24


def collect(features: Iterable[np.ndarray], length: int, width: int) -> np.ndarray:
    """Gathers streamed features into one [length, width] array."""
    result = aligned_zeros(length, width)
    for row, feature in zip(result, features, strict=True):
        row[:] = feature
    return result


class FeatureFile:
    """Rows of float32 on disk. A slice maps only its own rows into memory."""

    def __init__(self, file: IO[bytes], length: int, width: int) -> None:
        self._file, self.shape = file, (length, width)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        shape = (stop - start, self.shape[1])
        if not shape[0]:
            return np.empty(shape, np.float32)
        offset = 4 * start * shape[1]
        return np.asarray(np.memmap(self._file, np.float32, "r", offset, shape))


Features = np.ndarray | FeatureFile


def _write(file: IO[bytes], features: Iterable[np.ndarray]) -> None:
    checksum = 0
    for feature in features:
        file.write(feature.data)
        checksum = zlib.crc32(feature.data, checksum)
    file.write(checksum.to_bytes(4))
    file.flush()


def _is_whole(path: Path, size: int) -> bool:
    if not path.is_file():
        return False
    checksum = 0
    with path.open("rb") as file:
        for start in range(0, size, _CHUNK_BYTES):
            checksum = zlib.crc32(file.read(min(_CHUNK_BYTES, size - start)), checksum)
        if file.read(5) == checksum.to_bytes(4):
            return True
    log.warning("%s is damaged, so its stage runs again.", path)
    return False


def _spill_folder() -> Path:
    """Returns a folder on a disk: the temporary folder, unless that is in RAM."""
    import psutil  # Slow to import, and not needed to predict.

    folder = Path(tempfile.gettempdir()).resolve()
    kinds = {x.mountpoint: x.fstype for x in psutil.disk_partitions(all=True)}
    mount = next((x for x in map(str, (folder, *folder.parents)) if x in kinds), "")
    return cache_folder() if kinds.get(mount) in _IN_MEMORY else folder


def check_spill(length: int, width: int, memory_gb: float) -> None:
    """Fails now if features that exceed the budget would not fit on disk either."""
    if (size := 4 * length * width) > 1e9 * memory_gb:
        advice = "give a --workdir on a larger disk, or raise runtime.memory_gb."
        check_room(_spill_folder() / "features", size, f"For the features, {advice}")


@contextlib.contextmanager
def holding(
    stream: Iterable[np.ndarray],
    length: int,
    width: int,
    memory_gb: float,
    kept_at: Path | None = None,
) -> Iterator[Features]:
    """Collects streamed features, in a file if they are too many or must be kept."""
    size = 4 * length * width
    if kept_at:
        if _is_whole(kept_at, size):
            log.info("Reusing the finished stage features")
        else:
            check_room(kept_at, size, "Give the features a --workdir on a larger disk.")
            with replacing(kept_at) as file:
                _write(file, stream)
        with kept_at.open("rb") as file:
            yield FeatureFile(file, length, width)
    elif size <= 1e9 * memory_gb:
        yield collect(stream, length, width)
    else:
        check_spill(length, width, memory_gb)
        (folder := _spill_folder()).mkdir(parents=True, exist_ok=True)
        log.info("%.1f GB of features go to %s", size / 1e9, folder)
        # It has no name, so not even a kill can leave it behind.
        with naming(folder), tempfile.TemporaryFile(dir=folder) as file:
            _write(file, stream)
            yield FeatureFile(file, length, width)
