"""BVWC's efficient spectral embedding."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.core.arguments import checked
from bvwc_jax.core.compiling import quick_jit
from bvwc_jax.core.errors import one_of
from bvwc_jax.core.numerics import TINY, as_float, matmul, squared_norm
from bvwc_jax.core.solvers import leading_eigenpairs

# Each takes the rows' squared norms, and gives the squares of their divisors.
SCALINGS: dict[str, Callable[[Array], Array]] = {
    "mean_square": jnp.mean,
    "rows": lambda norms: norms,
    "none": jnp.ones_like,
}


class Embedding(NamedTuple):
    """The [n, dₑ] embedded words V, and the [dₑ] eigenvalues Σ, largest first."""

    points: Array
    eigenvalues: Array


@checked
@quick_jit(4e6, static_argnames=("dim", "scaling"))
def spectral_embedding(
    words: Array, dim: int, *, scaling: str = "mean_square"
) -> Embedding:
    """Embeds first-level words by BVWC's Eq. 4, through the d × d eigenproblem.

    A word whose degree is not positive is embedded at 0. Dimensions beyond the
    rank of the words are 0.

    Args:
      words: [n, d] first-level words B₁.
      dim: dₑ. Static.
      scaling: "none" is Eq. 4 as printed. Its rows have norm about √(dₑ / n), at
        which θ and η mean nothing, so "mean_square" rescales to a mean squared
        norm of 1, and "rows" each row to norm 1. Static.

    Returns:
      The [n, dₑ] `points` and the [dₑ] `eigenvalues`.

    Examples:
      >>> first_level = jax.random.uniform(jax.random.key(0), (30, 8))
      >>> bv.spectral_embedding(first_level, dim=3).points.shape
      (30, 3)
    """
    chex.assert_rank(words, 2)
    one_of(scaling, SCALINGS, "scaling")
    words = as_float(words)
    degrees = matmul(words, words.sum(0))
    connected = degrees > 1e-7 * jnp.abs(degrees).max() + TINY
    scaled = words * jnp.where(connected, lax.rsqrt(degrees), 0)[:, None]
    values, vectors = leading_eigenpairs(scaled, dim)
    kept = values > 1e-6 * values[0] + TINY
    points = matmul(scaled, vectors * jnp.where(kept, lax.rsqrt(values), 0))
    norms = squared_norm(points, keepdims=True)
    points *= lax.rsqrt(SCALINGS[scaling](norms) + TINY)
    return Embedding(points, jnp.where(kept, values, 0))
