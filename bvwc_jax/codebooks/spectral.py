"""Linear embeddings: BVWC's efficient spectral one, and PCA as its control."""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.numerics import TINY, as_float, matmul, squared_norm

SCALINGS = ("mean_square", "rows", "none")


class Embedding(NamedTuple):
    """The [n, dₑ] embedded words V, and the [dₑ] eigenvalues Σ, largest first."""

    points: Array
    eigenvalues: Array


def _leading_eigenpairs(rows: Array, dim: int) -> tuple[Array, Array]:
    """Of rowsᵀ rows. Past its width, both are padded with zeros."""
    values, vectors = jnp.linalg.eigh(matmul(rows.T, rows))
    values, vectors = values[::-1][:dim], vectors[:, ::-1][:, :dim]
    # Fixing the signs makes the result the same on every platform.
    largest = jnp.take_along_axis(vectors, jnp.abs(vectors).argmax(0)[None], 0)
    missing = dim - len(values)
    return (
        jnp.pad(values, (0, missing)),
        jnp.pad(vectors * jnp.sign(largest), ((0, 0), (0, missing))),
    )


@functools.partial(jax.jit, static_argnames=("dim", "scaling"))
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
    """
    chex.assert_rank(words, 2)
    if scaling not in SCALINGS:
        raise ValueError(f"scaling must be one of {SCALINGS}: {scaling!r}")
    words = as_float(words)
    degrees = matmul(words, words.sum(0))
    connected = degrees > 1e-7 * jnp.abs(degrees).max() + TINY
    scaled = words * jnp.where(connected, lax.rsqrt(degrees), 0)[:, None]
    values, vectors = _leading_eigenpairs(scaled, dim)
    kept = values > 1e-6 * values[0] + TINY
    points = matmul(scaled, vectors * jnp.where(kept, lax.rsqrt(values), 0))
    norms = squared_norm(points, keepdims=True)
    if scaling != "none":
        points *= lax.rsqrt((norms if scaling == "rows" else norms.mean()) + TINY)
    return Embedding(points, jnp.where(kept, values, 0))


@functools.partial(jax.jit, static_argnames="dim")
def principal_axes(points: Array, dim: int) -> Array:
    """The [d, dim] directions of largest variance of [n, d] points."""
    chex.assert_rank(points, 2)
    points = as_float(points)
    return _leading_eigenpairs(points - points.mean(0), dim)[1]
