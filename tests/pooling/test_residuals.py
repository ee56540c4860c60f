import jax
import numpy as np
import pytest
import skimage.feature
from sklearn.mixture import GaussianMixture

import bvwc_jax as bv
from tests import oracles
from tests.helpers import unit_rows
from third_party import vlfeat

POINTS, WORDS = unit_rows(0, 700, 10), unit_rows(1, 12, 10)
CODERS = {
    "hard": (bv.vq, 1),
    "soft": (bv.soft_assignment, 5),
}


def unit(blocks):
    return np.ravel(blocks) / np.linalg.norm(blocks)


def oracle_codes(neighbors):
    return oracles.local_codes(POINTS, WORDS, neighbors, oracles.soft)


@pytest.fixture(scope="module")
def gaussians():
    return GaussianMixture(6, covariance_type="diag", random_state=0).fit(
        POINTS.astype(float)
    )


@pytest.mark.parametrize("kind", CODERS)
def test_vlad_sums_weighted_residuals(kind):
    coder, neighbors = CODERS[kind]
    wanted = np.einsum("nm,nmd->md", oracle_codes(neighbors), POINTS[:, None] - WORDS)
    blocks = bv.vlad(coder(POINTS, WORDS), POINTS, WORDS)
    np.testing.assert_allclose(blocks, wanted, atol=1e-4)


@pytest.mark.skipif(not vlfeat.available(), reason="VLFeat is not installed.")
@pytest.mark.parametrize("kind", CODERS)
def test_vlad_matches_vlfeat(kind):
    coder, neighbors = CODERS[kind]
    blocks = bv.power_normalize(bv.vlad(coder(POINTS, WORDS), POINTS, WORDS))
    wanted = vlfeat.vlad(POINTS, WORDS, oracle_codes(neighbors))
    np.testing.assert_allclose(unit(blocks), wanted, atol=1e-4)


def test_the_improved_fisher_vector_matches_scikit_image(gaussians):
    means, variances = gaussians.means_, gaussians.covariances_
    priors, points = gaussians.weights_, unit_rows(2, 600, 10)
    codes = bv.posteriors(
        points, means, variances=variances, priors=priors, neighbors=6
    )
    np.testing.assert_allclose(
        codes.dense(6), gaussians.predict_proba(points), atol=1e-4
    )
    blocks = bv.fisher_vector(codes, points, means, variances, priors)

    def theirs(improved):
        # It starts with the priors' gradient, and has the deviations' sign reversed.
        vector = skimage.feature.fisher_vector(points, gaussians, improved=improved)
        first, second = vector[6:].reshape(2, 6, 10)
        return np.hstack([first, -second])

    np.testing.assert_allclose(blocks, theirs(False), atol=2e-5)
    np.testing.assert_allclose(
        unit(bv.power_normalize(blocks)), unit(theirs(True)), atol=5e-4
    )


def test_rows_past_the_count_change_nothing(gaussians):
    model = gaussians.means_, gaussians.covariances_, gaussians.weights_
    for function, arrays in [(bv.vlad, model[:1]), (bv.fisher_vector, model)]:
        whole, part = (bv.vq(x, model[0]) for x in (POINTS, POINTS[:530]))
        np.testing.assert_allclose(
            function(whole, POINTS, *arrays, count=530),
            function(part, POINTS[:530], *arrays),
            atol=1e-4,
        )


def test_power_normalization():
    blocks = np.array([[9, -16], [0, 0]], np.float32)
    for power, block_power, wanted in [
        (0.5, 1, [3, -4]),
        (0.5, 0, [0.6, -0.8]),
        (0.5, 0.5, np.array([3, -4]) / 5**0.5),
        (0.25, 1, [3**0.5, -2]),
    ]:
        normalized = bv.power_normalize(blocks, power=power, block_power=block_power)
        np.testing.assert_allclose(normalized, [wanted, [0, 0]], rtol=1e-5)
    gradient = jax.grad(lambda x: bv.power_normalize(x, block_power=0.5).sum())
    assert np.isfinite(gradient(blocks)).all()
