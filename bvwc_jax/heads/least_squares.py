"""The least-squares classifier. One factorisation also gives all held-out scores.

The system is (K + 1 + ridge) α = y. Where images are nearly alike, K + 1 is a large
constant plus the small differences that matter, and float32 would lose those. So K is
taken about the features' mean, and the constant is added to the inverse afterwards.
"""

import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bvwc_jax.core.arguments import checked, is_known
from bvwc_jax.core.compiling import quick_jit
from bvwc_jax.core.numerics import Scalar, as_float, einsum, matmul, squared_norm
from bvwc_jax.core.types import AnyArray
from bvwc_jax.heads.dual import Svm
from bvwc_jax.heads.kernels import LINEAR, gram_matrix

_BLOCK = 256


class LeastSquaresResult(NamedTuple):
    """The classifier, and [n, classes] scores by fits without each image's fold."""

    svm: Svm
    held_out: Array


class CentredGram(NamedTuple):
    """A Gram matrix about the mean feature μ. Those of joined channels add up.

    Attributes:
      products: [n, n] (xᵢ - μ)·(xⱼ - μ).
      along_mean: [n] (xᵢ - μ)·μ.
      mean_square: μ·μ.
    """

    products: Array
    along_mean: Array
    mean_square: Array


class FoldBlocks(NamedTuple):
    """Folds packed into rows of one length: [rows, length] images, and their folds.

    A fold of -1 marks padding.
    """

    images: Any
    folds: Any


class Solution(NamedTuple):
    """`svm` has [n, classes] weights on the images. The scores are [n, classes]."""

    svm: Svm
    scores: Array
    held_out: Array


@checked
def fit_least_squares(
    features: Array,
    targets: Array,
    *,
    c: Scalar = 10.0,
    folds: Array | None = None,
    image_weights: Array | None = None,
) -> LeastSquaresResult:
    """Minimises ½‖w‖² + ½b² + C Σ (y - score)² for each class, exactly.

    That is the SVM without its hinge. It holds a few [n, n] matrices, and can be
    differentiated with respect to the features, `c` and `image_weights`.

    Args:
      features: [n, d].
      targets: [n, classes]: 1 present, -1 absent, 0 left out for that class.
      c: Weight of the loss. It is capped where float32 could not tell it from ∞.
      folds: [n] integers. Images with the same one are held out together, and those
        with -1 never. By default each image is held out alone.
      image_weights: [n] positive factors of each image's loss.

    Returns:
      The `svm`, with [d, classes] weights, and the [n, classes] `held_out` scores. A
      score is 0 where its target is, or its image is never held out.

    Examples:
      >>> features = np.array([[0.0], [1.0], [9.0], [10.0]])
      >>> targets = np.array([[-1], [-1], [1], [1]])
      >>> fitted = bv.fit_least_squares(features, targets)
      >>> (fitted.held_out > 0).ravel().tolist()
      [False, False, True, True]
    """
    chex.assert_rank([features, targets], 2)
    alone: Any = np.arange(len(features))
    folds = alone if folds is None else folds
    chex.assert_equal_shape_prefix([features, targets, folds], 1)
    chex.assert_type(folds, int)
    problem = centred_gram(features), targets, c, image_weights, fold_blocks(folds)
    svm, _, held_out = solve(*problem, most_missing=most_missing(targets))
    weights = feature_weights(features, svm.weights, svm.bias)
    return LeastSquaresResult(svm._replace(weights=weights), held_out)


@jax.jit(static_argnames="kernel")
def centred_gram(features: Array, kernel: str = LINEAR) -> CentredGram:
    """Returns the Gram matrix of [n, d] features about their mean."""
    features = as_float(features)
    if kernel == LINEAR:
        mean = features.mean(0)
        along = lax.map(lambda feature: matmul(feature - mean, mean), features)
        return CentredGram(
            gram_matrix(features, centre=mean), along, squared_norm(mean)
        )
    gram = gram_matrix(features, kernel=kernel)
    along = gram.mean(1) - (square := gram.mean())
    return CentredGram(gram - square - along - along[:, None], along, square)


@jax.jit
def feature_weights(features: Array, coefficients: Array, bias: Array) -> Array:
    """The [d, classes] weights of [n, classes] coefficients, whose sums are `bias`."""
    features = as_float(features)
    mean, side = features.mean(0), min(_BLOCK, len(features))

    def add(total: Array, start: Array) -> tuple[Array, None]:
        rows = jnp.minimum(start, len(features) - side) + jnp.arange(side)
        fresh = jnp.where((rows >= start)[:, None], coefficients[rows], 0)
        block = lax.dynamic_slice_in_dim(features, start, side) - mean
        return total + einsum("cn,nd->cd", fresh.T, block), None

    starts = jnp.arange(0, len(features), side)
    return lax.scan(add, jnp.outer(bias, mean), starts)[0].T


def fold_blocks(folds: AnyArray) -> FoldBlocks:
    """Packs [n] folds. Traced ones get one row, which costs a further factorisation."""
    if not is_known(folds):
        return FoldBlocks(jnp.arange(len(folds))[None], folds[None])
    folds = np.asarray(folds)
    order = np.argsort(folds, kind="stable")[np.sum(folds < 0) :]
    groups = np.split(order, np.flatnonzero(np.diff(folds[order])) + 1)
    length, rows = max(1, *map(len, groups)), [list[int]()]
    for group in sorted(groups, key=len):
        if len(rows[-1]) + len(group) > length:
            rows.append([])
        rows[-1].extend(group)
    images = np.array([row + [-1] * (length - len(row)) for row in rows], np.int32)
    return FoldBlocks(images.clip(0), np.where(images < 0, -1, folds[images]))


