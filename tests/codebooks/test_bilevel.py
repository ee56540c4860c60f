import jax
import numpy as np
import pytest
import scipy.optimize

import bvwc_jax
from bvwc_jax import native
from bvwc_jax.core.platforms import as_accelerator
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


DESCRIPTORS = unit_rows(3, 600, 12).reshape(3, 200, 12)
SIZES = {"num_words": 16, "words_per_class": 20, "embedding_dim": 6, "triplets": 2048}


def test_the_codebook_is_the_papers_steps_put_together():
    key = jax.random.key(0)
    learn = jax.jit(lambda x: bvwc_jax.bilevel_codebook(key, x, **SIZES))
    learned, keys = learn(DESCRIPTORS), jax.random.split(key, 3)
    first_level = np.stack(
        [
            bvwc_jax.kmeans(own, rows, 20, iterations=12).words
            for own, rows in zip(jax.random.split(keys[0], 3), DESCRIPTORS, strict=True)
        ]
    )
    flat = first_level.reshape(60, 12)
    embedding = bvwc_jax.spectral_embedding(flat, 6).points
    words = bvwc_jax.kmeans(keys[1], embedding, 16, iterations=12).words
    rule = jax.vmap(bvwc_jax.rule_words, (0, 0, 0, None))(
        DESCRIPTORS, first_level, embedding.reshape(3, 20, 6), words
    )
    inputs = bvwc_jax.regress_projection(flat, embedding), DESCRIPTORS.reshape(600, 12)
    wanted = bvwc_jax.learn_projection(
        keys[2], *inputs, rule.reshape(600, 5), words, steps=2048
    )
    np.testing.assert_allclose(learned.words, words, atol=1e-3)
    np.testing.assert_allclose(learned.projection, wanted.projection, atol=1e-2)
    np.testing.assert_allclose(
        learned.diagnostics["projection_loss"], wanted.loss, 0.01
    )


def test_the_embedding_and_the_step_are_arguments():
    learned = bvwc_jax.bilevel_codebook(
        jax.random.key(0),
        DESCRIPTORS,
        embed=lambda words, dim: words[:, :dim],
        step=lambda projection, *_, **__: (projection, 3.0),
        **SIZES,
    )
    np.testing.assert_allclose(learned.projection, np.eye(12, 6), atol=1e-3)
    assert learned.diagnostics["projection_loss"] == 3


@pytest.mark.parametrize("options", [{}, {"hard_negatives": 12, "aggressiveness": 9.0}])
def test_going_by_active_triplets_gives_the_plain_scan(options):
    rng = np.random.default_rng(0)
    points, truth, words = (rng.normal(size=s) for s in [(600, 10), (10, 4), (40, 4)])
    rule = oracles.nearest(points @ truth / 3, words, 5)

    def learn(margin):
        problem = jax.random.key(0), truth / 4, points, rule, words
        return bvwc_jax.learn_projection(*problem, steps=1024, margin=margin, **options)

    def slope():
        return jax.grad(lambda margin: learn(margin).loss)(0.5)

    with native.using(native.JAX):
        wanted, wanted_slope = learn(0.5), slope()
    with as_accelerator():
        given, given_slope = learn(0.5), slope()
    assert 0.01 < wanted.active_share == given.active_share
    np.testing.assert_allclose(given.projection, wanted.projection, atol=1e-4)
    np.testing.assert_allclose(given.loss, wanted.loss, rtol=1e-4)
    np.testing.assert_allclose(given_slope, wanted_slope, rtol=1e-3)
