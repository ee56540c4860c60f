"""Holds training features, in memory or on disk."""

import contextlib
import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from bvwc_jax.files import replacing
from bvwc_jax.numerics import aligned_zeros
from bvwc_jax.progress import log


def collect(features: Iterable[np.ndarray], length: int, width: int) -> np.ndarray:
    """Gathers streamed features into one [length, width] array."""
    result = aligned_zeros(length, width)
    for row, feature in zip(result, features, strict=True):
        row[:] = feature
    return result


class FeatureFile:
    """Rows of float32 on disk. A slice maps only its own rows into memory."""

    def __init__(self, path: Path, length: int, width: int) -> None:
        self._path, self.shape = path, (length, width)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        shape = (stop - start, self.shape[1])
        if not shape[0]:
            return np.empty(shape, np.float32)
        offset = 4 * start * shape[1]
        return np.asarray(np.memmap(self._path, np.float32, "r", offset, shape))

    @property
    def complete(self) -> bool:
        """Whether the file is there, with every row."""
        size = 4 * math.prod(self.shape)
        return self._path.is_file() and self._path.stat().st_size == size

    def write(self, features: Iterable[np.ndarray]) -> None:
        """Streams all the rows to the file."""
        with replacing(self._path) as temporary, temporary.open("wb") as file:
            for feature in features:
                file.write(feature.data)


Features = np.ndarray | FeatureFile


@contextlib.contextmanager
def holding(
    stream: Iterable[np.ndarray],
    length: int,
    width: int,
    memory_gb: float,
    kept_at: Path | None = None,
) -> Iterator[Features]:
    """Streamed features: on disk if they exceed the budget or must be kept."""
    gigabytes = 4 * length * width / 1e9
    if gigabytes <= memory_gb and kept_at is None:
        yield collect(stream, length, width)
        return
    with tempfile.TemporaryDirectory(prefix="bvwc-") as scratch:
        path = kept_at or Path(scratch, "features")
        file = FeatureFile(path, length, width)
        if gigabytes > memory_gb:
            log.info("%.1f GB of features go to %s", gigabytes, path.parent)
        if file.complete:
            log.info("Reusing the finished stage features")
        else:
            file.write(stream)
        yield file
