"""What every registered coder promises."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

import bvwc_jax as bv
from bvwc_jax.coding.llc import CONSTRAINTS
from bvwc_jax.coding.vocabulary import Vocabulary
from tests.helpers import small_config, textures, unit_rows

POINTS, WORDS = unit_rows(0, 40, 12), unit_rows(1, 30, 12)
CODERS = {name: coder() for name, coder in bv.Coder.registry.items()}
CODERS["llc_exact"] = dataclasses.replace(CODERS["llc_exact"], sigma=0.3)
VARIANTS = CODERS | {
    name: dataclasses.replace(CODERS["llc"], constraint=name)
    for name in list(CONSTRAINTS)[1:]
}


def expanded(coder, points, words=WORDS):
    points, words = jax.numpy.asarray(points), jax.numpy.asarray(words)
    nearest = coder.nearest and bv.nearest_words(points, words, coder.nearest).indices
    codes = coder(points, Vocabulary(words), nearest if coder.nearest else None)
    assert codes.indices.shape == codes.weights.shape
    assert codes.weights.dtype == np.float32
    return codes.dense(len(words))


@pytest.fixture(params=VARIANTS)
def coder(request):
    return VARIANTS[request.param]


@pytest.fixture
def dense(coder):
    return functools.partial(expanded, coder)


def test_a_word_is_coded_mostly_by_itself_with_the_signs_that_are_declared(
    coder, dense
):
    near = (WORDS + 0.02 * POINTS[:30])[np.arange(40) % 30]
    assert dense(near).argmax(1).tolist() == (np.arange(40) % 30).tolist()
    assert bool(dense(3 * POINTS - POINTS[::-1]).min() < 0) == coder.signed


def test_order_padding_and_subsets_change_nothing(dense):
    whole, order = dense(POINTS), np.random.default_rng(0).permutation(40)
    np.testing.assert_allclose(dense(POINTS[order]), whole[order], atol=2e-4)
    np.testing.assert_allclose(dense(POINTS, WORDS[::-1]), whole[:, ::-1], atol=5e-4)
    padded = POINTS * (np.arange(40) < 7)[:, None]
    np.testing.assert_allclose(dense(padded)[:7], whole[:7], atol=2e-4)
    np.testing.assert_allclose(dense(POINTS[3:4]), whole[3:4], atol=2e-4)


def test_jit_and_vmap(dense):
    batched = jax.jit(jax.vmap(dense))(POINTS.reshape(2, 20, -1))
    np.testing.assert_allclose(batched.reshape(40, -1), dense(POINTS), atol=2e-4)


def test_gradients_match_finite_differences(coder, dense):
    rng, step = np.random.default_rng(0), 1e-3
    moves = [rng.normal(size=x.shape).astype(np.float32) / 4 for x in (POINTS, WORDS)]
    ahead, behind = (
        np.asarray(dense(POINTS + s * moves[0], WORDS + s * moves[1]))
        for s in (step, -step)
    )
    # A row whose words change has a kink within the step.
    smooth = np.all((ahead != 0) == (behind != 0), 1, keepdims=True)
    wanted = smooth * (ahead - behind) / (2 * step)
    assert smooth.mean() > 0.7
    assert wanted.any() == coder.differentiable
    total = jax.grad(lambda *both: (dense(*both) * wanted).sum(), (0, 1))
    slope = sum(map(np.vdot, jax.jit(total)(POINTS, WORDS), moves))
    assert slope == pytest.approx(np.sum(wanted**2), rel=0.01)


def test_degenerate_input_is_finite(dense):
    points = np.concatenate([WORDS, np.zeros((10, 12), np.float32)])
    for words in (WORDS, 0 * WORDS, WORDS[[0] * 30]):
        assert np.isfinite(dense(points, words)).all()


@pytest.mark.parametrize(
    ("name", "function", "settings"),
    [
        ("soft", bv.soft_assignment, {"neighbors": 3, "theta": 2.0, "squared": False}),
        ("llc", bv.llc, {"neighbors": 3, "ridge": 0.1, "constraint": "none"}),
        (
            "llc_exact",
            bv.llc_exact,
            {"locality": 9.0, "sigma": 0.2, "threshold": 0.1, "max_words": 3},
        ),
        ("sparse", bv.sparse_code, {"sparsity": 0.05, "ridge": 0.005, "max_words": 3}),
        ("posterior", bv.posteriors, {"neighbors": 3}),
        ("vq", bv.vq, {}),
    ],
)
def test_every_setting_reaches_the_function_which_checks_its_input(
    name, function, settings
):
    coder = dataclasses.replace(CODERS[name], **settings)
    wanted = function(POINTS, WORDS, **settings).dense(30)
    np.testing.assert_allclose(abs(expanded(coder, POINTS)), abs(wanted), atol=1e-6)
    for wrong in (POINTS[:, :5], POINTS.astype(np.complex64)):
        with pytest.raises(AssertionError):
            function(wrong, WORDS)


def test_descriptors_may_be_bytes_but_indices_must_be_whole():
    points = np.uint8(255 * POINTS)
    np.testing.assert_array_equal(
        bv.soft_assignment(points, 255 * WORDS).weights,
        bv.soft_assignment(np.float32(points), 255 * WORDS).weights,
    )
    with pytest.raises(AssertionError, match="type"):
        bv.vq(POINTS, WORDS, indices=np.zeros((40, 1)))


@pytest.mark.parametrize("method", CODERS)
def test_learns_in_the_projected_space_and_survives_saving(method, tmp_path):
    model = bv.fit(*textures(6, 0), config=small_config(coding={"method": method}))
    images, labels = textures(5, 1)
    assert np.mean(np.array(model.predict(images)) == labels) >= 0.7  # Chance is ⅓.
    model.save(tmp_path / "model.npz")
    loaded = bv.load(tmp_path / "model.npz")
    assert loaded.encoder.parts["main"][0].coder.registered_name == method
    np.testing.assert_array_equal(loaded.scores(images), model.scores(images))
