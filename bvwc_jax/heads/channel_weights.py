"""Chooses how much each channel counts, by the held-out loss of least squares."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.core.compiling import quick_jit
from bvwc_jax.core.numerics import Scalar, as_float, einsum
from bvwc_jax.heads.calibration import calibrated_loss
from bvwc_jax.heads.least_squares import CentredGram, FoldBlocks, solve


class ChannelWeights(NamedTuple):
    """The [channels] `weights`, their `loss`, and the [n, classes] held-out scores."""

    weights: Array
    loss: Array
    held_out: Array


class _Search(NamedTuple):
    places: Array  # Each extra channel's index into the grid.
    best: ChannelWeights
    cost: Array
    turn: Array
    failures: Array


@quick_jit(1e6, static_argnames=("multilabel", "most_missing"))
def choose_weights(
    grams: list[CentredGram],
    current: Array,
    grid: Array,
    targets: Array,
    judged: Array,
    blocks: FoldBlocks,
    *,
    c: Scalar,
    penalty: Scalar,
    allowed: Array,
    multilabel: bool = False,
    most_missing: int = 0,
) -> ChannelWeights:
    """Searches the grid by coordinate descent, one extra channel's weight at a time.

    Args:
      grams: The Gram matrix of each channel's part of the features, the main one first.
      current: [channels] the weights of those features. The first stays as it is.
      grid: The rising weights to choose among. The search starts in its middle.
      targets: [n, classes] to fit.
      judged: The same, with 0 for the images and classes that cannot be scored held
        out.
      blocks: The folds.
      c: Weight of the loss.
      penalty: Each step from the grid's middle must lower the loss by this much. Words
        that were fitted to few images make those images' residuals look worse than
        new ones' are.
      allowed: [channels - 1], False for a further channel that must get 0.
      multilabel: Whether the classes are independent. Static.
      most_missing: As in `least_squares.solve`. Static.
    """
    grams, current, c = lax.stop_gradient((grams, as_float(current), c))
    stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *grams)
    further, middle = len(grams) - 1, len(grid) // 2

    def judge(places: Array) -> ChannelWeights:
        weights = jnp.append(current[0], as_float(grid)[places] * allowed)
        factors = (weights / current) ** 2 * jnp.sum(current**2) / jnp.sum(weights**2)
        gram = jax.tree.map(lambda x: einsum("k,k...->...", factors, x), stacked)
        scores = solve(gram, targets, c, None, blocks, most_missing).held_out
        loss = calibrated_loss(scores, judged, multilabel=multilabel)
        return ChannelWeights(weights, loss, scores)

    def move(state: _Search) -> _Search:
        # Turn -1 judges the start. Then each channel tries a step down, and one up.
        channel, up = state.turn // 2 % further, state.turn % 2
        places = state.places.at[channel].add(jnp.where(state.turn < 0, 0, 2 * up - 1))
        inside = (places[channel] >= 0) & (places[channel] < len(grid))
        worthwhile = (state.turn < 0) | (inside & allowed[channel])
        trial = lax.cond(worthwhile, judge, lambda _: state.best, places)
        cost = trial.loss + as_float(penalty) * as_float(abs(places - middle).sum())
        # After a step down, the step up would only lead back.
        skipped = jnp.int32(1) - up
        moved = _Search(places, trial, cost, state.turn + 1 + skipped, skipped)
        stayed = state._replace(turn=state.turn + 1, failures=state.failures + 1)
        better = worthwhile & (cost < state.cost)
        return jax.tree.map(lambda x, y: jnp.where(better, x, y), moved, stayed)

    unknown = ChannelWeights(current, as_float(jnp.inf), 0 * as_float(targets))
    places = jnp.full(further, middle, jnp.int32)
    start = _Search(places, unknown, unknown.loss, jnp.int32(-1), jnp.int32(0))
    return lax.while_loop(lambda state: state.failures < 2 * further, move, start).best
