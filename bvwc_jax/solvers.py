"""Solvers for the many small systems that coding needs."""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.numerics import TINY, matmul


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
    end = lax.while_loop(lambda s: ~s.done & (s.steps < 8 * size), step, start)
    # One step of iterative refinement removes the rounding that pivots pile up.
    residual = jnp.where(end.free, vector - matmul(matrix, end.solution), 0)
    refined = end.solution + matmul(end.tableau, residual)
    return jnp.where(end.free, jnp.maximum(refined, 0), 0)
