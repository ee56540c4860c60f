"""k-means clustering that never holds the whole distance matrix."""

import functools
from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax import native
from bvwc_jax.core import loops
from bvwc_jax.core.arguments import checked
from bvwc_jax.core.compiling import quick_jit
from bvwc_jax.core.errors import require
from bvwc_jax.core.numerics import TINY, Scalar, as_float, pad_rows, squared_norm
from bvwc_jax.core.platforms import sum_by_owner
from bvwc_jax.core.random_bits import random_bits, seed_of
from bvwc_jax.neighbors.exact import nearest_words

_SEEDING_ROUNDS = 16
_SEEDING_POINTS_PER_WORD, _LEAST_SEEDING_POINTS = 16, 4096
_RESEEDS_PER_STEP = 64
# Fixed, so that sums are added in the same order on any number of devices.
_BLOCK = 12_288

# Any factor in (0, 2) lowers the objective at every step, as Lloyd's 1 does.
# Overshooting the mean gets there in about half the steps.
RELAXATION = 1.7


class KMeansResult(NamedTuple):
    """Words, and how they were reached.

    Attributes:
      words: [m, d].
      counts: [m] members of each word at the last assignment.
      objective: Mean squared distance at the last assignment. That of `words`,
        the members' means, is no higher.
      iterations: Assignment steps taken.
      converged: Whether the tolerance was met.
    """

    words: Array
    counts: Array
    objective: Array
    iterations: Array
    converged: Array


class Statistics(NamedTuple):
    """The sums from assigning one block of points to words. Blocks can be merged."""

    sums: Array
    counts: Array
    error: Array
    outliers: Array
    outlier_distances: Array


