"""Solvers for small linear systems, and principal axes."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.core.meshes import varying
from bvwc_jax.core.numerics import TINY, as_float, matmul
from bvwc_jax.core.types import PyTree


def solve_positive_definite(matrices: Array, vectors: Array) -> Array:
    """Solves [n, k, k] positive definite systems for [n, k] right-hand sides.

    Gauss-Jordan elimination with the n systems along the vector axis. On CPU,
    `jnp.linalg.solve` would call LAPACK once per system.
    """
    size = vectors.shape[1]
    chex.assert_shape(matrices, (*vectors.shape, size))
    tableau = jnp.concatenate([matrices, vectors[:, :, None]], 2).transpose(1, 2, 0)

    def eliminate(pivot: Array, tableau: Array) -> Array:
        row = tableau[pivot] / tableau[pivot, pivot]
        is_pivot = (jnp.arange(size) == pivot)[:, None, None]
        return jnp.where(is_pivot, row, tableau - tableau[:, pivot][:, None] * row)

    return lax.fori_loop(0, size, eliminate, tableau)[:, -1].T


def implicitly(residual: Callable[[Array], Array], solution: Array) -> Array:
    """Returns `solution`, a root of `residual`, with its implicit derivative.

    The residual's Jacobian must be symmetric and positive definite.
    """

    def by_cg(jacobian: Callable[[Array], Array], vector: Array) -> Array:
        return jax.scipy.sparse.linalg.cg(jacobian, vector, tol=1e-6, maxiter=2000)[0]

    # `cg` alone cannot be transposed, as reverse mode needs.
    invert = functools.partial(lax.custom_linear_solve, solve=by_cg, symmetric=True)
    return lax.custom_root(residual, solution, lambda _, root: root, invert)


def with_gradient_of(value: Array, other: Array) -> Array:
    """Returns `value`, with the gradient of `other`, which must be equal to it."""
    return value + (other - lax.stop_gradient(other))


class _Pivoting(NamedTuple):
    tableau: Array  # On the free variables, the inverse of their block.
    basic: Array  # The unconstrained value where free, the gradient elsewhere.
    free: Array
    solution: Array
    done: Array
    steps: Array


def solve_nonnegative(matrix: Array, vector: Array) -> Array:
    """Minimises ½ wᵀ matrix w - vectorᵀ w over w ≥ 0, for one definite matrix.

    Lawson and Hanson's active-set method. Each step frees or fixes one variable
    by a rank-one pivot, so nothing is factorised twice.
    """
    size = len(vector)
    chex.assert_shape(matrix, (size, size))
    return on_active_set(_pivot(*lax.stop_gradient((matrix, vector))), matrix, vector)


@jax.custom_jvp
def on_active_set(solution: Array, matrix: Array, vector: Array) -> Array:
    """Gives a ready solution the derivative of matrix w = vector over its nonzeros.

    A small change keeps the zeros, so that is the derivative of the whole solver.
    """
    return solution


@on_active_set.defjvp
def _active_set_jvp(primals: PyTree, tangents: PyTree) -> tuple[Array, Array]:
    solution, matrix, active = on_active_set(*primals), primals[1], primals[0] != 0
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    system = jnp.where(active[:, None] & active, matrix, identity)
    change = jnp.where(active, tangents[2] - matmul(tangents[1], solution), 0)

    def solve(_: Callable[..., PyTree], vector: Array) -> Array:
        return solve_positive_definite(system[None], vector[None])[0]

    times = functools.partial(matmul, system)
    return solution, lax.custom_linear_solve(times, change, solve, symmetric=True)


def _pivot(matrix: Array, vector: Array) -> Array:
    size = len(vector)
    tolerance = 1e-6 * jnp.max(jnp.maximum(vector, 0))

    def step(state: _Pivoting) -> _Pivoting:
        tableau, basic, free, solution, _, steps = state
        target = jnp.where(free, basic, 0)
        reach = jnp.where(
            target < 0, solution / jnp.maximum(solution - target, TINY), jnp.inf
        )
        blocked = jnp.any(target < 0)
        solution += jnp.minimum(reach.min(), 1) * (target - solution)
        gradient = jnp.where(free, 0, basic)
        done = ~blocked & (gradient.min() >= -tolerance)

        index = jnp.argmin(jnp.where(blocked, reach, gradient))
        chosen = jnp.arange(size) == index
        # The tableau is symmetric up to signs, which saves a strided gather.
        row = tableau[index]
        column = jnp.where(free == free[index], row, -row)
        pivot = jnp.where(done, jnp.inf, jnp.maximum(row[index], TINY))
        column = jnp.where(chosen, 1, column) / pivot
        chosen &= ~done
        tableau = jnp.where(chosen[:, None] | chosen, 0, tableau) - jnp.outer(
            column, jnp.where(chosen, -1, row)
        )
        basic = jnp.where(chosen, 0, basic) - column * basic[index]
        free ^= chosen
        solution = jnp.where(free, jnp.maximum(solution, 0), 0)
        return _Pivoting(tableau, basic, free, solution, done, steps + 1)

    zeros = jnp.zeros_like(vector)
    start = _Pivoting(matrix, -vector, zeros > 0, zeros, jnp.array(False), jnp.array(0))
    start = varying(start, matrix, vector)
    end = lax.while_loop(lambda s: ~s.done & (s.steps < 8 * size), step, start)
    # One step of iterative refinement removes the rounding that pivots pile up.
    residual = jnp.where(end.free, vector - matmul(matrix, end.solution), 0)
    refined = end.solution + matmul(end.tableau, residual)
    return jnp.where(end.free, jnp.maximum(refined, 0), 0)


def leading_eigenpairs(rows: Array, dim: int) -> tuple[Array, Array]:
    """Returns the `dim` largest eigenvalues and eigenvectors of rowsᵀ rows.

    If there are fewer, both are padded with zeros.
    """
    values, vectors = jnp.linalg.eigh(matmul(rows.T, rows))
    values, vectors = values[::-1][:dim], vectors[:, ::-1][:, :dim]
    # Fixing the signs makes the result the same on every platform.
    largest = jnp.take_along_axis(vectors, jnp.abs(vectors).argmax(0)[None], 0)
    missing = dim - len(values)
    vectors = jnp.pad(vectors * jnp.sign(largest), ((0, 0), (0, missing)))
    return jnp.pad(values, (0, missing)), vectors


@jax.jit(static_argnames="dim")
def principal_axes(points: Array, dim: int) -> Array:
    """The [d, dim] directions of largest variance of [n, d] points."""
    chex.assert_rank(points, 2)
    points = as_float(points)
    return leading_eigenpairs(points - points.mean(0), dim)[1]
