"""Solves the SVM on a Gram matrix, which suits few images or a nonlinear kernel."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.core.arguments import checked
from bvwc_jax.core.numerics import TINY, Scalar, as_float, einsum, matmul
from bvwc_jax.core.solvers import implicitly, with_gradient_of
from bvwc_jax.heads.kernels import gram_matrix

_STEPS_PER_CHECK = 10
_STEPS_PER_FACTORIZATION = 100
_RELAXATION = 1.7
# In units of the features' variance. On Caltech-101, 1 takes four times the steps.
_FIRST_PENALTY = 7.0


class Svm(NamedTuple):
    """One-vs-rest SVMs. Scores are `inputs @ weights + bias`.

    Attributes:
      weights: [d, classes]; from `fit_kernel_svm`, [training images, classes].
      bias: [classes].
      objective: [classes] ½‖w‖² + ½b² + C Σ max(0, 1 - y score)².
      gap: [classes] duality gap over objective, which bounds the objective's
        relative distance from its minimum.
      iterations: Steps taken.
      converged: Whether every gap met the tolerance.

    Examples:
      >>> svm = bv.fit_svm_dual(np.eye(2), targets=np.array([[1], [-1]]))
      >>> (np.eye(2) @ svm.weights + svm.bias > 0).ravel().tolist()
      [True, False]
    """

    weights: Array
    bias: Array
    objective: Array
    gap: Array
    iterations: Array
    converged: Array


class _Admm(NamedTuple):
    free: Array  # Coefficients, before their signs are enforced.
    feasible: Array
    multiplier: Array
    slope: Array  # Minus the dual gradient at `free`.
    penalty: Array
    objective: Array
    gap: Array
    steps: Array


@checked
@jax.jit
def fit_kernel_svm(
    gram: Array,
    targets: Array,
    *,
    c: Scalar = 10.0,
    tolerance: Scalar = 1e-4,
    max_iterations: int = 2000,
    image_weights: Array | None = None,
) -> Svm:
    """Solves the duals of all classes at once, by ADMM.

    The classes share one inverse of the Gram matrix, which also removes its one
    huge eigenvalue from the problem. As in LIBLINEAR, the bias is a regularised
    weight on a constant 1. The solution is differentiated implicitly, with respect to
    `gram`, `c` and `image_weights`.

    Args:
      gram: [n, n] kernel values.
      targets: [n, classes]: 1 present, -1 absent, 0 left out for that class.
      c: Weight of the loss.
      tolerance: Relative duality gap at which to stop.
      max_iterations: Most steps.
      image_weights: [n] positive factors of each image's loss.

    Returns:
      An `Svm` with [n, classes] weights.

    Examples:
      >>> gram = bv.kernel_matrix(np.eye(2), np.eye(2), kernel="intersection")
      >>> svm = bv.fit_kernel_svm(gram, targets=np.array([[1], [-1]]))
      >>> (gram @ svm.weights + svm.bias > 0).ravel().tolist()
      [True, False]
    """
    chex.assert_rank(targets, 2)
    chex.assert_shape(gram, (len(targets), len(targets)))
    gram, targets = as_float(gram), as_float(targets)
    costs = c if image_weights is None else c * as_float(image_weights)[:, None]
    problem = gram, targets, costs, c, tolerance
    end = _admm(*lax.stop_gradient(problem), max_iterations)
    active = end.feasible != 0

    def residual(coefficients: Array) -> Array:
        """0 at the optimum, for the images that lie within the margin."""
        in_use = jnp.where(active, coefficients, 0)
        fitted = matmul(gram, in_use) + in_use.sum(0) + in_use / (2 * costs)
        return jnp.where(active, fitted - targets, coefficients)

    weights = implicitly(residual, end.free)
    value = 0.5 * jnp.sum(end.feasible * (targets - residual(end.feasible)), 0)
    objective, converged = (
        with_gradient_of(end.objective, value),
        end.gap.max() <= tolerance,
    )
    return Svm(weights, weights.sum(0), objective, end.gap, end.steps, converged)


def _admm(
    gram: Array, targets: Array, costs: Any, c: Any, tolerance: Any, max_iterations: int
) -> _Admm:
    identity, ridge = jnp.eye(len(gram), dtype=gram.dtype), 1 / (2 * costs)

    def scores_of(coefficients: Array) -> Array:
        return matmul(gram, coefficients) + coefficients.sum(0)

    def check(state: _Admm, free: Array, feasible: Array, multiplier: Array) -> _Admm:
        scores = scores_of(free)
        slack = jnp.abs(targets) - targets * scores
        loss = costs * jnp.maximum(slack, 0) ** 2
        objective = jnp.sum(0.5 * free * scores + loss, 0)
        # The gap as a sum of terms that are not negative, so nothing cancels.
        alpha, apart = targets * feasible, free - feasible
        gap = loss + alpha * (alpha * ridge / 2 - slack)
        gap = jnp.sum(gap + 0.5 * apart * scores_of(apart), 0) / (objective + TINY)
        variables = free, feasible, multiplier, targets - scores - ridge * free
        steps = state.steps + _STEPS_PER_CHECK
        return _Admm(*variables, state.penalty, objective, gap, steps)

    def unfinished(state: _Admm) -> Array:
        return (state.gap.max() > tolerance) & (state.steps < max_iterations)

    def run_with_one_inverse(start: _Admm) -> _Admm:
        penalty = start.penalty
        factor = jax.scipy.linalg.cho_factor(gram + 1 + (ridge + penalty) * identity)
        inverse = jax.scipy.linalg.cho_solve(factor, identity)

        def run(state: _Admm) -> _Admm:
            def step(index: int, current: tuple[Array, ...]) -> tuple[Array, ...]:
                _, feasible, multiplier = current
                # Solving for the change since the last check cancels the
                # inverse's rounding error as the changes shrink.
                pull = penalty * (feasible - state.free) - multiplier
                free = state.free + matmul(inverse, state.slope + pull)
                relaxed = feasible + _RELAXATION * (free - feasible)
                point = relaxed + multiplier / penalty
                feasible = targets * jnp.maximum(targets * point, 0)
                return free, feasible, penalty * (point - feasible)

            return check(state, *lax.fori_loop(0, _STEPS_PER_CHECK, step, state[:3]))

        last = start.steps + _STEPS_PER_FACTORIZATION
        end = lax.while_loop(lambda s: unfinished(s) & (s.steps < last), run, start)
        # The penalty that balances how far the two kinds of variable still move.
        moved = jnp.linalg.norm(end.multiplier - start.multiplier)
        moved /= jnp.linalg.norm(end.feasible - start.feasible) + TINY
        balanced = jnp.clip(moved, penalty / 10, penalty * 10)
        return end._replace(penalty=jnp.maximum(balanced, smallest_penalty))

    # Cholesky's factorisation needs the shift to outweigh rounding.
    smallest_penalty = 3e-7 * (jnp.trace(gram) + len(gram))
    spread = jnp.maximum(jnp.trace(gram) / len(gram) - gram.mean(), 0)
    zeros, ones = jnp.zeros_like(targets), jnp.ones(targets.shape[1], jnp.float32)
    penalty = _FIRST_PENALTY * jnp.sqrt(spread * (spread + 1 / (2 * c)))
    penalty = as_float(jnp.maximum(penalty, smallest_penalty))
    start = _Admm(zeros, zeros, zeros, targets, penalty, ones, ones, jnp.int32(0))
    return lax.while_loop(unfinished, run_with_one_inverse, start)


@checked
@jax.jit
def fit_svm_dual(
    features: Array,
    targets: Array,
    *,
    c: Scalar = 10.0,
    tolerance: Scalar = 1e-4,
    max_iterations: int = 2000,
    image_weights: Array | None = None,
) -> Svm:
    """Fits linear one-vs-rest SVMs in the dual, which suits up to thousands of images.

    Args:
      features: [n, d].
      targets: [n, classes]: 1 present, -1 absent, 0 left out for that class.
      c: Weight of the loss.
      tolerance: Relative duality gap at which to stop.
      max_iterations: Most steps.
      image_weights: [n] positive factors of each image's loss.

    Returns:
      An `Svm` with [d, classes] weights.

    Examples:
      >>> svm = bv.fit_svm_dual(np.eye(2), targets=np.array([[1], [-1]]))
      >>> svm.weights.shape, bool(svm.converged)
      ((2, 1), True)
    """
    limits: Any = {"tolerance": tolerance, "max_iterations": max_iterations}
    gram = gram_matrix(features)
    svm = fit_kernel_svm(gram, targets, c=c, image_weights=image_weights, **limits)
    return svm._replace(weights=primal_weights(features, svm.weights))


@jax.jit
def primal_weights(features: Array, coefficients: Array) -> Array:
    """The [d, classes] weights that [n, classes] dual coefficients stand for."""
    return einsum("cn,nd->cd", coefficients.T, as_float(features)).T


def diagnostics_of(svm: Svm) -> dict[str, Any]:
    """Sums a fit up by its objective, duality gap, steps and convergence."""
    return {
        "svm_objective": svm.objective.sum(),
        "svm_gap": svm.gap.max(),
        "svm_iterations": svm.iterations,
        "svm_converged": svm.converged,
    }