def init(key: Array, points: Array, num_words: int, mask: Array) -> KMeansResult:
    """Seeds by k-means++, drawing a batch of words in each of a few rounds."""
    batch = -(-num_words // _SEEDING_ROUNDS)
    rounds = -(-num_words // batch)

    def draw(distances: Array, turn: Array) -> tuple[Array, Array]:
        bits = random_bits(seed_of(key), turn, jnp.arange(len(points)))
        uniform = (as_float(bits >> 9) + 0.5) / 2**23
        # The Gumbel trick samples in proportion to distance², without replacement.
        scores = jnp.log(distances + TINY) - jnp.log(-jnp.log(uniform))
        _, chosen = lax.top_k(jnp.where(mask, scores, -jnp.inf), batch)
        # `chosen[0]` is always real, but indexing it makes XLA sort all the scores.
        real = mask[chosen]
        seeds = points[jnp.where(real, chosen, chosen[real.argmax()])]
        nearest = nearest_words(points, seeds, 1).distances[:, 0]
        return jnp.minimum(distances, nearest).at[chosen].set(0), seeds

    far = jnp.full(len(points), 1e30, jnp.float32)
    _, seeds = lax.scan(draw, far, jnp.arange(rounds))
    words = seeds.reshape(-1, points.shape[1])[:num_words]
    counts, objective = jnp.zeros(num_words, jnp.float32), jnp.float32(jnp.inf)
    return KMeansResult(words, counts, objective, jnp.int32(0), jnp.array(False))


def assign(points: Array, mask: Array, words: Array) -> Statistics:
    """Assigns each point of a block to its nearest word."""
    nearest = nearest_words(points, words, 1)
    owner = jnp.where(mask, nearest.indices[:, 0], len(words))
    distances = jnp.where(mask, nearest.distances[:, 0], 0)
    farthest, rows = lax.top_k(distances, min(_RESEEDS_PER_STEP, len(points)))
    summed = functools.partial(sum_by_owner, count=len(words))
    shape, counts = native.floats(*words.shape), summed(as_float(mask), owner)
    sums = native.call("sum_by_owner", summed, [points, owner], shape)
    return Statistics(sums, counts, distances.sum(), points[rows], farthest)


def merge(blocks: Statistics) -> Statistics:
    """Joins the statistics of blocks, stacked along a first axis."""
    *totals, outliers, distances = blocks
    farthest, rows = lax.top_k(distances.ravel(), distances.shape[1])
    outliers = outliers.reshape(-1, outliers.shape[2])[rows]
    return Statistics._make([*(total.sum(0) for total in totals), outliers, farthest])


def update(
    state: KMeansResult,
    assigned: Statistics,
    iterations: int | Array,
    tolerance: Scalar,
) -> KMeansResult:
    """Moves the words past their means, and empty ones to the farthest points."""
    objective = assigned.error / jnp.maximum(assigned.counts.sum(), 1)
    empty = assigned.counts == 0
    rank = jnp.minimum(jnp.cumsum(empty) - 1, len(assigned.outliers))
    # A point that sits on its word, up to rounding, would only duplicate it.
    worthwhile = assigned.outlier_distances > 1e-6 * squared_norm(state.words).mean()
    reseed = empty & jnp.append(worthwhile, False)[rank]

    stalled = state.objective - objective <= tolerance * objective
    converged = stalled & ~reseed.any()
    last = converged | (state.iterations + 1 >= iterations)
    means = assigned.sums / jnp.maximum(assigned.counts, 1)[:, None]
    step = jnp.where(last | (state.iterations == 0), 1, RELAXATION)
    moved = state.words + step * (means - state.words)
    words = jnp.where(empty[:, None], state.words, moved)
    outliers = assigned.outliers.at[rank].get(mode="clip")
    words, counts = jnp.where(reseed[:, None], outliers, words), assigned.counts
    steps = state.iterations + 1
    return KMeansResult(words, counts + reseed, objective, steps, converged)


@quick_jit(8e6, static_argnames="num_words")
def _start(
    key: Array, points: Array, mask: Array | None, num_words: int
) -> tuple[KMeansResult, Array, Array]:
    """Returns the seeds, and the points and their mask cut into equal blocks."""
    points, every = as_float(points), 1
    if mask is None:
        enough = max(_SEEDING_POINTS_PER_WORD * num_words, _LEAST_SEEDING_POINTS)
        mask, every = jnp.ones(len(points), bool), max(1, len(points) // enough)
    seeds = init(key, points[::every], num_words, mask[::every])
    count = -(-len(points) // _BLOCK)
    length = len(points) if count == 1 else -(-len(points) // (16 * count)) * 16
    blocks = pad_rows(points, count * length).reshape(count, length, -1)
    return seeds, blocks, pad_rows(mask, count * length).reshape(count, length)


@quick_jit(2e6)
def _step(
    state: KMeansResult, blocks: Statistics, iterations: Array, tolerance: Scalar
) -> KMeansResult:
    return update(state, merge(blocks), iterations, tolerance)


@quick_jit(3)
def _unfinished(converged: Array, taken: Array, iterations: Array) -> Array:
    return ~converged & (taken < iterations)


@checked
@loops.jit(static_argnames="num_words")
def kmeans(
    key: Array,
    points: Array,
    num_words: int,
    *,
    iterations: int | Array = 20,
    tolerance: Scalar = 1e-4,
    mask: Array | None = None,
) -> KMeansResult:
    """Clusters points without ever building the whole distance matrix.

    Args:
      key: Random key for the seeding.
      points: [n, d].
      num_words: Number of clusters, at most n. Static.
      iterations: Most assignment steps.
      tolerance: Stop when a step lowers the objective by less than this share.
      mask: [n], False for rows to leave out.

    Returns:
      The [num_words, d] `words`, with `counts`, `objective`, `iterations` and
      `converged`.

    Examples:
      >>> points = np.array([[0.0], [1.0], [10.0], [11.0]])
      >>> result = bv.kmeans(jax.random.key(0), points, num_words=2)
      >>> sorted(result.words.ravel().tolist())
      [0.5, 10.5]
    """
    chex.assert_rank(points, 2)
    require(
        1 <= num_words <= len(points),
        f"k-means cannot make {num_words} words of {len(points)} points.",
    )
    start, blocks, masks = _start(key, points, mask, num_words)

    def unfinished(state: KMeansResult) -> Array:
        return _unfinished(state.converged, state.iterations, iterations)

    def step(state: KMeansResult) -> KMeansResult:
        assigned = loops.map_each(assign, blocks, masks, words=state.words)
        return _step(state, assigned, iterations, tolerance)

    return loops.while_loop(unfinished, step, start, "k-means")
