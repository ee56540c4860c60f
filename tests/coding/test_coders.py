import functools
import types

import jax
import numpy as np
import pytest
import scipy.optimize
from sklearn.linear_model import ElasticNet

import bvwc_jax
from bvwc_jax import native
from bvwc_jax.coding import sparse
from bvwc_jax.coding.llc import CONSTRAINTS
from bvwc_jax.coding.llc_exact import ExactLlc
from tests import oracles
from tests.helpers import unit_rows

POINTS, WORDS = unit_rows(0, 40, 32), unit_rows(1, 200, 32)


def test_vq():
    wanted = oracles.local_codes(POINTS, WORDS, 1, lambda *_: 1)
    np.testing.assert_array_equal(bvwc_jax.vq(POINTS, WORDS).dense(200), wanted)


@pytest.mark.parametrize("squared", [True, False])
def test_soft_assignment(squared):
    solve = functools.partial(oracles.soft, theta=7, power=1 + squared)
    codes = bvwc_jax.soft_assignment(POINTS, WORDS, theta=7.0, squared=squared)
    wanted = oracles.local_codes(POINTS, WORDS, 5, solve)
    np.testing.assert_allclose(codes.dense(200), wanted, atol=1e-5)


def test_llc():
    wanted = oracles.local_codes(POINTS, WORDS, 5, oracles.llc)
    np.testing.assert_allclose(
        bvwc_jax.llc(POINTS, WORDS).dense(200), wanted, atol=1e-5
    )


@pytest.mark.parametrize("constraint", CONSTRAINTS)
def test_llc_constraints_match_a_general_solver(constraint):
    def solve(point, bases):
        ridge = 1e-4 * np.sum((bases - point) ** 2)
        total = scipy.optimize.LinearConstraint(np.ones(10), 1, 1)
        return scipy.optimize.minimize(
            lambda w: np.sum((point - w @ bases) ** 2) + ridge * w @ w,
            np.full(10, 0.1),
            method="SLSQP",
            bounds=[(0, None)] * 10 if "nonnegative" in constraint else None,
            constraints=[total] if "shift" in constraint else [],
            tol=1e-14,
        ).x

    codes = bvwc_jax.llc(POINTS, WORDS, neighbors=10, constraint=constraint)
    np.testing.assert_allclose(
        codes.dense(200), oracles.local_codes(POINTS, WORDS, 10, solve), atol=1e-4
    )
    assert (codes.weights.min() == 0) == ("nonnegative" in constraint)


def test_exact_llc_matches_the_full_system_and_thresholds():
    wanted = np.stack([oracles.exact_llc(x, WORDS, 50, 0.15) for x in POINTS])
    code = functools.partial(
        bvwc_jax.llc_exact, POINTS, WORDS, locality=50.0, sigma=0.15, max_words=200
    )
    np.testing.assert_allclose(code(threshold=0.0).dense(200), wanted, atol=1e-4)
    clear = np.abs(np.abs(wanted) - 0.01) > 1e-4
    kept = np.where(np.abs(wanted) > 0.01, wanted, 0)
    np.testing.assert_allclose(
        code(threshold=0.01).dense(200)[clear], kept[clear], atol=1e-4
    )


@pytest.mark.parametrize("signed", [False, True])
def test_sparse_codes_are_optimal(signed):
    points = (POINTS - 0.12 * signed).astype(float)
    codes = np.asarray(
        bvwc_jax.sparse_code(points, WORDS, sparsity=0.05, max_words=40).dense(200),
        float,
    )
    pull = (points - codes @ WORDS) @ WORDS.T - 2e-4 * codes
    assert np.abs(pull).max() < 0.05 + 1e-4
    np.testing.assert_allclose(
        pull[codes != 0], 0.05 * np.sign(codes[codes != 0]), atol=1e-4
    )
    total = 0.05 + 2e-4
    net = ElasticNet(
        total / 32,
        l1_ratio=0.05 / total,
        fit_intercept=False,
        tol=1e-10,
        max_iter=50_000,
    )
    np.testing.assert_allclose(
        codes, net.fit(WORDS.T.astype(float), points.T).coef_, atol=2e-3
    )


def test_a_full_sparse_code_ends_its_search_early(monkeypatch):
    rounds = []

    def counted_loop(condition, body, state):
        while condition(state):
            state = body(state)
        rounds.append(state[2])
        return state

    lax = types.SimpleNamespace(
        while_loop=counted_loop,
        top_k=jax.lax.top_k,
        stop_gradient=jax.lax.stop_gradient,
    )
    monkeypatch.setattr(sparse, "lax", lax)
    monkeypatch.setattr(sparse, "map_tiles", lambda encode, rows, _: encode(rows))
    monkeypatch.setattr(sparse, "solve_nonnegative", jax.jit(sparse.solve_nonnegative))
    code = sparse.sparse_code.__wrapped__
    codes = code(POINTS[:2], WORDS, sparsity=0.01, max_words=4)
    assert np.all(codes.weights != 0)
    assert rounds[0] < 10


@pytest.mark.parametrize("ridge", [0.01, 0.1, 1.0])
def test_sparse_codes_are_optimal_under_a_large_ridge(ridge):
    points, words = unit_rows(0, 32, 24), unit_rows(1, 60, 24)
    codes = bvwc_jax.sparse_code(points, words, ridge=ridge, max_words=60)
    dense = np.zeros((32, 60))
    np.add.at(dense, (np.arange(32)[:, None], codes.indices), codes.weights)
    slopes = (points - dense @ words) @ words.T - 2 * ridge * dense
    assert np.abs(slopes).max() < 0.15 + 1e-4
    np.testing.assert_allclose(
        slopes[dense != 0], 0.15 * np.sign(dense[dense != 0]), atol=1e-4
    )


@pytest.mark.parametrize("path", ["jax", None])
def test_a_gaussian_of_zero_prior_gets_nothing(path):
    points, words, priors = (
        unit_rows(0, 9, 8),
        unit_rows(1, 4, 8),
        np.array([0, 0.5, 0.5, 0]),
    )
    with native.using(path or native.path()):
        codes = bvwc_jax.posteriors(points, words, priors=priors, neighbors=3)
    wanted = bvwc_jax.posteriors(points, words[1:3], neighbors=2)
    np.testing.assert_array_equal(codes.indices[:, :2], wanted.indices + 1)
    np.testing.assert_allclose(
        codes.weights, np.pad(wanted.weights, [(0, 0), (0, 1)]), atol=1e-5
    )
    pooled = bvwc_jax.fisher_vector(codes, points, words, np.ones_like(words), priors)
    assert np.abs(pooled).sum(1).astype(bool).tolist() == [False, True, True, False]


def test_sigma_is_calibrated_for_the_coders_own_threshold():
    points, words = unit_rows(0, 32, 128), unit_rows(1, 200, 128)
    coder = ExactLlc(support=4, threshold=0.05, max_words=10)
    sigma = coder.fitted(words, 200, lambda: points).sigma
    codes = bvwc_jax.llc_exact(points, words, sigma=sigma, threshold=0.05, max_words=10)
    assert np.mean(np.sum(codes.weights != 0, 1)) == pytest.approx(4, abs=0.5)
