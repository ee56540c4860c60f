"""Vector quantisation, which gives each descriptor to its one nearest word."""

import jax
import jax.numpy as jnp
from jax import Array

from bvwc_jax.coding.coder import Coder
from bvwc_jax.coding.codes import Codes, local_words
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core.arguments import checked
from bvwc_jax.core.stages import register


@checked
@jax.jit
def vq(descriptors: Array, words: Array, *, indices: Array | None = None) -> Codes:
    """Gives the nearest word weight 1 (LLC's Eq. 1).

    Args:
      descriptors: [n, d].
      words: [m, d].
      indices: [n, ≥ 1] nearest words, if they are known already.

    Returns:
      [n, 1] codes. Their weights are constants, so they have no gradient.

    Examples:
      >>> words = np.array([[0.0], [1.0]])
      >>> bv.vq(np.array([[0.9], [0.2]]), words).indices.tolist()
      [[1], [0]]
    """
    indices = local_words(descriptors, words, 1, indices)
    return Codes(indices, jnp.ones(indices.shape, jnp.float32))


@register("vq")
class Vq(Coder):
    """Codes by `vq`."""

    differentiable = False
    nearest = 1

    def __call__(
        self, points: Array, vocabulary: Vocabulary, indices: Array | None
    ) -> Codes:
        return vq(points, vocabulary.words, indices=indices)
