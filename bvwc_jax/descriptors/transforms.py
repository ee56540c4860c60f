"""What is done to descriptors before coding: RootSIFT, whitening and position."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax import native
from bvwc_jax.core import numerics
from bvwc_jax.core.arguments import checked
from bvwc_jax.core.numerics import Scalar, as_float, map_rows, matmul, squared_norm
from bvwc_jax.core.settings import Settings, narrowed, setting
from bvwc_jax.core.solvers import principal_axes

# Directions with less than this share of the largest variance are mostly noise.
_RIDGE = 1e-4
# The names of a `Whitening`'s arrays in a vocabulary.
WHITENING = ("whitening_mean", "whitening")


class Whitening(NamedTuple):
    """A [d] mean and a [d, dim] matrix."""

    mean: Array
    matrix: Array


@checked
@jax.jit
def root_sift(descriptors: Array) -> Array:
    """Takes the signed square root of each value, and keeps each row's length.

    For rows of length 1, that is Arandjelović and Zisserman's √(x / Σx). The
    short rows of flat patches stay short.

    Args:
      descriptors: [n, d].

    Returns:
      [n, d].

    Examples:
      >>> bv.root_sift(np.array([[1.0, 0.0]])).tolist()
      [[1.0, 0.0]]
    """
    chex.assert_rank(descriptors, 2)
    return root_rows(as_float(descriptors), None)


def root_rows(descriptors: Array, count: Array | None) -> Array:
    """`root_sift` of all rows, or of the first `count`."""

    def root(rows: Array) -> Array:
        sizes = jnp.abs(rows)
        total = sizes.sum(1, keepdims=True)
        scale = numerics.safe_divide(squared_norm(sizes, keepdims=True), total)
        return jnp.sign(rows) * numerics.safe_sqrt(sizes * scale)

    def reference(rows: Array, real: Array) -> Array:
        return map_rows(root, rows, None if count is None else real)

    inputs = [descriptors, len(descriptors) if count is None else count]
    shape = native.floats(*descriptors.shape)
    return native.call("root_sift", reference, inputs, shape)


def project_rows(
    descriptors: Array,
    matrix: Array,
    count: Array | None,
    *,
    mean: Array | None = None,
    normalize: bool = False,
    further: Array | None = None,
) -> Array:
    """Computes (descriptors - mean) @ matrix, and appends the `further` columns.

    With `normalize`, each row is scaled to length 1 before they are appended.
    """

    def reference(rows: Array, mean: Array, matrix: Array, *rest: Array) -> Array:
        def project(tile: tuple[Array, Array]) -> Array:
            points = matmul(tile[0] - mean, matrix)
            if normalize:
                points *= lax.rsqrt(squared_norm(points, keepdims=True) + 1e-8)
            return jnp.hstack([points, tile[1]])

        return map_rows(project, (rows, rest[0]), rest[-1] if counted else None)

    (length, width), counted = descriptors.shape, count is not None
    mean = jnp.zeros(width) if mean is None else mean
    further = jnp.zeros((length, 0)) if further is None else further
    arrays = map(as_float, (descriptors, mean, matrix, further))
    inputs = [*arrays, bool(normalize), count if counted else length]
    shape = native.floats(length, matrix.shape[1] + further.shape[1])
    return native.call("project", reference, inputs, shape)


@checked
@jax.jit(static_argnames="dim")
def fit_whitening(descriptors: Array, dim: int, *, strength: Scalar = 1.0) -> Whitening:
    """Finds the principal axes, scaled so that the mean squared length becomes 1.

    Args:
      descriptors: [n, d].
      dim: Axes to keep, at most d. Static.
      strength: 1 gives every axis the same variance, and 0 is plain PCA.

    Returns:
      The [d] `mean` and the [d, dim] `matrix`.

    Examples:
      >>> descriptors = jax.random.normal(jax.random.key(0), (100, 8))
      >>> bv.fit_whitening(descriptors, dim=3).matrix.shape
      (8, 3)
    """
    chex.assert_rank(descriptors, 2)
    chex.assert_scalar_in(dim, 1, descriptors.shape[1])
    descriptors = as_float(descriptors)
    axes = principal_axes(descriptors, dim)
    variances = matmul(descriptors, axes).var(0) + 1e-12
    gains = (variances + _RIDGE * variances.max()) ** (-strength / 2)
    gains *= lax.rsqrt(jnp.maximum(jnp.sum(variances * gains**2), 1e-8))
    return Whitening(descriptors.mean(0), axes * gains)


@checked
@jax.jit(static_argnames="normalize")
def whiten(
    descriptors: Array, whitening: Whitening, *, normalize: bool = True
) -> Array:
    """Centres descriptors, and projects them on whitened principal axes.

    Args:
      descriptors: [n, d].
      whitening: From `fit_whitening`.
      normalize: Scale each result to length 1. Static.

    Returns:
      [n, dim].

    Examples:
      >>> descriptors = jax.random.normal(jax.random.key(0), (100, 8))
      >>> bv.whiten(descriptors, bv.fit_whitening(descriptors, dim=3)).shape
      (100, 3)
    """
    chex.assert_shape(descriptors, (None, len(whitening.mean)))
    mean, matrix = whitening
    return project_rows(descriptors, matrix, None, mean=mean, normalize=normalize)


@checked
def append_position(
    descriptors: Array,
    positions: Array,
    size: Array | Sequence[int],
    *,
    weight: Scalar = 1.0,
) -> Array:
    """Adds two columns: each patch's (row, column) within [-½, ½], times `weight`.

    Args:
      descriptors: [n, d].
      positions: [n, 2], as in `Patches`.
      size: The image's (height, width), or [n, 2] with one for each row.
      weight: How much position counts, against descriptors of length 1.

    Returns:
      [n, d + 2].

    Examples:
      >>> centre = np.array([[50.5, 50.5]])
      >>> bv.append_position(np.array([[1.0]]), centre, size=(100, 100)).tolist()
      [[1.0, 0.0, 0.0]]
    """
    chex.assert_rank(descriptors, 2)
    chex.assert_shape(positions, (len(descriptors), 2))
    centred = (as_float(positions) - 0.5) / as_float(size) - 0.5
    return jnp.hstack([as_float(descriptors), weight * centred])


class Transform(Settings):
    """What is done to descriptors before coding, in this order."""

    section = "transform"

    root: bool = False
    whiten_dim: int = setting(0, least=0)
    whiten_strength: float = setting(1.0, least=0, most=1, traced=True)
    normalize: bool = True
    position: float = setting(0.0, least=0)

    @property
    def changes_nothing(self) -> bool:
        """Whether descriptors pass as they are."""
        return not (self.root or self.whiten_dim or self.position)

    def width(self, descriptor_width: int) -> int:
        """The length of a transformed descriptor."""
        width = narrowed(descriptor_width, self.whiten_dim, "transform.whiten_dim")
        return width + 2 * bool(self.position)

    def rooted(self, descriptors: Array) -> Array:
        """Applies RootSIFT to [n, d] descriptors, if `root` is set."""
        return root_sift(descriptors) if self.root else descriptors

    def learn(self, rooted: Array) -> Whitening:
        """Fits the whitening to descriptors that RootSIFT has been applied to."""
        return fit_whitening(rooted, self.whiten_dim, strength=self.whiten_strength)

    def after_root(
        self,
        descriptors: Array,
        positions: Array,
        size: Array,
        whitening: Whitening,
        elements: Array | None = None,
        count: Array | None = None,
    ) -> Array:
        """Whitens the descriptors and appends their positions.

        `elements` is the order of a descriptor's elements in a mirrored or turned view.
        """
        further = descriptors[:, :0]
        if self.position:
            further = append_position(further, positions, size, weight=self.position)
        if not self.whiten_dim:
            ordered = descriptors if elements is None else descriptors[:, elements]
            return jnp.hstack([ordered, further])
        if elements is not None:
            # Reordering the matrix instead spares a pass over the descriptors.
            whitening = jax.tree.map(
                lambda x: jnp.zeros_like(x).at[elements].set(x, unique_indices=True),
                whitening,
            )
        options: Any = {"mean": whitening.mean, "normalize": self.normalize}
        return project_rows(
            descriptors, whitening.matrix, count, further=further, **options
        )
