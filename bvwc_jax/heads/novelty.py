"""Measures how unlike the training images a new image is."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.core.numerics import matmul, safe_divide, squared_norm
from bvwc_jax.encoder.summary import ImageSummary

_FAR_OUT = 3


class Gaussian(NamedTuple):
    """A mean, the main axes about it, and the variance in every other direction."""

    mean: Any
    axes: Any
    ridge: Any

    def distance(self, point: Array) -> Array:
        """Returns the logarithm of one plus the squared Mahalanobis distance."""
        chex.assert_equal_shape([point, self.mean])
        apart = point - self.mean
        squares = squared_norm(apart) - squared_norm(matmul(self.axes, apart))
        return jnp.log1p(jnp.maximum(squares, 0) / self.ridge)


class Novelty(NamedTuple):
    """What held-out training images were like.

    Attributes:
      usage: Where their summaries' `usage` lies.
      moments: And their `moments`.
      zeros: For each of the `measures`, the value that counts as 0.
      deviations: And its standard deviation.
      held_out: Their own novelties, in rising order.
      palettes: [n, 81] some of their `palette`s, if colour is read. The distance to
        the nearest is one more measure.
    """

    usage: Gaussian
    moments: Gaussian
    zeros: Any = None
    deviations: Any = None
    held_out: Any = None
    palettes: Any = None

    @classmethod
    def named(cls, arrays: Mapping[str, Any]) -> "Novelty":
        """The reverse of `arrays`."""

        def field(part: str) -> Gaussian | np.ndarray | None:
            parts = [arrays.get(f"{part}_{name}") for name in Gaussian._fields]
            return arrays.get(part) if parts[0] is None else Gaussian._make(parts)

        return cls._make(map(field, cls._fields))

    def arrays(self) -> dict[str, Any]:
        """Returns its arrays by name, for saving."""
        leaves = jax.tree.leaves_with_path(self)
        return {"_".join(key.name for key in path): x for path, x in leaves}

    def measures(self, image: ImageSummary, uncertainty: Array) -> Array:
        """Returns 7 measures of an image, or 8 with colour. Higher is more unusual."""
        # The angle sees too few words, and the Gaussian an unknown mix of them.
        usual = safe_divide(self.usage.mean, jnp.linalg.norm(self.usage.mean))
        words = 1 - matmul(image.usage, usual), self.usage.distance(image.usage)
        blur = -jnp.log(image.texture[1] + 1e-3)
        moments = self.moments.distance(image.moments)
        colors = (
            []
            if self.palettes is None
            else [1 - matmul(self.palettes, image.palette).max()]
        )
        return jnp.hstack([uncertainty, *words, moments, image.texture, blur, *colors])

    def join(self, measures: Array) -> Array:
        """About how many standard deviations out the worst of the measures is."""
        # A soft maximum: any one measure can raise the alarm, and several add up.
        halves = (measures - self.zeros) / self.deviations / 2
        return 2 * jax.nn.logsumexp(halves, -1) - 2

    @property
    def far_out(self) -> np.ndarray:
        """A novelty that no image of the known kinds is expected to reach."""
        return np.array(np.quantile(self.held_out, 0.95) + _FAR_OUT, np.float32)
