"""What every coder promises."""

import functools

import jax
import numpy as np
import pytest

import bvwc_jax
from bvwc_jax.coding import CODERS
from bvwc_jax.coding.llc import CONSTRAINTS
from tests.helpers import small_config, textures, unit_rows

POINTS, WORDS = unit_rows(0, 40, 12), unit_rows(1, 30, 12)
VARIANTS = {
    **CODERS,
    **{c: functools.partial(bvwc_jax.llc, constraint=c) for c in CONSTRAINTS[1:]},
}


@pytest.fixture(params=VARIANTS)
def dense(request):
    coder = VARIANTS[request.param]

    def code(points, words=WORDS):
        codes = coder(points, words)
        assert codes.indices.shape == codes.weights.shape
        assert codes.weights.dtype == np.float32
        return codes.dense(len(words))

    return code


def test_order_padding_and_subsets_change_nothing(dense):
    whole, order = dense(POINTS), np.random.default_rng(0).permutation(40)
    assert np.abs(whole).sum(1).min() > 0.1
    np.testing.assert_allclose(dense(POINTS[order]), whole[order], atol=2e-4)
    padded = POINTS * (np.arange(40) < 7)[:, None]
    np.testing.assert_allclose(dense(padded)[:7], whole[:7], atol=2e-4)
    np.testing.assert_allclose(dense(POINTS[3:4]), whole[3:4], atol=2e-4)


def test_jit_vmap_and_float64(dense):
    batched = jax.jit(jax.vmap(dense))(POINTS.reshape(2, 20, -1))
    np.testing.assert_allclose(batched.reshape(40, -1), dense(POINTS), atol=2e-4)
    np.testing.assert_array_equal(dense(POINTS.astype(float)), dense(POINTS))


def test_degenerate_input_is_finite(dense):
    points = np.concatenate([WORDS, np.zeros((10, 12), np.float32)])
    for words in (WORDS, 0 * WORDS, WORDS[[0] * 30]):
        assert np.isfinite(dense(points, words)).all()


def test_wrong_width_is_refused(dense):
    with pytest.raises(AssertionError):
        dense(POINTS[:, :5])


@pytest.mark.parametrize("method", CODERS)
def test_trains_in_the_projected_space_and_survives_saving(method, tmp_path):
    images, labels = textures(4, 0)
    model = bvwc_jax.fit(images, labels, config=small_config(coding={"method": method}))
    model.save(tmp_path / "model.npz")
    assert model.predict(images) == labels
    loaded = bvwc_jax.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.scores(images), model.scores(images))
