"""The linear, intersection and chi-square kernels between pooled features."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.core.arguments import checked
from bvwc_jax.core.errors import one_of
from bvwc_jax.core.numerics import as_float, einsum, map_tiles

LINEAR = "linear"
# What one element adds to each nonlinear kernel.
ADDITIVE: dict[str, Callable[[Array, Array], Array]] = {
    "intersection": jnp.minimum,
    "chi_square": lambda x, y: 2 * x * y / (x + y + 1e-18),
}
KERNELS = (LINEAR, *ADDITIVE)

_GRAM_BLOCK = 512


@checked
@jax.jit(static_argnames="kernel")
def kernel_matrix(left: Array, right: Array, *, kernel: str = "linear") -> Array:
    """Computes a kernel between two sets of features.

    Args:
      left: [n, d].
      right: [m, d].
      kernel: "linear", "intersection", which is Σ min(x, y), or "chi_square", which is
        Σ 2xy / (x + y). The last two need features that are not negative. Static.

    Returns:
      [n, m].

    Examples:
      >>> left, right = np.array([[1.0, 3.0]]), np.array([[2.0, 2.0]])
      >>> bv.kernel_matrix(left, right, kernel="intersection").item()
      3.0
    """
    chex.assert_rank(left, 2)
    chex.assert_shape(right, (None, left.shape[1]))
    one_of(kernel, KERNELS, "kernel")
    left, right = as_float(left), as_float(right)
    if kernel == LINEAR:
        return einsum("nd,md->nm", left, right)

    def against(others: Array) -> Array:
        def row(feature: Array) -> Array:
            return ADDITIVE[kernel](feature, others).sum(1)

        return lax.map(row, left).T

    return map_tiles(against, right, 16).T


@jax.jit(static_argnames="kernel")
def gram_matrix(
    features: Array, *, kernel: str = "linear", centre: Array | None = None
) -> Array:
    """Returns `kernel_matrix` of the features, minus any `centre`, with themselves."""
    chex.assert_rank(features, 2)
    length = len(features)
    blocks = -(-length // _GRAM_BLOCK)
    side = -(-length // blocks)

    def fill(gram: Array, corner: Array) -> tuple[Array, None]:
        # The last block is moved back to fit, by the slice and the update alike.
        top, left = corner[0], corner[1]
        sides = (lax.dynamic_slice_in_dim(features, at, side) for at in (top, left))
        moved = (rows if centre is None else rows - centre for rows in sides)
        block = kernel_matrix(*moved, kernel=kernel)
        gram = lax.dynamic_update_slice(gram, block, (top, left))
        return lax.dynamic_update_slice(gram, block.T, (left, top)), None

    # The matrix is symmetric, so half of its blocks are enough.
    corners = side * jnp.stack(jnp.triu_indices(blocks), 1)
    return lax.scan(fill, jnp.zeros((length, length), jnp.float32), corners)[0]
