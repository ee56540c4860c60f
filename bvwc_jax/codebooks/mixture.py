"""A Gaussian mixture with diagonal covariances, by EM in bounded memory."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.codebooks.codebook import Arrays, Codebook, TrainingData
from bvwc_jax.coding.posterior import log_joint
from bvwc_jax.core.arguments import checked
from bvwc_jax.core.errors import require
from bvwc_jax.core.numerics import Scalar, as_float, einsum, sum_tiles
from bvwc_jax.core.platforms import sum_by_owner
from bvwc_jax.core.settings import setting
from bvwc_jax.core.stages import register
from bvwc_jax.neighbors.exact import nearest_words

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


@checked
@jax.jit
def fit_mixture(
    points: Array,
    means: Array,
    *,
    iterations: int | Array = 10,
    variance_floor: Scalar = 0.01,
    least_spread: Scalar = 0.0,
) -> Mixture:
    """Runs EM, starting from the points that lie nearest to each of `means`.

    Args:
      points: [n, d].
      means: [m, d], such as the words of `kmeans`.
      iterations: Steps of EM.
      variance_floor: This share of the points' mean variance is added to every
        variance, so that no Gaussian collapses onto identical points.
      least_spread: More is added, until the Gaussians' mean variance is this share of
        the points'. A Fisher vector is a gradient of the likelihood, so at the best fit
        the training images' vectors add up to 0. Where clusters are so tight that each
        belongs to one class, each class's vectors then do, and no linear classifier
        can tell them apart. Wider Gaussians keep the evidence of which ones occur.

    Returns:
      `means`, `variances`, `priors` and the mean `log_likelihood`.

    Examples:
      >>> points = np.array([[0.0], [1.0], [10.0], [11.0]])
      >>> bv.fit_mixture(points, means=points[::2]).priors.round(2)
      Array([0.5, 0.5], dtype=float32)
    """
    chex.assert_rank(means, 2)
    chex.assert_shape(points, (None, means.shape[1]))
    centre = as_float(points).mean(0)
    points, start = as_float(points) - centre, as_float(means) - centre
    spread = jnp.mean(points**2)
    powers = jnp.column_stack([points, points**2, jnp.ones(len(points), jnp.float32)])

    def maximize(sums: Array, likelihood: Array) -> Mixture:
        counts = sums[:, -1:] + 1e-6
        first, second = jnp.hsplit(sums[:, :-1] / counts, 2)
        means = jnp.where(counts > 1e-3, first, start)
        variances, priors = (
            jnp.maximum(second - first**2, 0),
            counts[:, 0] / counts.sum(),
        )
        missing = least_spread * spread - jnp.sum(priors * variances.mean(1))
        variances += jnp.maximum(variance_floor * spread, missing) + 1e-8
        return Mixture(means, variances, priors, likelihood / len(points))

    def step(_: int, mixture: Mixture) -> Mixture:
        def expect(total: tuple[Array, Array], tile: Array) -> tuple[Array, Array]:
            scores = log_joint(tile[:, : start.shape[1]], *mixture[:3])
            largest = scores.max(0)
            # The cut keeps shares from becoming denormal, which is slow.
            shares = jnp.exp(jnp.maximum(scores - largest, -40))
            mass = shares.sum(0)
            sums = einsum("mn,nd->md", shares, tile / mass[:, None])
            likelihood = jnp.sum((largest + jnp.log(mass)) * tile[:, -1])
            return total[0] + sums, total[1] + likelihood

        return maximize(*sum_tiles(expect, (0 * first, zero), powers, _TILE))

    owners, zero = nearest_words(points, start, 1).indices[:, 0], jnp.float32(0)
    first = sum_by_owner(powers, owners, len(start))
    end = lax.fori_loop(0, iterations, step, maximize(first, zero - jnp.inf))
    return end._replace(means=end.means + centre)


@register("mixture")
class GaussianMixture(Codebook):
    """Fisher vectors' mixture, started from k-means."""

    gives = ("variances", "priors")
    needs_host = None

    mixture_steps: int = setting(10, above=0)
    # The descriptors of photographs have about this spread without any widening.
    mixture_spread: float = setting(0.7, least=0, most=1)

    def check(self) -> None:
        super().check()
        require(
            not self.optimize,
            "codebook.optimize would move the words away from their mixture.",
        )

    def learn(self, training: TrainingData) -> Arrays:
        points = training.points()
        start = training.cluster(points, self.size)["words"]
        mixture = fit_mixture(
            points,
            start,
            iterations=self.mixture_steps,
            least_spread=self.mixture_spread,
        )
        names = ("words", *self.gives, "mixture_log_likelihood")
        return dict(zip(names, mixture, strict=True))
