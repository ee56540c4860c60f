"""LLC's incremental codebook optimisation (Algorithm 4.1)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.codebooks.codebook import Arrays, Codebook
from bvwc_jax.coding.codes import Codes
from bvwc_jax.coding.llc_exact import ExactLlc, llc_exact
from bvwc_jax.core import numerics
from bvwc_jax.core.arguments import checked
from bvwc_jax.core.numerics import TINY, Scalar, as_float, einsum, same_space


class OptimizedCodebook(NamedTuple):
    """The [m, d] words, and for each descriptor the size of its support (line 9)."""

    words: Array
    support: Array


def _refit(descriptors: Array, words: Array, codes: Codes) -> Codes:
    """Line 10: least squares on each support, summing to one."""
    used = codes.weights != 0
    shifted = (words[codes.indices] - descriptors[:, None]) * used[:, :, None]
    gram = einsum("nkd,nld->nkl", shifted, shifted)
    ridge = 1e-4 * jnp.trace(gram, axis1=1, axis2=2) + 1e-12
    gram += ridge[:, None, None] * jnp.eye(used.shape[1], dtype=gram.dtype)
    weights = jnp.linalg.solve(gram, as_float(used)[:, :, None])[:, :, 0]
    return Codes(codes.indices, weights / (weights.sum(1, keepdims=True) + TINY))


@checked
@jax.jit(static_argnames="batch_size")
def optimize_codebook(
    descriptors: Array,
    words: Array,
    *,
    locality: Scalar = 500.0,
    sigma: Scalar = 0.3,
    threshold: Scalar = 0.01,
    batch_size: int = 1,
    steps_before: int | Array = 0,
) -> OptimizedCodebook:
    """Runs Algorithm 4.1 once over the descriptors, in the order given.

    Line 5 prints a squared distance; this uses the plain one of Eq. 4.

    Args:
      descriptors: [n, d], shuffled. A last, partial batch is left out.
      words: [m, d] starting words, from k-means.
      locality: λ.
      sigma: σ; see `calibrate_sigma`.
      threshold: Line 9's 0.01.
      batch_size: Descriptors coded with the same words. Static.
      steps_before: Descriptors seen in earlier calls, which lower the step size.

    Returns:
      The [m, d] `words`, and the size of each descriptor's `support`.

    Examples:
      >>> descriptors = jax.random.uniform(jax.random.key(0), (20, 8))
      >>> bv.optimize_codebook(descriptors, words=descriptors[:6]).words.shape
      (6, 8)
    """
    descriptors, words = same_space(descriptors, words)
    used = len(descriptors) // batch_size * batch_size
    batches = as_float(descriptors)[:used].reshape(-1, batch_size, words.shape[1])
    seen = steps_before + jnp.arange(1, used + 1)
    rates = lax.rsqrt(as_float(seen)).reshape(-1, batch_size, 1)

    def step(words: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        batch, rate = inputs
        selected = llc_exact(
            batch, words, locality=locality, sigma=sigma, threshold=threshold
        )
        codes = _refit(batch, words, selected)
        residuals = batch - codes.reconstruct(words)
        squares = numerics.squared_norm(codes.weights, keepdims=True)
        steps = 2 * (rate * (codes.weights * lax.rsqrt(squares + TINY)))
        words = words.at[codes.indices].add(steps[:, :, None] * residuals[:, None])
        support = selected.weights != 0
        rows = jnp.where(support, codes.indices, len(words))
        words = words.at[rows].set(
            numerics.into_unit_ball(words[codes.indices]), mode="drop"
        )
        return words, support.sum(1)

    words, support = lax.scan(step, as_float(words), (batches, rates))
    return OptimizedCodebook(words, support.ravel())


def learn_online(
    words: Array, points: Array, codebook: Codebook, exact: ExactLlc
) -> Arrays:
    """Refines any codebook's words on these descriptors, and adds diagnostics."""
    points = points[: codebook.optimize_steps]
    batch = min(codebook.optimize_batch, len(points))
    options = exact.without("support", "max_words")
    words, support = optimize_codebook(points, words, batch_size=batch, **options)
    low, median, high = jnp.percentile(support, jnp.array([5, 50, 95]))
    return {
        "words": words,
        "optimize_sigma": as_float(exact.sigma),
        "support_5th_percentile": low,
        "support_median": median,
        "support_95th_percentile": high,
    }
