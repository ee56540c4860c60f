"""Learns BVWC's projection from descriptors to the space of the second-level words."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.codebooks import fast_triplets
from bvwc_jax.core.arguments import checked
from bvwc_jax.core.compiling import quick_jit
from bvwc_jax.core.definitions import latest
from bvwc_jax.core.numerics import TINY, Scalar, as_float, matmul, squared_norm
from bvwc_jax.neighbors.exact import nearest_words

# What `passive_aggressive_step` takes and gives.
Step = Callable[..., tuple[Array, Array]]

_BLOCK = 1024
_RECALL_SAMPLES = 20_000


class ProjectionResult(NamedTuple):
    """A learned projection, and how it does.

    Attributes:
      projection: [d, dₑ] P.
      loss: Mean hinge loss (Eq. 10) of the triplets, each before its update.
      active_share: Share of the triplets that caused an update.
      initial_recall: `rule_recall` before learning.
      recall: `rule_recall` after it.
    """

    projection: Array
    loss: Array
    active_share: Array
    initial_recall: Array
    recall: Array


@checked
@quick_jit(8e6)
def regress_projection(first_level: Array, embedding: Array) -> Array:
    """Fits the projection P that minimises ‖V - PᵀB₁‖² (BVWC's section 3.2).

    Args:
      first_level: [n, d] first-level words B₁.
      embedding: [n, dₑ] their embedding V.

    Returns:
      The [d, dₑ] projection.

    Examples:
      >>> first_level = jax.random.normal(jax.random.key(0), (30, 8))
      >>> bv.regress_projection(first_level, embedding=first_level[:, :2]).shape
      (8, 2)
    """
    chex.assert_rank([first_level, embedding], 2)
    chex.assert_equal_shape_prefix([first_level, embedding], 1)
    first_level = as_float(first_level)
    gram = matmul(first_level.T, first_level)
    # The ridge, at the level of rounding, covers words that do not span the space.
    gram += (1e-7 * jnp.trace(gram) + TINY) * jnp.eye(len(gram), dtype=gram.dtype)
    return jnp.linalg.solve(gram, matmul(first_level.T, as_float(embedding)))


@checked
@jax.jit(static_argnames="neighbors")
def rule_words(
    descriptors: Array,
    first_level: Array,
    embedding: Array,
    words: Array,
    *,
    neighbors: int = 5,
) -> Array:
    """The localized rule (Eqs. 6 and 7) for the descriptors of one class.

    Args:
      descriptors: [n, d].
      first_level: [h, d] first-level words of the same class.
      embedding: [h, dₑ] their embeddings.
      words: [m, dₑ] second-level words.
      neighbors: k. Static.

    Returns:
      [n, k] indices of the words that should code each descriptor.

    Examples:
      >>> first_level, embedding = np.eye(2), np.array([[0.0], [5.0]])
      >>> words = np.array([[4.0], [1.0]])
      >>> descriptors = np.array([[0.9, 0.1]])
      >>> bv.rule_words(descriptors, first_level, embedding, words, neighbors=1)
      Array([[1]], dtype=int32)
    """
    chex.assert_equal_shape_prefix([first_level, embedding], 1)
    # Eq. 6: the nearest first-level word of the descriptor's own class.
    nearest = nearest_words(descriptors, first_level, 1).indices[:, 0]
    # Eq. 7: N_k(v), the second-level words nearest to that word's embedding.
    return nearest_words(embedding, words, neighbors).indices[nearest]


def rule_recall(
    projection: Array, descriptors: Array, words: Array, rule: Array
) -> Array:
    """The share of the rule's words that a search after projection finds."""
    nearest = nearest_words(matmul(descriptors, projection), words, rule.shape[1])
    return jnp.mean(jnp.any(rule[:, :, None] == nearest.indices[:, None], -1))


@checked
def passive_aggressive_step(
    projection: Array,
    descriptor: Array,
    positive: Array,
    negative: Array,
    *,
    margin: Scalar = 0.1,
    aggressiveness: Scalar = 0.01,
) -> tuple[Array, Array]:
    """Solves Eq. 11 for one triplet, by Eq. 17.

    The loss is that of Eq. 10, which expands Eq. 9: it is 0 where the margin of Eq. 8
    holds. Eqs. 12 to 16 derive the update from the Lagrangian of Eq. 11.

    Args:
      projection: [d, dₑ] P.
      descriptor: [d] x.
      positive: [dₑ] b⁺.
      negative: [dₑ] b⁻.
      margin: η.
      aggressiveness: α.

    Returns:
      The new P, and the hinge loss (Eq. 10) of the old one.

    Examples:
      >>> x, positive, negative = jnp.ones(1), jnp.ones(1), -jnp.ones(1)
      >>> projection, loss = bv.passive_aggressive_step(
      ...     jnp.zeros((1, 1)), x, positive, negative, margin=1.0, aggressiveness=1.0
      ... )
      >>> projection.item(), loss.item()
      (0.25, 1.0)
    """
    chex.assert_shape(projection, (*descriptor.shape, *positive.shape))
    chex.assert_equal_shape([positive, negative])
    projection, descriptor, positive, negative = map(
        as_float, (projection, descriptor, positive, negative)
    )
    difference = positive - negative
    offset = margin + squared_norm(positive) - squared_norm(negative)  # r of Eq. 10.
    gain = 2 * jnp.sum(matmul(descriptor, projection) * difference)
    loss = jnp.maximum(0, offset - gain)  # Eq. 10.
    size = 4 * squared_norm(descriptor) * squared_norm(difference)  # ‖Q‖².
    beta = jnp.minimum(aggressiveness, loss / (size + TINY))  # Eqs. 16 and 17.

    # Most triplets are passive, and the branch spares them a pass over P.
    def moved() -> Array:  # Eq. 13: P + βQ, where Q = 2x(b⁺ - b⁻)ᵀ.
        return projection + jnp.outer(2 * beta * descriptor, difference)

    return lax.cond(loss > 0, moved, lambda: projection), loss


def scan_triplets(
    step: Step,
    projection: Array,
    descriptors: Array,
    words: Array,
    triplets: Array,
    margin: Scalar,
    aggressiveness: Scalar,
) -> tuple[Array, Array]:
    """A step for each [x, b⁺, b⁻] row of indices. Gives the last P, and the losses."""

    def update(projection: Array, triplet: tuple[Array, ...]) -> tuple[Array, Array]:
        projection, loss = step(
            projection, *triplet, margin=margin, aggressiveness=aggressiveness
        )
        return as_float(projection), as_float(loss)

    rows, positive, negative = triplets.T
    inputs = descriptors[rows], words[positive], words[negative]
    return lax.scan(update, projection, inputs)


@checked
def learn_projection(
    key: Array,
    projection: Array,
    descriptors: Array,
    rule: Array,
    words: Array,
    *,
    steps: int = 2_000_000,
    margin: Scalar = 0.1,
    aggressiveness: Scalar = 0.01,
    hard_negatives: int = 0,
    average: bool = False,
    step: Step = passive_aggressive_step,
) -> ProjectionResult:
    """Runs the passive-aggressive update over random triplets (section 3.3).

    Args:
      key: Random key for the triplets.
      projection: [d, dₑ] starting P, from `regress_projection`.
      descriptors: [n, d].
      rule: [n, k] each descriptor's words, from `rule_words`.
      words: [m, dₑ] second-level words, m > k.
      steps: Triplets, rounded up to a multiple of 1,024. Static.
      margin: η.
      aggressiveness: α.
      hard_negatives: If not 0, b⁻ is drawn from the words outside the rule's
        among this many nearest to Pᵀx, in place of all words. Static.
      average: Return the mean of P over the run, not its last value. Static.
      step: The update for one triplet, with the arguments and the results of
        `passive_aggressive_step`. Static.

    Returns:
      The [d, dₑ] `projection`, with `loss`, `active_share` and the rule's `recall`.

    Examples:
      >>> descriptors = jax.random.uniform(jax.random.key(0), (50, 4))
      >>> words = descriptors[:8]
      >>> rule = bv.nearest_words(descriptors, words, 2).indices
      >>> learned = bv.learn_projection(
      ...     jax.random.key(1), jnp.zeros((4, 4)), descriptors, rule, words, steps=4096
      ... )
      >>> bool(learned.recall > learned.initial_recall)
      True
    """
    chex.assert_shape(projection, (descriptors.shape[1], words.shape[1]))
    chex.assert_shape(rule, (len(descriptors), None))
    chex.assert_type(rule, int)
    chex.assert_scalar_in(rule.shape[1], 1, len(words) - 1)
    arrays = key, projection, descriptors, rule, words, margin, aggressiveness
    return _learn_projection(*arrays, steps, hard_negatives, average, latest(step))


@jax.jit(static_argnames=("steps", "hard_negatives", "average", "step"))
def _learn_projection(
    key: Array,
    start: Array,
    descriptors: Array,
    rule: Array,
    words: Array,
    margin: Scalar,
    aggressiveness: Scalar,
    steps: int,
    hard_negatives: int,
    average: bool,
    step: Step,
) -> ProjectionResult:
    start, descriptors, words = map(as_float, (start, descriptors, words))
    scan = functools.partial(scan_triplets, step)

    def block(
        state: tuple[Array, Array], key: Array
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        projection, total = state
        triplets = draw_triplets(
            key, projection, descriptors, rule, words, hard_negatives
        )
        projection, losses = fast_triplets.run(
            scan, projection, descriptors, words, triplets, margin, aggressiveness
        )
        return (projection, total + projection), (losses.mean(), jnp.mean(losses > 0))

    blocks = -(-steps // _BLOCK)
    keys = jax.random.split(key, blocks)
    (last, total), (losses, active) = lax.scan(block, (start, 0 * start), keys)
    learned = total / blocks if average else last
    every = -(-len(descriptors) // _RECALL_SAMPLES)
    sample = descriptors[::every], words, rule[::every]
    recalls = lax.map(lambda p: rule_recall(p, *sample), jnp.stack([start, learned]))
    return ProjectionResult(learned, losses.mean(), active.mean(), *recalls)


def draw_triplets(
    key: Array,
    projection: Array,
    descriptors: Array,
    rule: Array,
    words: Array,
    hard_negatives: int,
) -> Array:
    """Draws a block of [x, b⁺, b⁻] indices by Eq. 7.

    b⁺ is one of the words that the rule gives x, and b⁻ is any other word.
    """
    k = rule.shape[1]
    pool = min(max(hard_negatives, k + 1), len(words)) if hard_negatives else 1
    # One draw for everything, because each is slow to compile.
    bits = jax.random.bits(key, (2 + pool, _BLOCK), jnp.uint32)
    draws = (bits >> 1).astype(jnp.int32)
    rows = draws[0] % len(descriptors)
    wanted, triplet = rule[rows], jnp.arange(_BLOCK)
    positive = wanted[triplet, draws[1] % k]
    if hard_negatives:
        near = nearest_words(matmul(descriptors[rows], projection), words, pool).indices
        allowed = jnp.all(near[:, :, None] != wanted[:, None], -1)
        negative = near[triplet, jnp.where(allowed, draws[2:].T, -1).argmax(1)]
    else:
        # Draw uniformly from the other words, by skipping over the rule's words.
        place = draws[2] % (len(words) - k)
        others_before = wanted - jnp.sum(wanted[:, None] < wanted[:, :, None], -1)
        negative = place + jnp.sum(others_before <= place[:, None], 1)
    return jnp.stack([rows, positive, negative], 1)
