"""Vector quantisation."""

import jax
import jax.numpy as jnp
from jax import Array

from bvwc_jax.coding.codes import Codes, local_bases


@jax.jit
def vq(descriptors: Array, words: Array, *, indices: Array | None = None) -> Codes:
    """Gives the nearest word weight 1 (LLC's Eq. 1).

    Args:
      descriptors: [n, d].
      words: [m, d].
      indices: [n, ≥ 1] nearest words, if they are known already.
    """
    indices, _ = local_bases(descriptors, words, 1, indices)
    return Codes(indices, jnp.ones(indices.shape, jnp.float32))
