"""Measures how unlike the training images a new image is."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.core.numerics import matmul, safe_divide, squared_norm
from bvwc_jax.core.types import AnyArray
from bvwc_jax.encoder.summary import ImageSummary

_OUTLIER_DEVIATIONS = 3


class Gaussian(NamedTuple):
    """A mean, the main axes about it, and the variance in every other direction."""

    mean: AnyArray
    axes: AnyArray
    ridge: AnyArray

    def distance(self, point: Array) -> Array:
        """Returns the logarithm of one plus the squared Mahalanobis distance."""
        chex.assert_equal_shape([point, self.mean])
        apart = point - self.mean
        squares = squared_norm(apart) - squared_norm(matmul(self.axes, apart))
        return jnp.log1p(jnp.maximum(squares, 0) / self.ridge)


class Novelty(NamedTuple):
    """The statistics of held-out training images, against which novelty is measured.

    Attributes:
      usage: A Gaussian fitted to their word histograms.
      moments: A Gaussian fitted to their descriptors' means and deviations.
      zeros: For each of the `measures`, the value that counts as not novel.
      deviations: The standard deviation of each measure.
      held_out: Their own novelties, in rising order.
      palettes: [n, 81] a sample of their colour histograms, if colour is read. The
        distance to the nearest is one more measure.
    """

    usage: Gaussian
    moments: Gaussian
    zeros: Any = None
    deviations: Any = None
    held_out: Any = None
    palettes: Any = None

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> "Novelty":
        """Builds one from the result of `arrays`."""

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
        # The cosine detects images that use too few words, and the Gaussian detects an
        # unusual mix of words.
        usual = safe_divide(
            jnp.asarray(self.usage.mean), jnp.linalg.norm(self.usage.mean)
        )
        words = 1 - matmul(image.usage, usual), self.usage.distance(image.usage)
        blur = -jnp.log(image.texture[1] + 1e-3)
        moments = self.moments.distance(image.moments)
        colors = (
            []
            if self.palettes is None
            else [1 - matmul(self.palettes, image.palette).max()]
        )
        return jnp.hstack([uncertainty, *words, moments, image.texture, blur, *colors])

    def combine(self, measures: Array) -> Array:
        """Combines the measures into one novelty, in standard deviations."""
        # A soft maximum: any one measure can raise the alarm, and several add up.
        halves = (measures - self.zeros) / self.deviations / 2
        return 2 * jax.nn.logsumexp(halves, -1) - 2

    @property
    def outlier_threshold(self) -> np.ndarray:
        """The novelty above which an image is very unlikely to be of a known kind."""
        return np.array(
            np.quantile(self.held_out, 0.95) + _OUTLIER_DEVIATIONS, np.float32
        )
