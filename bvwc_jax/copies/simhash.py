"""SimHash: turns a feature into bits, so that similar features differ in few."""

import io
from typing import NamedTuple

import numpy as np

from bvwc_jax.host.files import npz_bytes, read_arrays


class SimHash(NamedTuple):
    """Centres features, turns them at random, and keeps the signs (Charikar, 2002).

    Attributes:
      mean: [width].
      common: [k, width] directions that many images share, which are damped.
      flips: [turns, width] of ±1. Each, followed by a cosine transform, is a rotation.
      kept: [bits] which of the turned values are kept.
    """

    mean: np.ndarray
    common: np.ndarray
    flips: np.ndarray
    kept: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, bits: int, damped: int, seed: int) -> "SimHash":
        """Fits a SimHash to sample features.

        Their `damped` strongest axes are shrunk to the size of the next one.
        """
        mean = features.mean(0)
        centred, damped = features - mean, min(damped, len(features) // 6)
        values, vectors = np.linalg.eigh(centred @ centred.T)
        sizes, vectors = np.sqrt(values[::-1].clip(1e-12)), vectors[:, ::-1]
        gains = np.sqrt(1 - sizes[damped] / sizes[:damped]) / sizes[:damped]
        common = (vectors[:, :damped] * gains).T @ centred
        rng, turns = np.random.default_rng(seed), -(-bits // len(mean))
        flips = rng.choice(np.array([-1, 1], np.int8), (turns, len(mean)))
        kept = np.sort(rng.choice(flips.size, bits, replace=False)).astype(np.int32)
        return cls(mean.astype(np.float16), common, flips, kept)

    @classmethod
    def from_bytes(cls, data: bytes) -> "SimHash":
        """The reverse of `to_bytes`."""
        return cls(**read_arrays(io.BytesIO(data)))

    def to_bytes(self) -> bytes:
        """An .npz file's content."""
        return npz_bytes(self._asdict())

    def turned(self, features: np.ndarray) -> np.ndarray:
        """Returns the [..., bits] rotated values whose signs make the signature."""
        import scipy.fft  # Slow to import, and not needed to predict.

        centred = features - self.mean.astype(np.float32)
        damped = centred - centred @ self.common.T @ self.common
        turned = scipy.fft.dct(damped[..., None, :] * self.flips, norm="ortho")
        return turned.reshape(*features.shape[:-1], -1)[..., self.kept]

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """The [..., bits / 8] signatures."""
        return np.packbits(self.turned(features) > 0, axis=-1)


def signs(signatures: np.ndarray) -> np.ndarray:
    """Unpacks [n, bytes] signatures to [n, bits] values of ±1."""
    values = np.unpackbits(signatures, axis=1).astype(np.float32)
    values *= 2
    values -= 1
    return values


def cosines(turned: np.ndarray, signatures: np.ndarray) -> np.ndarray:
    """Estimates the [m, n] cosines between rotated queries and stored signatures."""
    return turned @ signs(signatures).T / (np.abs(turned).sum(1, keepdims=True) + 1e-30)
