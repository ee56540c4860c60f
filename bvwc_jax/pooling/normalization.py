"""Normalises pooled features, by their norm and by a power."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.core.arguments import checked
from bvwc_jax.core.errors import one_of
from bvwc_jax.core.numerics import TINY, as_float, squared_norm


def _length(pooled: Array) -> Array:
    total = squared_norm(pooled)
    return jnp.sqrt(jnp.where(total > TINY, total, 1))


NORMS: dict[str, Callable[[Array], Array]] = {
    "l2": _length,
    "sum": lambda pooled: jnp.where(jnp.abs(pooled.sum()) > 1e-12, pooled.sum(), 1),
    "none": lambda pooled: jnp.ones((), pooled.dtype),
}


def feature_norm(pooled: Array, normalization: str) -> Array:
    """What a pooled feature is divided by; 1 where that would be 0."""
    one_of(normalization, NORMS, "normalization")
    return NORMS[normalization](pooled)


@checked
@jax.jit(static_argnames=("power", "block_power"))
def power_normalize(
    blocks: Array, *, power: float = 0.5, block_power: float = 1.0
) -> Array:
    """Damps the large values that a repeated pattern causes.

    Args:
      blocks: [m, d], one row for each word.
      power: Each value keeps its sign, and its size is raised to this. Static.
      block_power: Then each row's length is raised to this. 0 gives all rows length
        1 (intra-normalisation), and 1 changes nothing. Static.

    Returns:
      [m, d].

    Examples:
      >>> np.asarray(bv.power_normalize(np.array([[4.0, -9.0]]), power=0.5)).round(2)
      array([[ 2., -3.]], dtype=float32)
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
