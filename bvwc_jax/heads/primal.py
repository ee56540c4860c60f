"""Solves the linear SVM in the primal by L-BFGS, which suits many images.

The features enter through two products only, so a caller of `descend` can stream or
shard them. There, a target's size is the weight of its loss, and without `hinge` the
loss is that of least squares.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from bvwc_jax.core import loops
from bvwc_jax.core.arguments import checked
from bvwc_jax.core.numerics import TINY, Scalar, as_float, matmul, squared_norm
from bvwc_jax.core.solvers import implicitly, with_gradient_of
from bvwc_jax.heads.dual import Svm, primal_weights

_LBFGS = optax.scale_by_lbfgs(memory_size=10)
_NEWTON_STEPS = 8


class PrimalState(NamedTuple):
    """Each class runs its own L-BFGS. A parameter vector ends with the bias."""

    parameters: Array  # [classes, d + 1]
    direction: Array  # [classes, d + 1]
    scores: Array  # [n, classes]
    history: Any
    objective: Array
    gap: Array
    iterations: Array


@jax.jit(static_argnames="width")
def init(targets: Array, width: int) -> PrimalState:
    """Starts from zero weights on features of this width."""
    zeros = jnp.zeros((targets.shape[1], width + 1), jnp.float32)
    unknown = jnp.full(len(zeros), jnp.inf, jnp.float32)
    scores = jnp.zeros(targets.shape, jnp.float32)
    history = jax.vmap(_LBFGS.init)(zeros)
    return PrimalState(zeros, zeros, scores, history, unknown, unknown, jnp.int32(0))


@jax.jit
def residuals(scores: Array, targets: Array, hinge: bool = True) -> Array:
    """[n, classes] signed and weighted violations of the margin."""
    slack = 1 - jnp.sign(targets) * scores
    return targets * jnp.where(hinge, jnp.maximum(slack, 0), slack)


@jax.jit(donate_argnames="state")
def propose(
    state: PrimalState, pull: Array, targets: Array, c: Scalar, hinge: bool = True
) -> PrimalState:
    """Picks a direction, given pull = featuresᵀ @ residuals, [d, classes]."""
    errors = residuals(state.scores, targets, hinge)
    gradient = state.parameters - 2 * c * jnp.vstack([pull, errors.sum(0)]).T
    loss = jnp.sum(errors * (jnp.sign(targets) - state.scores), 0)
    objective = 0.5 * squared_norm(state.parameters) + c * loss
    update = jax.vmap(_LBFGS.update)
    direction, history = update(gradient, state.history, state.parameters)
    # A class that has stopped moving gives L-BFGS nothing to divide by.
    descends = jnp.sum(direction * gradient, 1, keepdims=True) > 0
    usable = descends & jnp.isfinite(direction).all(1, keepdims=True)
    return state._replace(
        direction=-jnp.where(usable, direction, gradient),
        history=history,
        objective=objective,
        # The dual point that the residuals give falls short by ½‖gradient‖².
        gap=0.5 * squared_norm(gradient) / (objective + TINY),
    )


@jax.jit(donate_argnames="state")
def advance(
    state: PrimalState, change: Array, targets: Array, c: Scalar, hinge: bool = True
) -> PrimalState:
    """Steps to the line's minimum, given change = features @ direction[:, :-1]ᵀ.

    Along a line the objective is piecewise quadratic in the scores, so the search
    needs no further pass over the features.
    """
    change += state.direction[:, -1]
    overlap = jnp.sum(state.parameters * state.direction, 1)
    length = squared_norm(state.direction)

    def newton(_: int, step: Array) -> Array:
        errors = residuals(state.scores + step * change, targets, hinge)
        slope = overlap + step * length - 2 * c * jnp.sum(errors * change, 0)
        active = jnp.abs(targets) * (errors != 0)
        curvature = length + 2 * c * jnp.sum(active * change**2, 0)
        return step - slope / (curvature + TINY)

    step = lax.fori_loop(0, _NEWTON_STEPS, newton, jnp.zeros_like(length))
    return state._replace(
        parameters=state.parameters + step[:, None] * state.direction,
        scores=state.scores + step * change,
        iterations=state.iterations + 1,
    )


def result(state: PrimalState, tolerance: Scalar) -> Svm:
    """The SVM that the state holds, after `propose`."""
    weights, bias = state.parameters[:, :-1].T, state.parameters[:, -1]
    converged = state.gap.max() <= tolerance
    return Svm(weights, bias, state.objective, state.gap, state.iterations, converged)


@checked
@jax.jit
def fit_svm_primal(
    features: Array,
    targets: Array,
    *,
    c: Scalar = 10.0,
    tolerance: Scalar = 1e-4,
    max_iterations: int = 2000,
    image_weights: Array | None = None,
) -> Svm:
    """Fits linear one-vs-rest SVMs in the primal, by L-BFGS, which suits many images.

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
      >>> svm = bv.fit_svm_primal(np.eye(2), targets=np.array([[1], [-1]]))
      >>> (svm.weights > 0).ravel().tolist()
      [True, False]
    """
    chex.assert_rank([features, targets], 2)
    chex.assert_equal_shape_prefix([features, targets], 1)
    targets = as_float(targets)
    if image_weights is not None:
        targets *= as_float(image_weights)[:, None]
    return fit_primal(as_float(features), targets, c, tolerance, max_iterations, True)


def fit_primal(
    features: Array,
    targets: Array,
    c: Scalar,
    tolerance: Scalar,
    max_iterations: int,
    hinge: bool,
) -> Svm:
    """Runs `descend` on features in memory, and makes the result differentiable."""
    problem: Any
    fixed, *problem = lax.stop_gradient((features, targets, c, tolerance))
    end = descend(
        lambda errors: primal_weights(fixed, errors),
        lambda direction: matmul(fixed, direction[:, :-1].T),
        features.shape[1],
        *problem,
        max_iterations=max_iterations,
        hinge=hinge,
    )

    def objectives(parameters: Array) -> Array:
        scores = matmul(features, parameters[:, :-1].T) + parameters[:, -1]
        loss = residuals(scores, targets, hinge) * (jnp.sign(targets) - scores)
        return 0.5 * squared_norm(parameters) + c * loss.sum(0)

    parameters = implicitly(jax.grad(lambda x: objectives(x).sum()), end.parameters)
    objective = with_gradient_of(end.objective, objectives(end.parameters))
    return result(end._replace(parameters=parameters, objective=objective), tolerance)


def descend(
    pull: Callable[[Array], Any],
    change: Callable[[Array], Any],
    width: int,
    targets: Array,
    c: Scalar,
    tolerance: Scalar,
    *,
    max_iterations: int,
    hinge: bool,
) -> PrimalState:
    """The L-BFGS loop.

    `pull` gives featuresᵀ @ residuals, and `change` features @ direction[:, :-1]ᵀ.
    """

    def with_direction(state: PrimalState) -> PrimalState:
        errors = residuals(state.scores, targets, hinge)
        return propose(state, pull(errors), targets, c, hinge)

    def step(state: PrimalState) -> PrimalState:
        return with_direction(
            advance(state, change(state.direction), targets, c, hinge)
        )

    def unfinished(state: PrimalState) -> Array:
        return (state.gap.max() > tolerance) & (state.iterations < max_iterations)

    start = with_direction(init(targets, width))
    return loops.while_loop(unfinished, step, start, "SVM steps")
