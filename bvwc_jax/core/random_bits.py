"""Random numbers made by hashing, which are the same in NumPy and in JAX.

They cost next to nothing to compile.
"""

from typing import Any

import jax
import numpy as np
from jax import Array

from bvwc_jax.core.types import AnyArray


def seed_of(key: Array | np.ndarray) -> Any:
    """Returns a [1] uint32 seed for a random key. A NumPy key gives a NumPy array."""
    words = key if isinstance(key, np.ndarray) else jax.random.key_data(key)
    return random_bits(words[:1], words[-1:])


def random_bits(seed: AnyArray, *numbers: Any) -> AnyArray:
    """Hashes integers to uint32, by MurmurHash3's finaliser. Arrays broadcast."""
    for number in numbers:
        number = np.array([number]) if isinstance(number, int) else number
        seed = seed + number.astype(np.uint32) * np.uint32(0x9E3779B9) + np.uint32(1)
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
            seed = (seed ^ (seed >> shift)) * np.uint32(factor)
        seed = seed ^ (seed >> 16)
    return seed
