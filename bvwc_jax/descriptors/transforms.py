"""RootSIFT, whitening and appended position."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.numerics import (
    Scalar,
    as_float,
    matmul,
    safe_divide,
    safe_sqrt,
    squared_norm,
)
from bvwc_jax.settings import Settings, require, setting
from bvwc_jax.solvers import principal_axes

# Directions with less than this share of the largest variance are mostly noise.
_RIDGE = 1e-4


class Whitening(NamedTuple):
    """A [d] mean and a [d, dim] matrix."""

    mean: Array
    matrix: Array


@jax.jit
def root_sift(descriptors: Array) -> Array:
    """Returns the signed square roots of [n, d] rows, each at its old length.

    For rows of length 1, that is Arandjelović and Zisserman's √(x / Σx). The
    short rows of flat patches stay short.
    """
    chex.assert_rank(descriptors, 2)
    descriptors = as_float(descriptors)
    sizes = jnp.abs(descriptors)
    scale = safe_divide(squared_norm(sizes, keepdims=True), sizes.sum(1, keepdims=True))
    return jnp.sign(descriptors) * safe_sqrt(sizes * scale)


@functools.partial(jax.jit, static_argnames="dim")
def fit_whitening(descriptors: Array, dim: int, *, strength: Scalar = 1.0) -> Whitening:
    """Finds the principal axes, scaled so that the mean squared length becomes 1.

    Args:
      descriptors: [n, d].
      dim: Axes to keep, at most d. Static.
      strength: 1 gives every axis the same variance, and 0 is plain PCA.

    Returns:
      The [d] `mean` and the [d, dim] `matrix`.
    """
    chex.assert_rank(descriptors, 2)
    chex.assert_scalar_in(dim, 1, descriptors.shape[1])
    descriptors = as_float(descriptors)
    axes = principal_axes(descriptors, dim)
    variances = matmul(descriptors, axes).var(0) + 1e-12
    gains = (variances + _RIDGE * variances.max()) ** (-strength / 2)
    gains *= lax.rsqrt(jnp.maximum(jnp.sum(variances * gains**2), 1e-8))
    return Whitening(descriptors.mean(0), axes * gains)


@functools.partial(jax.jit, static_argnames="normalize")
def whiten(
    descriptors: Array, whitening: Whitening, *, normalize: bool = True
) -> Array:
    """Returns the [n, dim] whitened rows; with `normalize`, each of length 1."""
    chex.assert_shape(descriptors, (None, len(whitening.mean)))
    points = matmul(as_float(descriptors) - whitening.mean, whitening.matrix)
    if normalize:
        points *= lax.rsqrt(squared_norm(points, keepdims=True) + 1e-8)
    return points


def append_position(
    descriptors: Array,
    positions: Array,
    size: Array | Sequence[int],
    *,
    weight: Scalar = 1.0,
) -> Array:
    """Adds two columns: each patch's (row, column) within [-½, ½], times `weight`.

    Args:
      descriptors: [n, d].
      positions: [n, 2], as in `Patches`.
      size: The image's (height, width), or [n, 2] with one for each row.
      weight: How much position counts, against descriptors of length 1.

    Returns:
      [n, d + 2].
    """
    chex.assert_rank(descriptors, 2)
    chex.assert_shape(positions, (len(descriptors), 2))
    centred = (as_float(positions) - 0.5) / as_float(size) - 0.5
    return jnp.hstack([as_float(descriptors), weight * centred])


class Transform(Settings):
    """What is done to descriptors before coding, in this order."""

    section = "transform"

    root: bool = False
    whiten_dim: int = setting(0, least=0)
    whiten_strength: float = setting(1.0, least=0, most=1)
    normalize: bool = True
    position: float = setting(0.0, least=0)

    @property
    def changes_nothing(self) -> bool:
        """Whether descriptors pass as they are."""
        return not (self.root or self.whiten_dim or self.position)

    def width(self, descriptor_width: int) -> int:
        """The length of a transformed descriptor."""
        require(
            self.whiten_dim <= descriptor_width,
            "transform.whiten_dim is at most the descriptor's width, "
            f"{descriptor_width}.",
        )
        return (self.whiten_dim or descriptor_width) + 2 * bool(self.position)

    def learn(self, descriptors: Array) -> Whitening:
        """The whitening of these descriptors."""
        rooted = root_sift(descriptors) if self.root else descriptors
        return fit_whitening(rooted, self.whiten_dim, strength=self.whiten_strength)

    def __call__(
        self, descriptors: Array, positions: Array, size: Array, whitening: Whitening
    ) -> Array:
        """Transforms [n, d] rows. The other arguments are those of the steps."""
        if self.root:
            descriptors = root_sift(descriptors)
        if self.whiten_dim:
            descriptors = whiten(descriptors, whitening, normalize=self.normalize)
        if self.position:
            return append_position(descriptors, positions, size, weight=self.position)
        return descriptors
