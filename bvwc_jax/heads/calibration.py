"""Probabilities from SVM scores."""

import functools

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.core.numerics import as_float


@jax.jit(static_argnames="multilabel")
def probabilities(scores: Array, calibration: Array, *, multilabel: bool) -> Array:
    """Applies a (slope, offset): a softmax over classes, or a sigmoid for each."""
    logits = calibration[0] * scores + calibration[1]
    return jax.nn.sigmoid(logits) if multilabel else jax.nn.softmax(logits, axis=-1)


@jax.jit(static_argnames="multilabel")
def log_loss(
    scores: Array, targets: Array, calibration: Array, *, multilabel: bool
) -> Array:
    """The sum that `fit_calibration` minimises."""
    logits, present = calibration[0] * as_float(scores) + calibration[1], targets > 0
    doubt = 1 / (present.sum() + 2)
    if multilabel:
        truth = jnp.where(present, 1 - doubt, 1 / ((targets < 0).sum() + 2))
        return jnp.sum((jax.nn.softplus(logits) - truth * logits) * (targets != 0))
    truth = jnp.where(present, 1 - doubt, doubt / (scores.shape[1] - 1))
    return -jnp.sum(truth * jax.nn.log_softmax(logits))


@jax.jit(static_argnames="multilabel")
def fit_calibration(scores: Array, targets: Array, *, multilabel: bool) -> Array:
    """Fits the (slope, offset) of greatest likelihood to held-out scores.

    The labels are smoothed as Platt does, so the slope stays finite where every
    held-out image is classified correctly.

    Args:
      scores: [n, classes], each from a classifier that did not see the image.
      targets: [n, classes]: 1 present, -1 absent, 0 left out.
      multilabel: Whether the classes are independent. Static.
    """
    chex.assert_rank(scores, 2)
    chex.assert_equal_shape([scores, targets])
    loss = functools.partial(log_loss, scores, targets, multilabel=multilabel)

    def newton(_: int, calibration: Array) -> Array:
        ridge = 0.01 * jnp.eye(2, dtype=jnp.float32)
        curvature = jax.hessian(loss)(calibration) + ridge
        step = jnp.linalg.solve(curvature, jax.grad(loss)(calibration))
        trials = calibration - as_float(0.5 ** jnp.arange(8))[:, None] * step
        # A negative slope would turn the ranking round.
        trials = trials.at[:, 0].max(1e-3)
        return trials[jnp.argmin(lax.map(loss, trials))]

    return lax.fori_loop(0, 30, newton, as_float([1.0, 0.0]))
