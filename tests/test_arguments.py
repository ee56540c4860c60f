"""A pure function refuses known values for which it would solve another problem."""

import jax
import numpy as np
import pytest

import bvwc_jax as bv
from tests.helpers import small_config, textures, unit_rows

POINTS, WORDS, KEY = unit_rows(0, 12, 8), unit_rows(1, 6, 8), jax.random.key(0)
CODES = bv.Codes(np.arange(12)[:, None] % 6, np.ones((12, 1), np.float32))
PLACES, SIGNS = np.tile(np.float32([10, 30]), (12, 1)), 2 * np.eye(2)[[0, 1] * 6] - 1
MISTAKES = {
    "targets of 0 and 1": lambda: bv.fit_svm_dual(POINTS, SIGNS.clip(0)),
    "targets that are labels": lambda: bv.fit_svm_primal(POINTS, 2 * SIGNS),
    "targets for a kernel": lambda: bv.fit_kernel_svm(np.eye(12), SIGNS > 0),
    "c": lambda: bv.fit_svm_dual(POINTS, SIGNS, c=-1.0),
    "image_weights": lambda: bv.fit_svm_dual(POINTS, SIGNS, image_weights=np.zeros(12)),
    "codes of more words": lambda: bv.spatial_pyramid(CODES, PLACES, (40, 40), 5),
    "codes for VLAD": lambda: bv.vlad(CODES, POINTS, WORDS[:5]),
    "positions as x and y": lambda: bv.spatial_pyramid(CODES, PLACES, (40, 20), 6),
    "theta": lambda: bv.soft_assignment(POINTS, WORDS, theta=-1.0),
    "indices": lambda: bv.vq(POINTS, WORDS[:5], indices=CODES.indices),
    "ridge": lambda: bv.llc(POINTS, WORDS, ridge=-1.0),
    "sigma": lambda: bv.llc_exact(POINTS, WORDS, sigma=0.0),
    "variances": lambda: bv.posteriors(POINTS, WORDS, variances=-WORDS),
    "left has signs": lambda: bv.kernel_matrix(-POINTS, WORDS, kernel="chi_square"),
    "power": lambda: bv.power_normalize(POINTS, power=-1),
    "strength": lambda: bv.fit_whitening(POINTS, 2, strength=np.nan),
    "image from 0 to 255": lambda: bv.dense_hog(np.full((16, 16), 200.0)),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_it_is_refused_by_the_arguments_name(mistake):
    with pytest.raises(bv.InputError, match=f", {mistake.split()[0]} must be"):
        MISTAKES[mistake]()


def test_padding_and_what_is_traced_pass():
    mask = np.arange(12) % 6 < 5
    assert bv.spatial_pyramid(CODES, PLACES, (40, 40), 5, mask=mask).any()
    assert bv.vlad(CODES, POINTS, WORDS[:5], count=5).any()
    assert bv.kernel_matrix(-POINTS, WORDS).min() < 0
    sweep = jax.vmap(lambda theta: bv.soft_assignment(POINTS, WORDS, theta=theta))
    np.testing.assert_allclose(sweep(np.ones(2)).weights.sum(2), 1, 1e-5)


def test_training_passes_where_a_fold_leaves_no_absent_target():
    images, labels = textures(2, 0, ("dots", "rings"))
    config = small_config("lsac", keep={"novelty": True})
    model = bv.fit(images, labels, groups=["one"] * 4, config=config)
    assert model.predict(images) == labels
