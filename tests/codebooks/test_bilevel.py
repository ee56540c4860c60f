import jax
import numpy as np
import pytest
import scipy.optimize

import bvwc_jax
from bvwc_jax.core.solvers import principal_axes
from tests import oracles
from tests.helpers import unit_rows

FIRST = unit_rows(0, 150, 24)


def test_embedding_matches_the_n_by_n_eigenproblem():
    affinity = FIRST.astype(float) @ FIRST.T
    scale = affinity.sum(1) ** -0.5
    values, vectors = np.linalg.eigh(scale[:, None] * affinity * scale)
    values, vectors = values[::-1][:6], vectors[:, ::-1][:, :6]
    embedding = bvwc_jax.spectral_embedding(FIRST, 6, scaling="none")
    np.testing.assert_allclose(embedding.eigenvalues, values, atol=1e-5)
    signs = np.sign(np.sum(vectors * np.asarray(embedding.points), 0))
    np.testing.assert_allclose(embedding.points, vectors * signs, atol=2e-4)
    scaled = bvwc_jax.spectral_embedding(FIRST, 6).points
    np.testing.assert_allclose(scaled, embedding.points * np.sqrt(150 / 6), atol=1e-4)


@pytest.mark.parametrize("scaling", ["mean_square", "rows"])
def test_zero_words_negative_degrees_and_narrow_words_are_finite(scaling):
    awkward = np.concatenate([FIRST[:148], 0 * FIRST[:1], -FIRST[:1]])
    for words in (awkward, 0 * FIRST):
        points = bvwc_jax.spectral_embedding(words, 32, scaling=scaling).points
        assert points.shape == (150, 32)
        assert np.isfinite(bvwc_jax.regress_projection(words, points)).all()
        assert not points[148:].any()
        assert not points[:, 24:].any()


def test_principal_axes():
    wanted = np.linalg.svd(FIRST - FIRST.mean(0))[2][:3]
    np.testing.assert_allclose(
        np.abs(wanted @ principal_axes(FIRST, 3)), np.eye(3), atol=1e-3
    )


def test_regression_and_rule():
    embedding = np.asarray(bvwc_jax.spectral_embedding(FIRST, 6).points)
    wanted = np.linalg.lstsq(FIRST.astype(float), embedding)[0]
    np.testing.assert_allclose(
        bvwc_jax.regress_projection(FIRST, embedding), wanted, atol=1e-3
    )
    points, words = unit_rows(1, 50, 24), embedding[::5] + 0.01
    rule = oracles.nearest(embedding[oracles.nearest(points, FIRST, 1)[:, 0]], words, 5)
    np.testing.assert_array_equal(
        bvwc_jax.rule_words(points, FIRST, embedding, words), rule
    )


@pytest.mark.parametrize(
    ("margin", "aggressiveness", "moves"),
    [(3.0, 10.0, True), (3.0, 0.01, True), (-9.0, 1.0, False)],
)
def test_one_step_solves_equation_11(margin, aggressiveness, moves):
    rng = np.random.default_rng(0)
    start, x, positive, negative = (0.4 * rng.normal(size=s) for s in [(4, 3), 4, 3, 3])

    def hinge(projection):
        point = x @ projection.reshape(4, 3)
        return (
            margin + np.sum((point - positive) ** 2) - np.sum((point - negative) ** 2)
        )

    solved = scipy.optimize.minimize(
        lambda v: 0.5 * np.sum((v[:-1] - start.ravel()) ** 2) + aggressiveness * v[-1],
        np.append(start, 5),
        method="SLSQP",
        bounds=[(None, None)] * 12 + [(0, None)],
        constraints={"type": "ineq", "fun": lambda v: v[-1] - hinge(v[:-1])},
        tol=1e-13,
    )
    stepped, loss = bvwc_jax.passive_aggressive_step(
        *map(jax.numpy.asarray, (start, x, positive, negative)),
        margin=margin,
        aggressiveness=aggressiveness,
    )
    np.testing.assert_allclose(stepped.ravel(), solved.x[:-1], atol=1e-5)
    np.testing.assert_allclose(loss, max(0, hinge(start)), atol=1e-5)
    assert (np.abs(stepped - start).max() > 1e-3) == moves


@pytest.mark.parametrize("options", [{}, {"hard_negatives": 12, "average": True}])
def test_learning_recovers_the_projection_behind_a_rule(options):
    rng = np.random.default_rng(0)
    points, truth, words = (rng.normal(size=s) for s in [(600, 10), (10, 4), (40, 4)])
    truth /= 3
    rule = oracles.nearest(points @ truth, words, 5)
    result = bvwc_jax.learn_projection(
        jax.random.PRNGKey(0), truth[::-1], points, rule, words, steps=40_000, **options
    )
    nearest = oracles.nearest(points @ np.asarray(result.projection), words, 5)
    recall = np.mean(np.any(rule[:, :, None] == nearest[:, None], 2))
    assert result.recall == pytest.approx(recall, abs=0.002)
    assert result.initial_recall < 0.4 < 0.8 < recall
    assert 0 < result.active_share < 0.5
    assert result.loss > 0
