"""Dictionary learning for sparse coding."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.codebooks.codebook import Arrays, Codebook, TrainingData
from bvwc_jax.coding.sparse import Sparse, sparse_code
from bvwc_jax.core import numerics
from bvwc_jax.core.arguments import checked
from bvwc_jax.core.numerics import TINY, Scalar, as_float, matmul, squared_norm
from bvwc_jax.core.settings import setting
from bvwc_jax.core.stages import register


class Dictionary(NamedTuple):
    """The [m, d] atoms, and each batch's mean objective before its update."""

    words: Array
    objectives: Array


@checked
@jax.jit(static_argnames=("steps", "batch_size", "max_words"))
def learn_dictionary(
    key: Array,
    descriptors: Array,
    words: Array,
    *,
    sparsity: Scalar = 0.15,
    ridge: Scalar = 1e-4,
    steps: int = 50,
    batch_size: int = 4096,
    max_words: int = 24,
) -> Dictionary:
    """Minimises the objective of `sparse_code` over atoms of norm at most 1.

    The online method of Mairal et al. (2009): code a batch, add it to running
    statistics that forget the past, and solve for each atom in turn.

    Args:
      key: Random key for the batches.
      descriptors: [n, d].
      words: [m, d] starting atoms, such as k-means words. They are normalised.
      sparsity: λ.
      ridge: As in `sparse_code`.
      steps: Number of batches. Static.
      batch_size: Descriptors per batch. Static.
      max_words: As in `sparse_code`. Static.

    Returns:
      The [m, d] `words`, and each batch's `objectives`.

    Examples:
      >>> descriptors = jax.random.normal(jax.random.key(0), (64, 8))
      >>> learned = bv.learn_dictionary(
      ...     jax.random.key(1), descriptors, descriptors[:8], steps=3, batch_size=32
      ... )
      >>> learned.words.shape, learned.objectives.shape
      ((8, 8), (3,))
    """
    descriptors, words = numerics.same_space(descriptors, words)
    State = tuple[Array, Array, Array]

    def step(state: State, index: Array) -> tuple[State, Array]:
        words, usage, targets = state
        batch_key = jax.random.fold_in(key, index)
        batch = jax.random.choice(batch_key, descriptors, (batch_size,))
        codes = sparse_code(
            batch, words, sparsity=sparsity, ridge=ridge, max_words=max_words
        )
        indices, weights = codes
        objective = 0.5 * squared_norm(batch - codes.reconstruct(words))
        objective += ridge * squared_norm(weights) + sparsity * jnp.abs(weights).sum(1)

        memory = as_float(1 - 1 / (index + 1)) ** 4
        usage, targets, columns = memory * usage, memory * targets, weights[:, :, None]
        pairs = indices[:, :, None], indices[:, None]
        usage = usage.at[pairs].add(columns * weights[:, None])
        targets = targets.at[indices].add(columns * batch[:, None])

        def solve_atom(atom: Array, words: Array) -> Array:
            error = targets[atom] - matmul(usage[atom], words)
            moved = words[atom] + error / jnp.maximum(usage[atom, atom], 1e-3)
            return words.at[atom].set(numerics.into_unit_ball(moved))

        words = lax.fori_loop(0, len(words), solve_atom, words)
        return (words, usage, targets), objective.mean()

    words *= lax.rsqrt(squared_norm(words, keepdims=True) + TINY)
    start = words, jnp.zeros((len(words),) * 2, words.dtype), jnp.zeros_like(words)
    (words, _, _), objectives = lax.scan(step, start, jnp.arange(steps))
    return Dictionary(words, objectives)


@register("dictionary")
class SparseDictionary(Codebook):
    """Sparse coding's dictionary, started from k-means."""

    needs_host = None

    dictionary_steps: int = setting(50, above=0)
    coder: Sparse = Sparse()

    def learn(self, training: TrainingData) -> Arrays:
        points = training.points()
        start = training.cluster(points, self.size)["words"]
        options = vars(self.coder) | {"batch_size": min(4096, len(points))}
        words, objectives = learn_dictionary(
            training.key(2), points, start, steps=self.dictionary_steps, **options
        )
        return {"words": words, "dictionary_objective": objectives[-1]}
