import numpy as np
import pytest
import scipy.optimize
from sklearn.svm import LinearSVC

import bvwc_jax
from bvwc_jax.heads import calibration, kernels
from tests import oracles
from tests.helpers import unit_rows

LABELS = np.arange(120) % 4
FEATURES = unit_rows(0, 120, 60) + 0.3 * unit_rows(1, 4, 60)[LABELS]
TARGETS = np.where(LABELS[:, None] == np.arange(4), 1, -1)

both_solvers = pytest.mark.parametrize(
    "fit", [bvwc_jax.fit_svm_dual, bvwc_jax.fit_svm_primal]
)


@both_solvers
@pytest.mark.parametrize("c", [0.01, 10.0, 300.0])
def test_objective_is_within_a_thousandth_of_liblinear(fit, c):
    svm = fit(FEATURES, TARGETS, c=c)
    peer = LinearSVC(C=c, tol=1e-9, max_iter=100_000).fit(
        FEATURES.astype(float), LABELS
    )
    wanted = oracles.svm_objectives(FEATURES, TARGETS, peer.coef_.T, peer.intercept_, c)
    reached = oracles.svm_objectives(FEATURES, TARGETS, svm.weights, svm.bias, c)
    assert svm.converged
    np.testing.assert_allclose(reached, wanted, rtol=1e-3)
    np.testing.assert_allclose(svm.objective, reached, rtol=1e-3)


@both_solvers
def test_says_when_it_has_not_converged(fit):
    svm = fit(FEATURES, TARGETS, c=300.0, max_iterations=2)
    assert not svm.converged
    assert svm.gap.max() > 1e-4


@both_solvers
def test_a_target_of_zero_leaves_the_image_out(fit):
    svm = fit(FEATURES, TARGETS * (np.arange(120) < 80)[:, None], tolerance=1e-6)
    peer = LinearSVC(C=10, tol=1e-9).fit(FEATURES[:80].astype(float), LABELS[:80])
    np.testing.assert_allclose(svm.weights, peer.coef_.T, atol=1e-2)


@both_solvers
def test_identical_features_are_finite(fit):
    svm = fit(np.ones_like(FEATURES) / 8, TARGETS)
    np.testing.assert_allclose(svm.weights.sum(0) / 8 + svm.bias, -0.5, atol=0.01)


@pytest.mark.parametrize(
    ("kernel", "formula"),
    [
        ("linear", np.multiply),
        ("intersection", np.minimum),
        ("chi_square", lambda x, y: 2 * x * y / np.maximum(x + y, 1e-300)),
    ],
)
def test_kernels_and_their_svm(kernel, formula):
    features = np.maximum(unit_rows(0, 601, 9) - 0.1, 0).astype(float)
    wanted = formula(features[:, None], features).sum(2)
    np.testing.assert_allclose(
        kernels.gram_matrix(features, kernel=kernel), wanted, atol=1e-5
    )
    gram, signs = wanted[:120, :120], TARGETS[:, 0]
    hessian = (gram + 1) * np.outer(signs, signs) + np.eye(120) / 20
    dual = scipy.optimize.minimize(
        lambda a: (a @ hessian @ a / 2 - a.sum(), hessian @ a - 1),
        np.zeros(120),
        jac=True,
        bounds=[(0, None)] * 120,
        tol=1e-12,
    )
    assert bvwc_jax.fit_kernel_svm(gram, TARGETS).objective[0] == pytest.approx(
        -dual.fun, 1e-3
    )


@pytest.mark.parametrize("multilabel", [False, True])
def test_calibration_recovers_the_true_probabilities(multilabel):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(5000, 3))
    odds = np.exp(3 * scores - 1)
    truth = odds / (1 + odds if multilabel else odds.sum(1, keepdims=True))
    present = (
        rng.random(truth.shape) < truth if multilabel else rng.multinomial(1, truth)
    )
    fitted = calibration.fit_calibration(scores, 2 * present - 1, multilabel=multilabel)
    probabilities = calibration.probabilities(scores, fitted, multilabel=multilabel)
    np.testing.assert_allclose(probabilities, truth, atol=0.03)
