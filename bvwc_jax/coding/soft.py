"""Localized soft assignment, which shares a descriptor among its nearest words."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bvwc_jax import native
from bvwc_jax.coding.coder import LocalCoder
from bvwc_jax.coding.codes import Codes, local_words
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core.arguments import checked
from bvwc_jax.core.numerics import TINY, Scalar, as_float, squared_norm
from bvwc_jax.core.settings import setting
from bvwc_jax.core.stages import register


@checked
@jax.jit(static_argnames=("neighbors", "squared"))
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

    Returns:
      [n, k] codes, whose weights add up to 1.

    Examples:
      >>> words = np.array([[0.0], [1.0], [9.0]])
      >>> bv.soft_assignment(np.array([[0.5]]), words, neighbors=2).dense(3)
      Array([[0.5, 0.5, 0. ]], dtype=float32)
    """
    indices = local_words(descriptors, words, neighbors, indices)

    def reference(
        points: Array, words: Array, indices: Array, theta: Array, _: Array
    ) -> Array:
        distances = squared_norm(words.at[indices].get(mode="clip") - points[:, None])
        if not squared:
            distances = jnp.sqrt(distances + TINY)
        return jax.nn.softmax(-theta * distances.T, axis=0).T

    inputs: Any = as_float(descriptors), as_float(words), indices, as_float(theta)
    shape, suits = native.floats(*indices.shape), not jnp.ndim(theta)
    inputs += (jnp.bool(squared),)
    weights = native.call("soft_assignment", reference, inputs, shape, suits=suits)
    return Codes(indices, weights)


@register("soft")
class Soft(LocalCoder):
    """Codes by `soft_assignment`."""

    theta: float = setting(10.0, least=0, traced=True)
    squared: bool = True

    def __call__(
        self, points: Array, vocabulary: Vocabulary, indices: Array | None
    ) -> Codes:
        return soft_assignment(points, vocabulary.words, indices=indices, **vars(self))