def most_missing(targets: AnyArray) -> int | None:
    """Returns the most images that any class leaves out, or None if traced.

    Images that all classes leave out do not count.
    """
    if not is_known(targets):
        return None
    left_out = np.asarray(targets) == 0
    return int(left_out[~left_out.all(1)].sum(0).max())


@quick_jit(2e6, static_argnames="most_missing")
def solve(
    gram: CentredGram,
    targets: Array,
    c: Scalar,
    image_weights: Array | None,
    blocks: FoldBlocks,
    most_missing: int | None = 0,
) -> Solution:
    """Fits least squares on a Gram matrix.

    `blocks` is from `fold_blocks`, and `most_missing` from the function of that name.
    """
    targets = as_float(targets)
    used, length = targets.any(1), jnp.sqrt(gram.mean_square + 1)
    # Split each feature, with its constant 1, into parts along and across the mean.
    drift = gram.along_mean / length
    along, across = length + drift, gram.products - jnp.outer(drift, drift)
    ridge = 1 / (2 * c * (1 if image_weights is None else as_float(image_weights)))
    # Rounding can make the matrix indefinite by about this much.
    least = 4e-6 * jnp.trace(gram.products) / len(used) ** 0.5 + 1e-9 * length**2
    root = _inverse_root(across, along, jnp.maximum(ridge, least), used)

    def together() -> tuple[Array, Array]:
        return _fit(root, targets, blocks)

    def class_by_class(count: int) -> tuple[Array, Array]:
        def fit_class(class_targets: Array) -> tuple[Array, Array]:
            return _fit(
                _without(root, used & (class_targets == 0), count),
                class_targets[:, None],
                blocks,
            )

        return jax.tree.map(lambda x: x[..., 0].T, lax.map(fit_class, targets.T))

    if most_missing is None:
        alike = jnp.all(targets.all(1) == used)
        fitted = lax.cond(alike, together, lambda: class_by_class(len(used)))
    else:
        fitted = class_by_class(most_missing) if most_missing else together()
    coefficients, total, held_out = fitted[0][:-1], fitted[0][-1], fitted[1]
    bias = (total - matmul(drift, coefficients)) / length
    objective = 0.5 * jnp.sum(targets * coefficients, 0)
    finite = jnp.isfinite(objective).all()
    svm = Svm(coefficients, bias, objective, 0 * objective, jnp.int32(1), finite)
    scores = matmul(across, coefficients) + jnp.outer(along, total)
    return Solution(svm, scores, held_out)


def _inverse_root(across: Array, along: Array, ridge: Array, used: Array) -> Array:
    """R, such that R Rᵀ inverts across + along alongᵀ + ridge for the `used` images.

    A last row, alongᵀ R, gives alongᵀ α without the cancellation of summing α.
    """
    along, identity = along * used, jnp.eye(len(used), dtype=jnp.float32)
    system = across * jnp.outer(used, used) + identity * jnp.where(used, ridge, 1)
    # Only a share of the constant is factorised, so the matrix stays well conditioned.
    usual = jnp.sum(jnp.diagonal(system) * used) / jnp.maximum(used.sum(), 1)
    share = lax.stop_gradient(jnp.minimum(usual / (squared_norm(along) + 1e-9), 0.5))
    factor = jnp.linalg.cholesky(system + share * jnp.outer(along, along))
    root = jax.scipy.linalg.solve_triangular(factor, identity, lower=True).T
    root *= used[:, None]
    # Sherman and Morrison's formula adds the rest.
    direction = matmul(along, root)
    growth = jnp.sqrt(1 + (1 - share) * squared_norm(direction))
    shrink = (1 - share) / (growth * (growth + 1))
    root -= shrink * jnp.outer(matmul(root, direction), direction)
    return jnp.vstack([root, direction / growth])


def _without(root: Array, missing: Array, count: int) -> Array:
    """The root of the system without up to `count` `missing` images."""
    rows = jnp.argsort(~missing)[:count]
    lost = root[rows] * missing[rows, None]
    overlaps = matmul(lost, lost.T) + jnp.diag(as_float(~missing[rows]))
    shares = _solve_definite(overlaps, matmul(lost, root.T))
    return (root - matmul(shares.T, lost)) * jnp.append(~missing, True)[:, None]


def _fit(root: Array, targets: Array, blocks: FoldBlocks) -> tuple[Array, Array]:
    """The [n + 1, classes] coefficients, and the held-out scores.

    A fold's held-out errors are its coefficients, solved against its block of the
    inverse.
    """
    coefficients = matmul(root, einsum("nk,nc->kc", root[:-1], targets))
    images, folds = blocks
    real, rows = (folds >= 0) & targets[images].any(-1), root[images]
    together = (folds[..., None] == folds[:, None]) & real[..., None] & real[:, None]
    identity = jnp.eye(images.shape[1], dtype=jnp.float32)
    inverse = jnp.where(together, einsum("bik,bjk->bij", rows, rows), identity)
    if images.shape[1] == 1:
        errors = coefficients[images] / inverse
    else:
        errors = _solve_definite(inverse, coefficients[images])
    places = jnp.where(real, images, len(targets))
    scores = (
        jnp.zeros_like(targets).at[places].set(targets[images] - errors, mode="drop")
    )
    return coefficients, scores


def _solve_definite(matrices: Array, right: Array) -> Array:
    factors = jnp.linalg.cholesky(matrices)
    solve = functools.partial(lax.linalg.triangular_solve, left_side=True, lower=True)
    return solve(factors, solve(factors, right), transpose_a=True)
