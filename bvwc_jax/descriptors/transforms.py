"""RootSIFT, whitening and appended position."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.codebooks.spectral import principal_axes
from bvwc_jax.numerics import TINY, Scalar, as_float, matmul, squared_norm

# Directions with less than this share of the largest variance are mostly noise.
_RIDGE = 1e-4


class Whitening(NamedTuple):
    """A [d] mean and a [d, dim] matrix."""

    mean: Array
    matrix: Array


@jax.jit
def root_sift(descriptors: Array) -> Array:
    """Takes signed square roots of [n, d] rows, and keeps each row's length.

    For rows of length 1, that is Arandjelović and Zisserman's √(x / Σx). The
    short rows of flat patches stay short.
    """
    chex.assert_rank(descriptors, 2)
    descriptors = as_float(descriptors)
    sizes = jnp.abs(descriptors)
    scale = squared_norm(sizes, keepdims=True) / (sizes.sum(1, keepdims=True) + TINY)
    return jnp.copysign(jnp.sqrt(sizes * scale), descriptors)


@functools.partial(jax.jit, static_argnames="dim")
def fit_whitening(descriptors: Array, dim: int, *, strength: Scalar = 1.0) -> Whitening:
    """Finds the principal axes, scaled so that the mean squared length becomes 1.

    Args:
      descriptors: [n, d].
      dim: Axes to keep, at most d. Static.
      strength: 1 gives every axis the same variance, and 0 is plain PCA.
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
    """Applies a whitening to [n, d] rows; with `normalize`, they then have length 1."""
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
    """
    chex.assert_rank(descriptors, 2)
    chex.assert_shape(positions, (len(descriptors), 2))
    centred = (as_float(positions) - 0.5) / as_float(size) - 0.5
    return jnp.hstack([as_float(descriptors), weight * centred])
