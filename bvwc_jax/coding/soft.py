"""Localized soft assignment."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from bvwc_jax.coding.codes import Codes, local_bases
from bvwc_jax.numerics import TINY, Scalar, as_float, squared_norm


@functools.partial(jax.jit, static_argnames=("neighbors", "squared"))
def soft_assignment(
    descriptors: Array,
    words: Array,
    *,
    neighbors: int = 5,
    theta: Scalar = 10.0,
    squared: bool = True,
    indices: Array | None = None,
) -> Codes:
    """Weighs the nearest words by softmax(-θ distance) (BVWC's Eq. 18).

    Args:
      descriptors: [n, d]. For BVWC, the projected descriptors Pᵀx.
      words: [m, d].
      neighbors: k. Static.
      theta: θ.
      squared: Use squared distances, as Liu et al. do. Eq. 18 prints plain ones.
      indices: [n, ≥ k] nearest words, if they are known already.
    """
    indices, bases = local_bases(descriptors, words, neighbors, indices)
    distances = squared_norm(bases - as_float(descriptors)[:, None])
    if not squared:
        distances = jnp.sqrt(distances + TINY)
    return Codes(indices, jax.nn.softmax(-theta * distances.T, axis=0).T)
