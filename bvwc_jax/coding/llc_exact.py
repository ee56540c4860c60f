"""Exact LLC, with the locality adaptor over all words."""

import functools

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.coding.codes import Codes
from bvwc_jax.numerics import TINY, Scalar, as_float, matmul, squared_norm

# Below this share of the squared distances, float32 cannot resolve a penalty.
_PENALTY_FLOOR = 1e-5


def locality_code(
    descriptor: Array, words: Array, locality: Scalar, sigma: Scalar
) -> Array:
    """Solves LLC's Eq. 3 for one [d] descriptor, giving a dense [m] code.

    The system of Eq. 5 is m × m; Woodbury's identity makes it d × d. Eq. 5 prints
    diag(d), but the minimiser of Eq. 3, which this is, has diag(d²).
    """
    shifted = words - descriptor
    squared = squared_norm(shifted)
    distances = jnp.sqrt(squared + TINY)
    adaptor = jnp.exp((distances - distances.max()) / sigma)  # Eq. 4.
    floor = _PENALTY_FLOOR * squared.mean() + 1e-12
    freedom = 1 / jnp.maximum(locality * adaptor**2, floor)
    weighted = shifted * freedom[:, None]
    small = jnp.eye(len(descriptor), dtype=words.dtype) + matmul(shifted.T, weighted)
    factor = jax.scipy.linalg.cho_factor(small)

    def solve(vector: Array) -> Array:
        inner = jax.scipy.linalg.cho_solve(factor, matmul(vector, weighted))
        return freedom * vector - matmul(weighted, inner)

    code = solve(jnp.ones_like(freedom))
    # Woodbury's difference cancels badly in float32; one refinement restores it.
    code += solve(1 - matmul(shifted, matmul(code, shifted)) - code / freedom)
    return code / code.sum()  # Eq. 6.


@functools.partial(jax.jit, static_argnames="max_words")
def llc_exact(
    descriptors: Array,
    words: Array,
    *,
    locality: Scalar = 500.0,
    sigma: Scalar = 0.3,
    threshold: Scalar = 0.01,
    max_words: int = 64,
) -> Codes:
    """Codes by LLC's Eqs. 3 to 6, then sets the small coefficients to zero.

    Args:
      descriptors: [n, d].
      words: [m, d].
      locality: λ.
      sigma: σ. The paper's 100 leaves no coefficient above 0.01 on unit-norm
        descriptors; 0.3 gives the 4 to 34 words that it reports.
      threshold: Coefficients of at most this size become 0.
      max_words: How many of the largest coefficients a code can hold. Static.
    """
    chex.assert_rank(words, 2)
    chex.assert_shape(descriptors, (None, words.shape[1]))
    words = as_float(words)

    def encode(descriptor: Array) -> Codes:
        code = locality_code(descriptor, words, locality, sigma)
        sizes, indices = lax.top_k(jnp.abs(code), min(max_words, len(words)))
        return Codes(indices, jnp.where(sizes > threshold, code[indices], 0))

    return lax.platform_dependent(
        as_float(descriptors),
        cpu=lambda rows: lax.map(encode, rows),
        default=lambda rows: lax.map(encode, rows, batch_size=16),
    )
