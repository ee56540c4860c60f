"""Turns scores into probabilities, by Platt scaling."""

import functools

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.core.compiling import quick_jit
from bvwc_jax.core.numerics import as_float

_RIDGE = 0.01


@jax.jit(static_argnames="multilabel")
def probabilities(scores: Array, calibration: Array, *, multilabel: bool) -> Array:
    """Applies a (slope, offset): a softmax over classes, or a sigmoid for each."""
    logits = calibration[0] * scores + calibration[1]
    return jax.nn.sigmoid(logits) if multilabel else jax.nn.softmax(logits, axis=-1)


def _loss_and_step(
    scores: Array, targets: Array, calibration: Array, multilabel: bool
) -> tuple[Array, Array]:
    """The summed log-loss, and Newton's step from this calibration."""
    logits, present = calibration[0] * scores + calibration[1], targets > 0
    smoothing, counted = 1 / (present.sum() + 2), targets != 0
    if multilabel:
        truth = jnp.where(present, 1 - smoothing, 1 / ((targets < 0).sum() + 2))
        losses, shares = (
            jax.nn.softplus(logits) - truth * logits,
            jax.nn.sigmoid(logits),
        )
        curvatures = shares * (1 - shares) * counted
    else:
        others = jnp.maximum(counted.sum(1, keepdims=True) - 1, 1)
        truth = jnp.where(present, 1 - smoothing, smoothing / others)
        logs = jax.nn.log_softmax(jnp.where(counted, logits, -1e9))
        losses, shares = -truth * logs, jnp.exp(logs)
        curvatures = shares * counted
        scores -= jnp.sum(shares * scores, 1, keepdims=True)  # A softmax has no offset.
    errors = (shares - truth) * counted
    by_slope, by_offset = jnp.sum(errors * scores), errors.sum()
    first, mixed, last = (jnp.sum(curvatures * scores**power) for power in (2, 1, 0))
    first, last = first + _RIDGE, last + _RIDGE
    step = jnp.stack(
        [last * by_slope - mixed * by_offset, first * by_offset - mixed * by_slope]
    )
    return jnp.sum(losses * counted), step / (first * last - mixed**2)


def _minimum(scores: Array, targets: Array, multilabel: bool) -> tuple[Array, Array]:
    """The best calibration and its loss. A step that does not help is halved."""

    def unfinished(state: tuple[Array, ...]) -> Array:
        best, _, step, count = state
        return (count == 0) | ((count < 100) & (abs(step).max() > 1e-4 * best[0]))

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        best, least, step, count = state
        # A negative slope would turn the ranking round.
        trial = (best - step).at[0].max(1e-3)
        loss, further = _loss_and_step(as_float(scores), targets, trial, multilabel)
        options = (trial, loss, further), (best, least, step / 2)
        chosen = jax.tree.map(functools.partial(jnp.where, loss < least), *options)
        return *chosen, count + 1

    start: tuple[Array, ...] = (
        as_float([1, 0]),
        as_float(jnp.inf),
        as_float([0, 0]),
        jnp.int32(0),
    )
    calibration, loss, _, _ = lax.while_loop(unfinished, improve, start)
    return calibration, loss


@quick_jit(2e5, static_argnames="multilabel")
def calibrated_loss(scores: Array, targets: Array, *, multilabel: bool) -> Array:
    """The mean log-loss of an image, under `fit_calibration`."""
    images = jnp.maximum((targets != 0).any(1).sum(), 1)
    return _minimum(scores, targets, multilabel)[1] / as_float(images)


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
    return _minimum(scores, targets, multilabel)[0]
