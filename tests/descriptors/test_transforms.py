import numpy as np
import pytest
from sklearn.decomposition import PCA

import bvwc_jax as bv
from tests.helpers import unit_rows

POINTS = unit_rows(0, 500, 12) * np.linspace(1, 3, 12, dtype=np.float32)


def test_root_sift_is_the_hellinger_map_and_keeps_short_rows_short():
    rows = unit_rows(0, 20, 128)
    wanted = np.sqrt(rows / rows.sum(1, keepdims=True))
    for length in (1, 0.1, 0):
        np.testing.assert_allclose(bv.root_sift(length * rows), length * wanted, 1e-5)


@pytest.mark.parametrize("strength", [0, 1])
def test_whitening_matches_scikit_learn(strength):
    whitening = bv.fit_whitening(POINTS, 5, strength=strength)
    wanted = PCA(5, whiten=bool(strength)).fit_transform(POINTS)
    wanted /= np.sqrt(np.mean(np.sum(wanted**2, 1)))
    whitened = bv.whiten(POINTS, whitening, normalize=False)
    np.testing.assert_allclose(whitened @ whitened.T, wanted @ wanted.T, atol=2e-3)
    lengths = np.linalg.norm(bv.whiten(POINTS, whitening), axis=1)
    np.testing.assert_allclose(lengths, 1, atol=1e-5)


def test_whitening_of_identical_rows_is_finite():
    rows = np.ones((30, 12), np.float32)
    assert np.isfinite(bv.whiten(POINTS, bv.fit_whitening(rows, 5))).all()


def test_position_runs_from_edge_to_edge():
    positions = np.array([[0.5, 40.5], [10.5, 10.5]])
    placed = bv.append_position(POINTS[:2], positions, (20, 40), weight=2)
    np.testing.assert_allclose(placed, np.c_[POINTS[:2], [[-1, 1], [0, -0.5]]])
