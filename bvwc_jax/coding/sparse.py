"""Sparse coding (the lasso) by a batched working-set method."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax import native
from bvwc_jax.coding.coder import Coder
from bvwc_jax.coding.codes import Codes
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core import numerics
from bvwc_jax.core.arguments import checked
from bvwc_jax.core.meshes import varying
from bvwc_jax.core.numerics import Scalar, as_float, einsum, map_tiles, pad_rows
from bvwc_jax.core.settings import setting
from bvwc_jax.core.solvers import on_active_set, solve_nonnegative
from bvwc_jax.core.stages import register
from bvwc_jax.neighbors.exact import largest_by_packing

_TILE = 32
_CANDIDATES = 8
_MAX_ROUNDS = 40
# The kernel keeps the Gram matrices of the last words. For this many, each is 64 MB.
_LARGEST_GRAM = 4096
# A Gram matrix costs about what pure JAX spends on one descriptor for so many words.
_WORDS_PER_ROW = 16


class _Round(NamedTuple):
    codes: Codes
    violators: Codes
    number: int
    cut: Array  # Whether a code outgrew its room.

    def unfinished(self) -> Array:
        changing = jnp.any(self.violators.weights != 0) | self.cut
        return changing & (self.number < _MAX_ROUNDS)


@checked
@jax.jit(static_argnames="max_words")
def sparse_code(
    descriptors: Array,
    words: Array,
    *,
    sparsity: Scalar = 0.15,
    ridge: Scalar = 1e-4,
    max_words: int = 24,
) -> Codes:
    """Minimises ½‖x - Bc‖² + ridge ‖c‖² + sparsity ‖c‖₁ (LLC's Eq. 2, as in ScSPM).

    Each round adds words that violate the optimality conditions to those in use,
    and solves exactly over that small set. It ends when no word violates them.

    Args:
      descriptors: [n, d].
      words: [m, d] atoms of norm at most 1.
      sparsity: λ.
      ridge: Above 0, which keeps the problem strictly convex.
      max_words: Room in a code. A solution that needs more words than this is cut
        to its largest, which are fitted again, and is then not optimal. Static.

    Returns:
      [n, max_words] signed codes; ScSPM pools their absolute values. Their
      derivative is that of the solution over the words in use.

    Examples:
      >>> codes = bv.sparse_code(np.array([[1.0, 0.1]]), np.eye(2), sparsity=0.25)
      >>> np.asarray(codes.dense(2)).round(2)
      array([[0.75, 0.  ]], dtype=float32)
    """
    descriptors, words = numerics.same_space(descriptors, words)
    shape = len(descriptors), min(max_words, len(words))
    settings = as_float(sparsity), as_float(ridge)
    inputs = lax.stop_gradient((descriptors, words, *settings))
    shapes = Codes(native.integers(*shape), native.floats(*shape))
    suits = _repays_gram(descriptors, words) and not any(map(jnp.ndim, settings))
    search = functools.partial(_search, room=shape[1])
    indices, weights = native.call("sparse_code", search, inputs, shapes, suits=suits)
    signs = jnp.sign(weights)
    # Only derivatives read this system, so without them it is never computed.
    system = _signed_system(descriptors, words[indices], signs, sparsity, ridge)
    return Codes(indices, signs * jax.vmap(on_active_set)(jnp.abs(weights), *system))


def _repays_gram(descriptors: Array, words: Array) -> bool:
    """Whether the kernel is faster, even if it must first compute the Gram matrix."""
    most = min(_LARGEST_GRAM, _WORDS_PER_ROW * len(descriptors))
    return words.size > 0 and len(words) <= most


def _signed_system(
    descriptors: Array, atoms: Array, signs: Array, sparsity: Scalar, ridge: Scalar
) -> tuple[Array, Array]:
    """With their signs fixed, the weights' sizes minimise ½ wᵀ gram w - targetᵀ w."""
    bases = atoms * signs[:, :, None]
    gram = einsum("nkd,nld->nkl", bases, bases)
    gram += 2 * ridge * jnp.eye(signs.shape[1], dtype=gram.dtype)
    return gram, einsum("nkd,nd->nk", bases, descriptors) - sparsity


def _in_use(indices: Array, codes: Codes) -> Array:
    """[n, k] whether each of these words has a weight in its row's code."""
    used = jnp.where(codes.weights != 0, codes.indices, -1)
    return jnp.any(indices[:, :, None] == used[:, None], -1)


def _search(
    descriptors: Array, words: Array, sparsity: Scalar, ridge: Scalar, room: int
) -> Codes:
    num_words = len(words)
    words = pad_rows(words, -(-num_words // _CANDIDATES) * _CANDIDATES)

    def violators(tile: Array, codes: Codes) -> Codes:
        """The worst violator of each group of words, weighted by its sign or 0."""
        residuals = tile - codes.reconstruct(words)
        correlations = einsum("md,dn->mn", words, residuals.T)
        # Subtract the ridge term's gradient, which is not 0 for the words in use.
        columns = jnp.arange(len(tile))[:, None]
        pull = -2 * ridge * codes.weights
        correlations = correlations.at[codes.indices, columns].add(pull)
        grouped = jnp.abs(correlations).reshape(-1, _CANDIDATES * len(tile))
        _, rows = largest_by_packing(grouped, 1)
        indices = rows.reshape(_CANDIDATES, -1) * _CANDIDATES
        indices += jnp.arange(_CANDIDATES, dtype=jnp.int32)[:, None]
        best = jnp.take_along_axis(correlations, indices, 0).T
        indices = jnp.minimum(indices.T, num_words - 1)
        # A word in use correlates by at most this, so it hides no real violator.
        violates = ~_in_use(indices, codes) & (jnp.abs(best) > sparsity * (1 + 1e-4))
        return Codes(indices, jnp.where(violates, jnp.sign(best), 0))

    def solve(tile: Array, codes: Codes, candidates: Codes) -> tuple[Codes, Array]:
        """The best codes over both, and whether any had to be cut."""
        indices = jnp.hstack([codes.indices, candidates.indices])
        signs = jnp.hstack([jnp.sign(codes.weights), candidates.weights])
        gram, target = _signed_system(tile, words[indices], signs, sparsity, ridge)
        solution = jax.vmap(solve_nonnegative)(gram, target)
        sizes, kept = lax.top_k(solution, room)
        indices, signs = (jnp.take_along_axis(x, kept, 1) for x in (indices, signs))
        return Codes(indices, sizes * signs), jnp.any(jnp.sum(solution > 0, 1) > room)

    def encode(tile: Array) -> Codes:
        def one_round(state: _Round) -> _Round:
            codes, cut = solve(tile, state.codes, state.violators)
            # A full code always has violators, so stop once no new word enters it.
            known = _in_use(codes.indices, state.codes)
            stuck = jnp.all(known & (codes.weights != 0), 1, keepdims=True)
            # Cut codes can cycle, so the last round only fits the words in use.
            stuck |= state.number + 2 == _MAX_ROUNDS
            worst = violators(tile, codes)
            worst = worst._replace(weights=worst.weights * ~stuck)
            return _Round(codes, worst, state.number + 1, cut)

        shape = (len(tile), room)
        empty = Codes(jnp.zeros(shape, jnp.int32), jnp.zeros(shape, jnp.float32))
        start = _Round(empty, violators(tile, empty), 0, jnp.array(False))
        return lax.while_loop(_Round.unfinished, one_round, varying(start, tile)).codes

    return map_tiles(encode, descriptors, _TILE)


@register("sparse")
class Sparse(Coder):
    """Codes by the absolute values of `sparse_code`, as ScSPM does."""

    sparsity: float = setting(0.15, above=0, traced=True)
    ridge: float = setting(1e-4, above=0, traced=True)
    max_words: int = setting(64, above=0)

    def __call__(
        self, points: Array, vocabulary: Vocabulary, indices: Array | None
    ) -> Codes:
        codes = sparse_code(points, vocabulary.words, **vars(self))
        return codes._replace(weights=jnp.abs(codes.weights))
