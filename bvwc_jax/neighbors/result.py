"""The result of a nearest-word search, and the derivative of its distances."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bvwc_jax.core.types import PyTree


class Neighbors(NamedTuple):
    """[n, k] word indices and squared distances, nearest first."""

    indices: Array
    distances: Array


@jax.custom_jvp
def differentiable(neighbors: Neighbors, descriptors: Array, words: Array) -> Neighbors:
    """Attaches the derivative of ‖x - w‖² to the distances that a search found."""
    return neighbors


@differentiable.defjvp
def _jvp(primals: PyTree, tangents: PyTree) -> tuple[Neighbors, Neighbors]:
    neighbors, descriptors, words = primals
    unmoved, descriptors_dot, words_dot = tangents
    apart = descriptors[:, None] - words[neighbors.indices]
    moved = descriptors_dot[:, None] - words_dot[neighbors.indices]
    derivatives = 2 * jnp.sum(apart * moved, -1)
    return differentiable(*primals), unmoved._replace(distances=derivatives)
