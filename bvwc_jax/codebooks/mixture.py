"""A Gaussian mixture with diagonal covariances, by EM in bounded memory."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.neighbors import nearest_words
from bvwc_jax.numerics import Scalar, as_float, einsum, sum_tiles

_TILE = 1024


class Mixture(NamedTuple):
    """Gaussians, and how well they fit.

    Attributes:
      means: [m, d].
      variances: [m, d].
      priors: [m], adding up to 1.
      log_likelihood: Mean over the points, before the last step.
    """

    means: Array
    variances: Array
    priors: Array
    log_likelihood: Array


def log_joint(points: Array, means: Array, variances: Array, priors: Array) -> Array:
    """[m, n] log(prior × density) of [n, d] points, by one product."""
    centre = means.mean(0)  # Keeps the squares small, and with them the rounding.
    points, means = points - centre, means - centre
    slopes = jnp.hstack([means / variances, -0.5 / variances])
    offsets = jnp.log(priors) - 0.5 * jnp.sum(
        means**2 / variances + jnp.log(2 * jnp.pi * variances), 1
    )
    powers = jnp.hstack([points, points**2])
    return einsum("md,dn->mn", slopes, powers.T) + offsets[:, None]


@jax.jit
def fit_mixture(
    points: Array,
    means: Array,
    *,
    iterations: int | Array = 10,
    variance_floor: Scalar = 0.01,
) -> Mixture:
    """Runs EM, starting from the points that lie nearest to each of `means`.

    Args:
      points: [n, d].
      means: [m, d], such as the words of `kmeans`.
      iterations: Steps of EM.
      variance_floor: This share of the points' mean variance is added to every
        variance, so that no Gaussian collapses onto identical points.
    """
    chex.assert_rank(means, 2)
    chex.assert_shape(points, (None, means.shape[1]))
    centre = as_float(points).mean(0)
    points, start = as_float(points) - centre, as_float(means) - centre
    floor = variance_floor * jnp.mean(points**2) + 1e-8
    powers = jnp.column_stack([points, points**2, jnp.ones(len(points), jnp.float32)])

    def maximize(sums: Array, likelihood: Array) -> Mixture:
        counts = sums[:, -1:] + 1e-6
        first, second = jnp.hsplit(sums[:, :-1] / counts, 2)
        return Mixture(
            jnp.where(counts > 1e-3, first, start),
            jnp.maximum(second - first**2, 0) + floor,
            counts[:, 0] / counts.sum(),
            likelihood / len(points),
        )

    def step(_: int, mixture: Mixture) -> Mixture:
        def expect(total: tuple[Array, Array], tile: Array) -> tuple[Array, Array]:
            scores = log_joint(tile[:, : start.shape[1]], *mixture[:3])
            largest = scores.max(0)
            # The cut keeps shares from becoming denormal, which is slow.
            shares = jnp.exp(jnp.maximum(scores - largest, -40))
            mass = shares.sum(0)
            return (
                total[0] + einsum("mn,nd->md", shares, tile / mass[:, None]),
                total[1] + jnp.sum((largest + jnp.log(mass)) * tile[:, -1]),
            )

        return maximize(*sum_tiles(expect, (0 * first, zero), powers, _TILE))

    owners, zero = nearest_words(points, start, 1).indices[:, 0], jnp.float32(0)
    first = jax.ops.segment_sum(powers, owners, len(start))
    end = lax.fori_loop(0, iterations, step, maximize(first, zero - jnp.inf))
    return end._replace(means=end.means + centre)
