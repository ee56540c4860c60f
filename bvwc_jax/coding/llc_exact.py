"""Exact LLC, which codes over all words and penalises the distant ones."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.coding.coder import Coder
from bvwc_jax.coding.codes import Codes
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core import numerics
from bvwc_jax.core.arguments import checked, is_known
from bvwc_jax.core.numerics import TINY, Scalar, as_float, matmul, squared_norm
from bvwc_jax.core.platforms import by_platform
from bvwc_jax.core.settings import setting
from bvwc_jax.core.stages import register

# Below this share of the squared distances, float32 cannot resolve a penalty.
_PENALTY_FLOOR = 1e-5
_CALIBRATION_DESCRIPTORS = 32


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


@checked
@jax.jit(static_argnames="max_words")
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

    Returns:
      [n, max_words] signed codes, largest first.

    Examples:
      >>> points = jax.random.uniform(jax.random.key(0), (40, 8))
      >>> bv.llc_exact(points[:8], words=points[8:], max_words=10).weights.shape
      (8, 10)
    """
    descriptors, words = numerics.same_space(descriptors, words)

    def encode(descriptor: Array) -> Codes:
        code = locality_code(descriptor, words, locality, sigma)
        sizes, indices = lax.top_k(jnp.abs(code), min(max_words, len(words)))
        return Codes(indices, jnp.where(sizes > threshold, code[indices], 0))

    cpu = functools.partial(lax.map, encode)
    batched = functools.partial(cpu, batch_size=16)
    return by_platform(descriptors, cpu=cpu, accelerator=batched)


@checked
@jax.jit(static_argnames="max_words")
def calibrate_sigma(
    descriptors: Array,
    words: Array,
    *,
    support: Scalar = 18,
    locality: Scalar = 500.0,
    threshold: Scalar = 0.01,
    max_words: int = 64,
) -> Array:
    """Finds the σ at which exact LLC keeps about `support` words per descriptor.

    The support grows with σ until the code spreads so thin that no coefficient
    passes the threshold. The answer lies on the growing side, or at its peak.

    Args:
      descriptors: [n, d]; a few dozen are enough.
      words: [m, d].
      support: Wanted mean number of words.
      locality: λ.
      threshold: As in `llc_exact`.
      max_words: As in `llc_exact`. Static.

    Returns:
      σ.

    Examples:
      >>> points = jax.random.uniform(jax.random.key(0), (40, 8))
      >>> sigma = bv.calibrate_sigma(points[:8], words=points[8:], support=5)
      >>> bool(sigma > 0)
      True
    """
    descriptors, words = as_float(descriptors), as_float(words)

    def mean_support(sigma: Array) -> Array:
        rest: Any = {"locality": locality, "threshold": threshold}
        codes = llc_exact(descriptors, words, sigma=sigma, max_words=max_words, **rest)
        return jnp.mean(jnp.sum(codes.weights != 0, 1))

    scale = jnp.sqrt(squared_norm(words - words.mean(0)).mean() + TINY)
    sigmas = scale * jnp.geomspace(0.1, 4.0, 24, dtype=jnp.float32)
    supports = lax.map(mean_support, sigmas)
    # Past its trough or peak the curve is not monotonic: take the last rise
    # through the wanted value.
    below, above = supports[:-1], supports[1:]
    crossing = (below < support) & (above >= support)
    index = len(crossing) - 1 - jnp.argmax(crossing[::-1])
    share = (support - below[index]) / (above[index] - below[index] + TINY)
    between = sigmas[index] + share * (sigmas[index + 1] - sigmas[index])
    closest = sigmas[jnp.argmin(jnp.abs(supports - support))]
    return jnp.where(crossing.any(), between, closest)


@register("llc_exact")
class ExactLlc(Coder):
    """Codes by `llc_exact`. A σ of 0 is calibrated in training."""

    signed = True

    locality: float = setting(500.0, above=0, traced=True)
    sigma: float = setting(0.0, least=0, traced=True)
    support: int = setting(18, above=0)
    threshold: float = setting(0.01, least=0, traced=True)
    max_words: int = setting(64, above=0)

    def __call__(
        self, points: Array, vocabulary: Vocabulary, indices: Array | None
    ) -> Codes:
        return llc_exact(points, vocabulary.words, **self.without("support"))

    def fitted(self, words: Array, reach: int, points: Callable[[], Array]) -> Self:
        if not is_known(self.sigma) or self.sigma:
            return self
        few = points()[:_CALIBRATION_DESCRIPTORS]
        sigma = calibrate_sigma(few, words, **self.without("sigma"))
        return dataclasses.replace(
            self, sigma=sigma.item() if is_known(sigma) else sigma
        )
