"""Codes a descriptor by the posteriors of a Gaussian mixture, for Fisher vectors."""

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax import native
from bvwc_jax.coding.coder import LocalCoder
from bvwc_jax.coding.codes import Codes
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core.arguments import checked
from bvwc_jax.core.numerics import as_float, centre_of, einsum, map_tiles, same_space
from bvwc_jax.core.platforms import by_platform, largest
from bvwc_jax.core.stages import register
from bvwc_jax.neighbors.exact import largest_by_packing

_TILE = 256
_NEVER = -1e30


def log_joint(points: Array, means: Array, variances: Array, priors: Array) -> Array:
    """[m, n] log(prior × density) of [n, d] points, by one product."""
    return _scores(points, *_quadratic(means, variances, priors))


def _quadratic(means: Array, variances: Array, priors: Array) -> tuple[Array, ...]:
    """A [d] centre, [2d, m] slopes of x and x² about it, and [m] offsets."""
    centre = centre_of(means)[0]  # Keeps the squares small, and with them the rounding.
    means = means - centre
    slopes = jnp.hstack([means / variances, -0.5 / variances])
    # A prior of 0 gets no weight, but its score must stay finite to be ranked.
    logs = jnp.where(priors > 0, jnp.log(jnp.where(priors > 0, priors, 1)), _NEVER)
    widths = jnp.log(2 * jnp.pi * variances)
    offsets = logs - 0.5 * jnp.sum(means**2 / variances + widths, 1)
    return centre, slopes.T, offsets


def _scores(points: Array, centre: Array, slopes: Array, offsets: Array) -> Array:
    points = points - centre
    powers = jnp.hstack([points, points**2])
    return einsum("md,dn->mn", slopes.T, powers.T) + offsets[:, None]


@checked
@jax.jit(static_argnames="neighbors")
def posteriors(
    descriptors: Array,
    words: Array,
    *,
    variances: Array | None = None,
    priors: Array | None = None,
    neighbors: int = 5,
) -> Codes:
    """The posteriors of each descriptor's likeliest Gaussians, scaled to add up to 1.

    Args:
      descriptors: [n, d].
      words: [m, d] means.
      variances: [m, d]. Without them, all are 1.
      priors: [m]. Without them, all are equal.
      neighbors: How many Gaussians to keep; with all m, nothing is cut. Static.

    Returns:
      [n, neighbors] codes, likeliest first.

    Examples:
      >>> means = np.array([[-1.0], [1.0]])
      >>> bv.posteriors(np.array([[0.0]]), means, neighbors=2).weights
      Array([[0.5, 0.5]], dtype=float32)
    """
    descriptors, means = same_space(descriptors, words)
    chex.assert_scalar_in(neighbors, 1, len(words))
    spreads = jnp.ones_like(means) if variances is None else as_float(variances)
    weights = jnp.ones_like(means[:, 0]) if priors is None else as_float(priors)
    chex.assert_equal_shape([means, spreads])
    chex.assert_shape(weights, (len(means),))

    def code(tile: Array, model: tuple[Array, ...]) -> Codes:
        scores = _scores(tile, *model)
        # Near zero, a packed index would make a score denormal.
        ranked = lax.stop_gradient(scores - scores.max(0) - 1)
        indices = by_platform(
            ranked,
            cpu=lambda x: largest_by_packing(x, neighbors)[1],
            accelerator=lambda x: largest(x.T, neighbors)[1].T,
        )
        best = jnp.take_along_axis(scores, indices, 0, mode="clip")
        return Codes(indices.T, jax.nn.softmax(best, axis=0).T)

    def reference(points: Array, *model: Array) -> Codes:
        return map_tiles(lambda tile: code(tile, model), points, _TILE)

    shape = len(descriptors), neighbors
    inputs = [descriptors, *_quadratic(means, spreads, weights)]
    shapes = Codes(native.integers(*shape), native.floats(*shape))
    return native.call("posteriors", reference, inputs, shapes)


@register("posterior")
class Posterior(LocalCoder):
    """Codes by `posteriors`."""

    nearest = 0  # The likeliest Gaussians need not be the nearest.

    def __call__(
        self, points: Array, vocabulary: Vocabulary, indices: Array | None
    ) -> Codes:
        mixture = {"variances": vocabulary.variances, "priors": vocabulary.priors}
        return posteriors(points, vocabulary.words, **mixture, **vars(self))
