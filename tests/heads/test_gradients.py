"""An SVM's solution is differentiated implicitly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bvwc_jax as bv
from tests.helpers import unit_rows

FEATURES, NEW = unit_rows(0, 40, 12), unit_rows(1, 9, 12)
TARGETS = np.where(FEATURES[:, :3] > 0.2, 1, -1) * (np.arange(40) % 7 > 0)[:, None]


@pytest.mark.parametrize("fit", [bv.fit_svm_dual, bv.fit_svm_primal])
def test_they_agree_with_finite_differences(fit):
    @jax.jit
    def figures(c, features, weights):
        svm = fit(features, TARGETS, c=c, image_weights=weights, tolerance=1e-8)
        return jnp.stack(
            [jnp.sin(NEW @ svm.weights + svm.bias).sum(), svm.objective.sum()]
        )

    rng, at = np.random.default_rng(0), [3.0, FEATURES, np.linspace(0.5, 2, 40)]
    for index, slopes in enumerate(jax.jacrev(figures, (0, 1, 2))(*at)):
        step = rng.normal(size=np.shape(at[index])) * [0.05, 0.0005, 0.02][index]
        above, below = (
            figures(*at[:index], at[index] + x, *at[index + 1 :]) for x in (step, -step)
        )
        predicted = np.reshape(slopes * step, (2, -1)).sum(1)
        np.testing.assert_allclose(predicted, (above - below) / 2, rtol=0.03)
