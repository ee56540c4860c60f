"""Approximated LLC, under each of the paper's four constraints."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bvwc_jax import native
from bvwc_jax.coding.coder import LocalCoder
from bvwc_jax.coding.codes import Codes, local_words
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core.arguments import checked
from bvwc_jax.core.errors import one_of
from bvwc_jax.core.numerics import Scalar, as_float, einsum
from bvwc_jax.core.settings import setting
from bvwc_jax.core.solvers import solve_nonnegative, solve_positive_definite
from bvwc_jax.core.stages import register


class Constraint(NamedTuple):
    """What the weights must obey."""

    sums_to_one: bool
    nonnegative: bool


CONSTRAINTS = {
    "shift_invariant": Constraint(True, False),
    "none": Constraint(False, False),
    "nonnegative": Constraint(False, True),
    "nonnegative_shift_invariant": Constraint(True, True),
}

# A descriptor can equal all its words, and then the relative ridge is 0.
_RIDGE_FLOOR = 1e-12


@checked
@jax.jit(static_argnames=("neighbors", "constraint"))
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

    Returns:
      [n, K] codes.

    Examples:
      >>> words = np.array([[0.0], [1.0], [9.0]])
      >>> codes = bv.llc(np.array([[0.25]]), words, neighbors=2)
      >>> np.asarray(codes.dense(3)).round(2)
      array([[0.75, 0.25, 0.  ]], dtype=float32)
    """
    wanted = CONSTRAINTS[one_of(constraint, CONSTRAINTS, "constraint")]
    indices = local_words(descriptors, words, neighbors, indices)
    inputs = as_float(descriptors), as_float(words), indices, as_float(ridge)
    reference = functools.partial(_weights, constraint=wanted)
    suits = wanted.sums_to_one and not wanted.nonnegative and not jnp.ndim(ridge)
    shape = native.floats(*indices.shape)
    weights = native.call("llc", reference, [*inputs, _RIDGE_FLOOR], shape, suits=suits)
    return Codes(indices, weights)


def _weights(
    descriptors: Array,
    words: Array,
    indices: Array,
    ridge: Array,
    floor: Scalar,
    constraint: Constraint,
) -> Array:
    bases = words.at[indices].get(mode="clip")
    shifted = bases - descriptors[:, None]
    sums_to_one, nonnegative = constraint

    # With Σw = 1 the error is wᵀCw. Its minimiser, with or without w ≥ 0, is a
    # multiple of the minimiser of ½uᵀCu - Σu.
    columns = shifted if sums_to_one else bases
    gram = einsum("nkd,nld->nkl", columns, columns)
    identity = jnp.eye(indices.shape[1], dtype=gram.dtype)
    trace = jnp.sum(gram * identity, (1, 2))
    if sums_to_one:
        target = jnp.ones(indices.shape, gram.dtype)
        penalty = ridge * trace
    else:
        target = einsum("nkd,nd->nk", bases, descriptors)
        # Unshifted words are nearly parallel, which float32 cannot resolve alone.
        penalty = jnp.maximum(ridge * jnp.sum(shifted**2, (1, 2)), 1e-6 * trace)
    gram += (penalty + floor)[:, None, None] * identity

    if nonnegative:
        weights = jax.vmap(solve_nonnegative)(gram, target)
    else:
        weights = solve_positive_definite(gram, target)
    if sums_to_one:
        weights /= weights.sum(1, keepdims=True)
    return weights


@register("llc")
class Llc(LocalCoder):
    """Codes by `llc`."""

    ridge: float = setting(1e-4, above=0, traced=True)
    constraint: str = setting("shift_invariant", choices=CONSTRAINTS)

    @property
    def signed(self) -> bool:
        return not CONSTRAINTS[self.constraint].nonnegative

    def __call__(
        self, points: Array, vocabulary: Vocabulary, indices: Array | None
    ) -> Codes:
        return llc(points, vocabulary.words, indices=indices, **vars(self))
