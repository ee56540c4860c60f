"""VLAD and Fisher vectors, which pool the offsets of descriptors from their words."""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax import native
from bvwc_jax.coding.codes import Codes, check_codes
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core.arguments import checked
from bvwc_jax.core.numerics import as_float, sum_tiles
from bvwc_jax.core.platforms import add_rows, sum_by_owner
from bvwc_jax.core.stages import register
from bvwc_jax.descriptors.patches import DescribedImage
from bvwc_jax.pooling.cells import cell_of, grid_shapes
from bvwc_jax.pooling.pooling import Pooling

_TILE = 512


def _moments(
    codes: Codes, descriptors: Array, words: Array, order: int, count: Array | None
) -> Array:
    """Each word's weighted sums of residuals, and of their squares: [m, order × d]."""
    chex.assert_rank(words, 2)
    check_codes(codes)
    chex.assert_shape(descriptors, (len(codes.indices), words.shape[1]))
    shape, counted = (len(words), order * words.shape[1]), count is not None

    def reference(*inputs: Array) -> Array:
        *rows, words, count = inputs

        def add(total: Array, tile: list[Array]) -> Array:
            indices, weights, points = tile
            residuals = points[:, None] - words.at[indices].get(mode="clip")
            if order == 2:
                residuals = jnp.concatenate([residuals, residuals**2], -1)
            return add_rows(total, indices, weights[..., None] * residuals)

        zeros = jnp.zeros(shape, jnp.float32)
        return sum_tiles(add, zeros, rows, _TILE, count if counted else None)

    arrays = map(as_float, (codes.weights, descriptors, words))
    inputs = [codes.indices, *arrays, count if counted else len(descriptors)]
    return native.call("moments", reference, inputs, native.floats(*shape))


def _counted(codes: Codes, count: Array | None) -> Codes:
    if count is None:
        return codes
    real = jnp.arange(len(codes.weights))[:, None] < count
    return codes._replace(weights=jnp.where(real, codes.weights, 0))


@checked
@jax.jit
def vlad(
    codes: Codes, descriptors: Array, words: Array, *, count: Array | None = None
) -> Array:
    """Sums the descriptors' offsets from their words: VLAD (Jégou et al., 2010).

    Args:
      codes: [n, k]: from `vq` for hard VLAD, or from `soft_assignment`.
      descriptors: [n, d].
      words: [m, d].
      count: If given, only the first `count` rows are pooled.

    Returns:
      [m, d]: for each word, Σ weight × (descriptor - word).

    Examples:
      >>> descriptors, words = np.array([[1.0], [8.0]]), np.array([[0.0], [10.0]])
      >>> bv.vlad(bv.vq(descriptors, words), descriptors, words).tolist()
      [[1.0], [-2.0]]
    """
    return _moments(_counted(codes, count), descriptors, words, 1, count)


@checked
@jax.jit
def fisher_vector(
    codes: Codes,
    descriptors: Array,
    words: Array,
    variances: Array,
    priors: Array,
    *,
    count: Array | None = None,
) -> Array:
    """Computes a Fisher vector, by Eqs. 7 and 8 of Perronnin et al. (ECCV 2010).

    A row holds the gradient for one Gaussian's mean, then for its deviation. Their
    improved vector is `power_normalize` of this, scaled to length 1.

    Args:
      codes: [n, k] from `posteriors`.
      descriptors: [n, d].
      words: [m, d] means.
      variances: [m, d].
      priors: [m].
      count: If given, only the first `count` rows are pooled.

    Returns:
      [m, 2d].

    Examples:
      >>> descriptors, means = np.array([[1.0]]), np.array([[0.0]])
      >>> codes = bv.posteriors(descriptors, means, neighbors=1)
      >>> bv.fisher_vector(codes, descriptors, means, np.ones((1, 1)), np.ones(1)).shape
      (1, 2)
    """
    chex.assert_equal_shape([words, variances])
    chex.assert_shape(priors, (len(words),))
    codes, variances = _counted(codes, count), as_float(variances)
    first, second = jnp.hsplit(_moments(codes, descriptors, words, 2, count), 2)
    mass = sum_by_owner(as_float(codes.weights), codes.indices, len(words))
    of_deviations = (second / variances - mass[:, None]) / 2**0.5
    gradients = [first * lax.rsqrt(variances), of_deviations]
    length = jnp.maximum(len(descriptors) if count is None else count, 1)
    gains = lax.rsqrt(jnp.where(priors > 0, as_float(priors), jnp.inf))
    return jnp.hstack(gradients) * gains[:, None] / length


def _over_cells(
    function: Callable[..., Array],
    grids: Any,
    codes: Codes,
    image: DescribedImage,
    *model: Array,
) -> Array:
    """Pools every cell at once, by giving each a copy of the words."""
    points, positions, _, mask = image.patches
    weights, levels = jnp.where(mask[:, None], codes.weights, 0), []
    for rows, columns in grid_shapes(grids):
        cell = cell_of(positions, image.size, rows, columns)
        placed = Codes(codes.indices + len(model[0]) * cell[:, None], weights)
        copies = [jnp.concatenate([array] * (rows * columns)) for array in model]
        levels.append(function(placed, points, *copies, count=image.count))
    return jnp.concatenate(levels)


@register("vlad")
class Vlad(Pooling):
    """Pools by `vlad`."""

    signed = reads_points = True

    def block_width(self, word_width: int) -> int:
        return word_width

    def __call__(
        self, codes: Codes, image: DescribedImage, vocabulary: Vocabulary
    ) -> Array:
        return _over_cells(vlad, self.grids, codes, image, vocabulary.words)


@register("fisher")
class Fisher(Pooling):
    """Pools by `fisher_vector`."""

    needs = ("variances", "priors")
    signed = reads_points = True

    def block_width(self, word_width: int) -> int:
        return 2 * word_width

    def __call__(
        self, codes: Codes, image: DescribedImage, vocabulary: Vocabulary
    ) -> Array:
        mixture = vocabulary.words, vocabulary.variances, vocabulary.priors
        blocks = _over_cells(fisher_vector, self.grids, codes, image, *mixture)
        if image.count is not None:
            return blocks
        mask = image.patches.mask  # A mean over the real rows alone.
        return blocks * (len(mask) / as_float(jnp.maximum(mask.sum(), 1)))
