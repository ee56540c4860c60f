import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from bvwc_jax import fit_mixture
from tests import oracles
from tests.helpers import unit_rows


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_takes_the_same_steps_as_scikit_learn():
    points = 5 + unit_rows(0, 1500, 6).astype(float)
    owners = oracles.squared_distances(points, points[:4]).argmin(1)
    groups, floor = [points[owners == k] for k in range(4)], 0.01 * points.var(0).mean()
    wanted = GaussianMixture(
        4,
        covariance_type="diag",
        reg_covar=floor,
        max_iter=7,
        tol=0,
        weights_init=np.bincount(owners) / len(points),
        means_init=[group.mean(0) for group in groups],
        precisions_init=[1 / (group.var(0) + floor) for group in groups],
    ).fit(points)
    mixture = fit_mixture(points, points[:4], iterations=7)
    np.testing.assert_allclose(mixture.means, wanted.means_, atol=1e-4)
    np.testing.assert_allclose(mixture.variances, wanted.covariances_, rtol=1e-3)
    np.testing.assert_allclose(mixture.priors, wanted.weights_, atol=1e-4)
    assert mixture.log_likelihood == pytest.approx(wanted.lower_bound_, abs=1e-3)


def test_identical_points_and_unused_gaussians_stay_finite():
    mixture = fit_mixture(np.ones((50, 3)), np.arange(12.0).reshape(4, 3))
    assert all(np.isfinite(x).all() for x in mixture)
    assert min(mixture.variances.min(), mixture.priors.min()) > 0
