"""Pools where descriptors lie around their words: VLAD and Fisher vectors."""

import functools

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.coding.codes import Codes
from bvwc_jax.numerics import as_float, squared_norm, sum_tiles

_TILE = 512


def _moments(
    codes: Codes, descriptors: Array, words: Array, order: int, count: Array | None
) -> Array:
    """Each word's weighted sums of residuals, and of their squares: [m, order × d]."""
    chex.assert_rank(words, 2)
    chex.assert_equal_shape(codes)
    chex.assert_shape(descriptors, (len(codes.indices), words.shape[1]))
    words = as_float(words)

    def add(total: Array, tile: tuple[Codes, Array]) -> Array:
        (indices, weights), points = tile
        residuals = points[:, None] - words.at[indices].get(mode="clip")
        if order == 2:
            residuals = jnp.concatenate([residuals, residuals**2], -1)
        return total.at[indices].add(weights[..., None] * residuals, mode="drop")

    zeros = jnp.zeros((len(words), order * words.shape[1]), jnp.float32)
    rows = (codes._replace(weights=as_float(codes.weights)), as_float(descriptors))
    return sum_tiles(add, zeros, rows, _TILE, count)


def _counted(codes: Codes, count: Array | None) -> Codes:
    if count is None:
        return codes
    real = jnp.arange(len(codes.weights))[:, None] < count
    return codes._replace(weights=jnp.where(real, codes.weights, 0))


@jax.jit
def vlad(
    codes: Codes, descriptors: Array, words: Array, *, count: Array | None = None
) -> Array:
    """Each word's Σ weight × (descriptor - word), as [m, d] (Jégou et al., 2010).

    Args:
      codes: [n, k]: from `vq` for hard VLAD, or from `soft_assignment`.
      descriptors: [n, d].
      words: [m, d].
      count: If given, only the first `count` rows are pooled.
    """
    return _moments(_counted(codes, count), descriptors, words, 1, count)


@jax.jit
def fisher_vector(
    codes: Codes,
    descriptors: Array,
    words: Array,
    variances: Array,
    priors: Array,
    *,
    count: Array | None = None,
) -> Array:
    """Eqs. 7 and 8 of Perronnin, Sánchez and Mensink (ECCV 2010), as [m, 2d].

    A row holds the gradient for one Gaussian's mean, then for its deviation. Their
    improved vector is `power_normalize` of this, scaled to length 1.

    Args:
      codes: [n, k] from `posteriors`.
      descriptors: [n, d].
      words: [m, d] means.
      variances: [m, d].
      priors: [m].
      count: If given, only the first `count` rows are pooled.
    """
    chex.assert_equal_shape([words, variances])
    chex.assert_shape(priors, (len(words),))
    codes, variances = _counted(codes, count), as_float(variances)
    first, second = jnp.hsplit(_moments(codes, descriptors, words, 2, count), 2)
    mass = jax.ops.segment_sum(codes.weights.ravel(), codes.indices.ravel(), len(words))
    gradients = [
        first * lax.rsqrt(variances),
        (second / variances - mass[:, None]) / 2**0.5,
    ]
    length = jnp.maximum(len(descriptors) if count is None else count, 1)
    return jnp.hstack(gradients) * lax.rsqrt(as_float(priors))[:, None] / length


@functools.partial(jax.jit, static_argnames=("power", "block_power"))
def power_normalize(
    blocks: Array, *, power: float = 0.5, block_power: float = 1.0
) -> Array:
    """Damps the large values that a repeated pattern causes.

    Args:
      blocks: [m, d], one row for each word.
      power: Each value keeps its sign, and its size is raised to this. Static.
      block_power: Then each row's length is raised to this. 0 gives all rows length
        1 (intra-normalisation), and 1 changes nothing. Static.
    """
    chex.assert_rank(blocks, 2)
    blocks = as_float(blocks)
    # The small terms keep an empty block at 0, and its gradient finite.
    if power != 1:
        sizes = jnp.abs(blocks) + 1e-12
        blocks *= lax.rsqrt(sizes) if power == 0.5 else sizes ** (power - 1)
    if block_power != 1:
        lengths = squared_norm(blocks, keepdims=True) + 1e-12
        blocks *= lengths ** ((block_power - 1) / 2)
    return blocks
