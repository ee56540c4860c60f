"""The benchmark's peers do the same work as we do."""

import numpy as np
import pytest
from sklearn.svm import LinearSVC

from bvwc_jax.descriptors.grid import count_patches
from tests import oracles
from tests.helpers import unit_rows
from third_party import liblinear, peer_pipeline, vlfeat


def test_liblinear_over_threads_solves_the_same_problems():
    features, labels = unit_rows(0, 60, 20), np.arange(60) % 5
    weights, _ = liblinear.fit(
        liblinear.as_sparse(features), labels, 10, 1e-6, threads=2
    )
    wanted = LinearSVC(C=10, tol=1e-8).fit(features.astype(float), labels).coef_.T
    np.testing.assert_allclose(weights, wanted, atol=1e-3)


@pytest.mark.skipif(not vlfeat.available(), reason="VLFeat is not installed.")
def test_the_peer_codes_and_pools_as_many_descriptors():
    image = np.random.default_rng(0).random((71, 90), np.float32)
    descriptors, positions = peer_pipeline.describe(image)
    assert len(descriptors) == count_patches(image.shape, (16, 25, 31), 8)
    words, projection = descriptors[::7] + 0.01, np.eye(128, dtype=np.float32)
    codes = oracles.local_codes(descriptors, words, 5, oracles.soft)
    wanted = oracles.pyramid(
        codes, positions + 1e-6, image.shape, [(1, 1), (2, 2), (4, 4)]
    )
    np.testing.assert_allclose(
        peer_pipeline.encode(image, words, projection), wanted, atol=1e-4
    )
