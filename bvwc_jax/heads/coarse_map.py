"""A low-resolution map, and its interpolation to the size of an image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array


class CoarseMap(NamedTuple):
    """[rows, columns] `values`, of which the first `extent` cells span the image."""

    values: Any
    extent: Any

    def at(self, shape: Sequence[int]) -> Any:
        """Interpolates the map to a (height, width), in NumPy or in JAX."""
        values = self.values
        xp: Any = np if isinstance(values, np.ndarray) else jnp
        for axis in (1, 0):
            extent, length = self.extent[axis], xp.asarray(shape[axis], np.float32)
            centres = (xp.arange(shape[axis], dtype=np.float32) + 0.5) / length
            centres = (centres * extent - 0.5).clip(0, xp.ceil(extent) - 1)
            before = xp.floor(centres)
            low, high = (
                values.take(x.astype(np.int32), axis, mode="clip")
                for x in (before, xp.ceil(centres))
            )
            values = low + (high - low) * xp.expand_dims(centres - before, 1 - axis)
        return values

    @property
    def inside(self) -> Array:
        """Which cells lie in the image."""
        rows, columns = map(jnp.arange, self.values.shape)
        return (rows < self.extent[0])[:, None] & (columns < self.extent[1])
