"""A trained model is a pure function, and the same one as its batches compute."""

import dataclasses
import warnings

import jax
import numpy as np
import pytest
from PIL import Image

import bvwc_jax as bv
from bvwc_jax.configs.presets import PRESETS
from bvwc_jax.encoder.preprocessing import Preprocessing, frame
from bvwc_jax.images.loading import read_picture
from bvwc_jax.runtime.batching import canvas
from tests.helpers import LATER_PRESETS, released, released_images

PIXELS = np.float32(released_images()[0][:64, :72] / 255)
MODELS = ["bvwc", "llc", "fisher", "two channels"]
# How far a step moves the score: well above rounding.
CHANGES = (2e-5, 4e-5, 8e-5, 16e-5, 32e-5)


@pytest.mark.parametrize("name", MODELS)
def test_jit_matches_the_batches_and_gradients_match_finite_differences(named, name):
    model, score = (
        named(name),
        jax.jit(jax.value_and_grad(lambda m, x: m(x)[0], (0, 1))),
    )
    np.testing.assert_allclose(
        jax.jit(model)(PIXELS), model.scores(PIXELS)[0], atol=1e-4
    )
    # A signed root has no usable slope near 0, so those elements get no weight.
    clear = abs(model.encode(PIXELS)[0, :, None]) > 0.005
    classifier = dataclasses.replace(model.head, weights=model.head.weights * clear)
    model = dataclasses.replace(model, classifier=classifier)
    (leaves, structure), rng = (
        jax.tree.flatten((model, PIXELS)),
        np.random.default_rng(0),
    )
    slopes, checked = score(model, PIXELS)[1], set()
    for index, (path, slope) in enumerate(jax.tree.leaves_with_path(slopes)):
        kind = getattr(path[-1], "name", "") if len(path) > 1 else "pixels"
        if kind not in ("pixels", "words", "projection"):
            continue
        noise = rng.normal(size=slope.shape).astype(np.float32)
        direction = sum(x / np.linalg.norm(x) for x in (np.asarray(slope), noise))

        def difference(step, index=index, direction=direction):
            moved = [list(leaves), list(leaves)]
            moved[0][index] = leaves[index] + step * direction
            moved[1][index] = leaves[index] - step * direction
            ahead, behind = (score(*structure.unflatten(x))[0] for x in moved)
            return float(ahead - behind) / (2 * step)

        # A step can cross to other nearest words, and the score jumps there.
        wanted = np.median([difference(x / np.linalg.norm(slope)) for x in CHANGES])
        assert np.vdot(slope, direction) == pytest.approx(wanted, rel=0.03), path
        assert wanted > 0.01
        checked.add(kind)
    assert checked >= {"pixels", "words"}

    flat = PIXELS.copy()
    flat[:40], flat[:, :35] = 0, 1
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(score(model, flat)))


@pytest.mark.parametrize(
    "name", [n for n in PRESETS if n not in (*MODELS, *LATER_PRESETS)] + ["first_level"]
)
def test_every_preset_can_be_batched_differentiated_and_exported(name):
    model = released(name)
    gradients = jax.vmap(jax.grad(lambda m, x: m(x)[0], (0, 1)), (None, 0))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        program = jax.export.export(jax.jit(lambda *x: jax.tree.leaves(gradients(*x))))(
            model, np.stack([PIXELS] * 2)
        )
    assert program.out_avals[-1].shape == (2, *PIXELS.shape)
    warned = any("zero gradient" in str(each.message) for each in caught)
    assert warned == (name in ("vq", "spm_kernel", "first_level"))


def test_vmap_over_images_and_over_encoders(model):
    stack = np.stack([PIXELS, PIXELS[::-1]])
    np.testing.assert_allclose(
        jax.jit(jax.vmap(model))(stack), model.scores(stack), atol=1e-4
    )
    encoders = [model.encoder, model.encoder.replace(words=2 * model.vocabulary.words)]
    both = jax.tree.map(lambda *x: np.stack(x), *encoders)
    features = jax.jit(jax.vmap(lambda each: each(PIXELS)))(both)
    np.testing.assert_allclose(
        features, [x.encode(PIXELS)[0] for x in encoders], atol=1e-4
    )


def test_a_changed_tree_is_a_model_that_saves(model, tmp_path):
    doubled = jax.jit(lambda m: jax.tree.map(lambda x: 2 * x, m))(model)
    doubled.save(tmp_path / "model.npz")
    loaded = bv.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.vocabulary.words, 2 * model.vocabulary.words)
    assert (loaded.classes, loaded.diagnostics) == (model.classes, model.diagnostics)
    swapped = dataclasses.replace(model, encoder=loaded.encoder)
    assert swapped.vocabulary is loaded.vocabulary
    assert "4 classes" in repr(jax.tree.map(np.shape, model))


@pytest.mark.parametrize(
    "shape", [(50, 90), (201, 77, 3), (13, 29, 3), (3, 400), (1, 1)]
)
def test_framing_is_that_of_the_files(shape):
    pixels = np.random.default_rng(0).random(shape, np.float32).round(1)
    preprocessing = Preprocessing(100, 60, color=True, least_side=16)
    wanted = canvas(read_picture(pixels, preprocessing, 1), preprocessing)
    for ours, theirs in zip(
        jax.jit(frame, static_argnums=1)(pixels, preprocessing), wanted, strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=5e-5)


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        ("leaf.jpg", "read_image"),
        (Image.new("L", (9, 9)), "read_image"),
        (np.zeros((2, 40, 40)), "vmap"),
        (np.zeros((0, 40)), "height, width"),
        (np.full((40, 40), 255.0), "from 0 to 1"),
        (np.zeros((40, 40), np.uint16), "uint8"),
        (bv.LocalFeatures(np.ones((1, 128)), np.ones((1, 2)), (9, 9)), "takes pixels"),
    ],
)
def test_what_is_not_one_images_pixels_is_refused(model, pixels, message):
    with pytest.raises(bv.InputError, match=message):
        model(pixels)
