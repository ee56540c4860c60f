import jax
import numpy as np
import pytest
from sklearn.cluster import KMeans

import bvwc_jax
from bvwc_jax import kmeans
from bvwc_jax.codebooks import kmeans as steps
from bvwc_jax.core import loops
from bvwc_jax.runtime.executor import ParallelExecutor
from tests import oracles
from tests.helpers import unit_rows

KEY = jax.random.PRNGKey(0)
POINTS = unit_rows(0, 900, 8)


def test_converges_to_a_fixed_point_of_lloyd_as_good_as_scikit_learn():
    result = kmeans(KEY, POINTS, 20, iterations=300, tolerance=0.0)
    distances = oracles.squared_distances(POINTS, result.words)
    owners = distances.argmin(1)
    assert result.converged
    means = [POINTS[owners == word].mean(0) for word in range(20)]
    np.testing.assert_allclose(result.words, means, atol=1e-3)
    np.testing.assert_array_equal(result.counts, np.bincount(owners))
    np.testing.assert_allclose(result.objective, distances.min(1).mean(), rtol=1e-3)
    assert (
        result.objective < 1.03 * KMeans(20, random_state=0).fit(POINTS).inertia_ / 900
    )


def test_one_step_is_lloyds_and_reseeds_an_empty_cluster():
    mask = np.ones(900, bool)
    words = np.concatenate([POINTS[:19], np.full((1, 8), 50, np.float32)])
    state = steps.init(
        KEY, jax.numpy.asarray(POINTS), 20, jax.numpy.asarray(mask)
    )._replace(words=words)
    moved = steps.update(
        state, jax.jit(steps.assign)(POINTS, mask, words), 10, 0.0
    ).words
    distances = oracles.squared_distances(POINTS, words)
    means = [POINTS[distances.argmin(1) == word].mean(0) for word in range(19)]
    np.testing.assert_allclose(
        moved, [*means, POINTS[distances.min(1).argmax()]], atol=1e-5
    )


def test_masked_rows_are_ignored_and_few_distinct_points_are_fine():
    points = np.concatenate([POINTS[[0, 1, 2] * 100], np.full((600, 8), 9, np.float32)])
    result = kmeans(KEY, points, 20, mask=np.arange(900) < 300)
    assert result.objective < 1e-5
    assert oracles.squared_distances(result.words, POINTS[:3]).min(1).max() < 1e-8


def test_threads_give_the_words_of_one_program():
    points = unit_rows(1, 17_000, 8)
    with loops.run_by(ParallelExecutor()):
        clustered = kmeans(KEY, points, 20, iterations=30)
    assert clustered.counts.sum() == len(points)
    distances = oracles.squared_distances(clustered.words, points).min(0)
    np.testing.assert_allclose(clustered.objective, distances.mean(), rtol=2e-3)
    traced = kmeans(KEY, points, 20, iterations=30)
    np.testing.assert_allclose(clustered.words, traced.words, atol=1e-5)


def test_too_few_points_are_named():
    with pytest.raises(bvwc_jax.InputError, match="cannot make 5 words of 3 points"):
        bvwc_jax.kmeans(jax.random.key(0), np.eye(3), 5)
