"""Approximated LLC, under each of the paper's four constraints."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from bvwc_jax.coding.codes import Codes, local_bases
from bvwc_jax.numerics import Scalar, as_float, einsum
from bvwc_jax.solvers import solve_nonnegative, solve_positive_definite

CONSTRAINTS = ("shift_invariant", "none", "nonnegative", "nonnegative_shift_invariant")

# A descriptor can equal all its words, and then the relative ridge is 0.
_RIDGE_FLOOR = 1e-12


@functools.partial(jax.jit, static_argnames=("neighbors", "constraint"))
def llc(
    descriptors: Array,
    words: Array,
    *,
    neighbors: int = 5,
    ridge: Scalar = 1e-4,
    constraint: str = "shift_invariant",
    indices: Array | None = None,
) -> Codes:
    """Reconstructs each descriptor from its nearest words (LLC's Eq. 7).

    Minimises ‖x - Bw‖² + ridge · tr(C) ‖w‖², where C is the covariance of the
    words about x. The ridge is from the authors' release; the paper has none.

    Args:
      descriptors: [n, d].
      words: [m, d].
      neighbors: K. Static.
      ridge: Relative regulariser.
      constraint: Section 5.4's "shift_invariant" (Σw = 1), "none", "nonnegative"
        or "nonnegative_shift_invariant". All are solved exactly. Static.
      indices: [n, ≥ K] nearest words, if they are known already.
    """
    if constraint not in CONSTRAINTS:
        raise ValueError(f"constraint must be one of {CONSTRAINTS}: {constraint!r}")
    indices, bases = local_bases(descriptors, words, neighbors, indices)
    descriptors = as_float(descriptors)
    shifted = bases - descriptors[:, None]
    sums_to_one = constraint.endswith("shift_invariant")

    # With Σw = 1 the error is wᵀCw. Its minimiser, with or without w ≥ 0, is a
    # multiple of the minimiser of ½uᵀCu - Σu.
    columns = shifted if sums_to_one else bases
    gram = einsum("nkd,nld->nkl", columns, columns)
    identity = jnp.eye(neighbors, dtype=gram.dtype)
    trace = jnp.sum(gram * identity, (1, 2))
    if sums_to_one:
        target = jnp.ones(indices.shape, gram.dtype)
        penalty = ridge * trace
    else:
        target = einsum("nkd,nd->nk", bases, descriptors)
        # Unshifted words are nearly parallel, which float32 cannot resolve alone.
        penalty = jnp.maximum(ridge * jnp.sum(shifted**2, (1, 2)), 1e-6 * trace)
    gram += (penalty + _RIDGE_FLOOR)[:, None, None] * identity

    if constraint.startswith("nonnegative"):
        weights = jax.vmap(solve_nonnegative)(gram, target)
    else:
        weights = solve_positive_definite(gram, target)
    if sums_to_one:
        weights /= weights.sum(1, keepdims=True)
    return Codes(indices, weights)
