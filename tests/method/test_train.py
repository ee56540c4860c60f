"""`train` is a pure function, and its models are ordinary ones."""

import ast
import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import bvwc_jax as bv
from tests.helpers import small_config, textures, tinted
from tests.released.record import small_auto
from tests.test_platforms import assert_full_precision

KEY = jax.random.key(0)
PAPERS = ["bvwc", "lsac_bilevel", "llc", "scspm", "spm_kernel"]
LIKE_THOSE = [
    pytest.param(name, marks=pytest.mark.slow)
    for name in ("lsac", "llc2010", "vq", "fast")
]


def stacked(per_class, seed):
    images, labels = textures(per_class, seed)
    return np.stack([x[:64, :64] for x in images]), np.unique_inverse(labels)[1]


# Classes of 10, 8 and 5 images, and one image of none.
IMAGES, LABELS = (np.delete(x, [10, 11, 20, 21, 22, 23], 0) for x in stacked(10, 0))
LABELS[-1] = -1
NEW, TRUTH = stacked(8, 1)
# `fit` would choose the balance's strength, and draw more of the larger classes.
COMPARABLE = {"classifier.balance": False, "codebook.samples_per_word": 15}


def train(
    key=KEY, preset="bvwc", images=IMAGES, labels=LABELS, sizes=None, **overrides
):
    named = {name.replace("__", "."): x for name, x in overrides.items()}
    config = small_config(preset)
    return bv.train(
        key, images, labels, num_classes=3, config=config, overrides=named, sizes=sizes
    )


def tuned(key, theta, c):
    return train(key, coding__theta=theta, classifier__c=c, classifier__tolerance=1e-6)


def pick(models, index):
    return jax.tree.map(lambda leaf: leaf[index], models)


def assert_as_good_as_fit(model, preset, **overrides):
    """Both draw the same sample and run the same learners, so only rounding differs."""
    overrides |= COMPARABLE
    images, labels = IMAGES[:-1], LABELS[:-1]
    fitted = bv.fit(images, labels, config=small_config(preset), overrides=overrides)
    assert model.encoder.width == fitted.encoder.width
    assert np.mean(model.predict(NEW) == TRUTH) > 0.5
    assert model.predict(NEW) == fitted.predict(NEW)
    assert abs(model.scores(NEW) - fitted.scores(NEW)).mean() < 0.01


@pytest.mark.parametrize("preset", [*PAPERS, "vlad", "fisher", "auto", *LIKE_THOSE])
def test_it_takes_each_preset(preset):
    # Asked for more patches than there are, `train` would repeat some in place of
    # those of the image without a class, and its sample would not be that of `fit`.
    few = {
        f"channels.{name}.codebook.{key}": value
        for name in bv.get_config(preset).get("channels", {})
        for key, value in {"size": 24, "samples": 150}.items()
    }
    if preset == "llc2010":  # It has one patch size, and so a third of the patches.
        few["codebook.samples"] = 1000
    assert_as_good_as_fit(train(preset=preset, **COMPARABLE, **few), preset, **few)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("llc", {"codebook.optimize": True, "codebook.shortlist": 16}),
        ("llc", {"coding.method": "llc_exact"}),
        ("bvwc", {"projection.method": "first_level_search"}),
        ("lsac", {"codebook.pca_dim": 16, "classifier.solver": "primal"}),
        (
            "vlad",
            {"channels.bends.descriptor.kind": "curvature", "pooling.views": "all"},
        ),
    ],
)
def test_it_takes_other_settings(preset, overrides, tmp_path):
    train(preset=preset, **COMPARABLE, **overrides).save(tmp_path / "model.npz")
    assert_as_good_as_fit(bv.load(tmp_path / "model.npz"), preset, **overrides)


def test_an_image_of_no_class_changes_nothing():
    other = IMAGES.copy()
    other[-1] = 255 - other[0]
    for ours, theirs in zip(
        *map(jax.tree.leaves, (train(), train(images=other))), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_sweep_compiles_once_and_its_slices_are_models(tmp_path):
    traces = []

    @jax.jit
    def sweep(*arguments):
        traces.append(1)
        return jax.vmap(tuned)(*arguments)

    keys = jax.random.split(KEY, 2)
    sweep(keys, jnp.array([1.0, 2.0]), jnp.array([3.0, 4.0]))
    models = sweep(keys, jnp.array([3.0, 0.1]), jnp.array([1.0, 30.0]))
    assert len(traces) == 1
    pick(models, 1).save(tmp_path / "model.npz")
    model, alone = bv.load(tmp_path / "model.npz"), tuned(keys[1], 0.1, 30)
    for each in (model, alone):
        assert (each.config.coding.theta, each.config.classifier.c) == (0.1, 30)
    together = jax.vmap(lambda model: model(NEW[0]))(models)
    np.testing.assert_allclose(model.scores(NEW[:1])[0], together[1], atol=1e-4)
    assert np.mean(np.equal(model.predict(NEW), alone.predict(NEW))) > 0.8
    assert not np.allclose(*models.vocabulary.words)


def test_gradients_to_c_and_theta_agree_with_finite_differences():
    def loss(settings):
        scores = jax.vmap(tuned(KEY, *settings))(NEW)
        return optax.softmax_cross_entropy_with_integer_labels(scores, TRUTH).mean()

    both, at = jax.jit(jax.value_and_grad(loss)), jnp.array([3.0, 2.0])
    steps = 0.05 * np.eye(2, dtype=np.float32)
    differences = [(both(at + x)[0] - both(at - x)[0]) / 0.1 for x in steps]
    np.testing.assert_allclose(both(at)[1], differences, rtol=0.03)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_it_lowers_for_accelerators(platform):
    traced = jax.jit(lambda *x: train(x[0], "bvwc", *x[1:])).trace(KEY, IMAGES, LABELS)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert_full_precision(text)
    assert "bvwc_jax_" not in text


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"preset": "accurate"}, "classifier.c_grid, .*choose.views"),
        ({"preset": "normal"}, "codebook.method"),
        ({"preset": "llc", "codebook__subspaces": 2}, "codebook.subspaces"),
        ({"classifier__calibrate": True}, "classifier.calibrate"),
        ({"keep__novelty": True}, "keep.novelty"),
        ({"coding__theta": -1}, "coding.theta must be 0 or more"),
        ({"coding__theta": jnp.ones(2)}, "coding.theta must be a number"),
        ({"labels": LABELS + 1}, "Wrong or missing: 3"),
        ({"labels": LABELS.clip(-1, 1)}, "Wrong or missing: 2"),
        ({"labels": LABELS[1:]}, "24 integers"),
        ({"images": list(IMAGES)}, "use fit"),
        ({"images": np.float32(IMAGES)}, "floats from 0 to 1"),
        ({"images": IMAGES / 127.5 - 1}, "floats from 0 to 1.* go from -"),
        ({"sizes": np.full((24, 2), 65)}, "height from 1 to 64"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(arguments, named):
    with pytest.raises(bv.InputError, match=named):
        train(**arguments)


@pytest.mark.parametrize("preset", ["accurate", "normal", "pretrained"])
def test_a_refusal_gives_overrides_that_work(preset, network):
    config = small_config(preset, descriptor={"weights": str(network)})

    def shapes(overrides):
        learn = functools.partial(
            bv.train, num_classes=3, config=config, overrides=overrides
        )
        return jax.eval_shape(learn, KEY, IMAGES, LABELS)

    with pytest.raises(bv.InputError, match="overrides=") as refusal:
        shapes({})
    overrides = str(refusal.value).partition("overrides=")[2].removesuffix(".")
    assert shapes(ast.literal_eval(overrides)).head.bias.shape == (3,)


@jax.jit
def traced(images, labels):
    return train(KEY, "lsac", images, labels)


PIXELS = np.float32(IMAGES / 255)


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (2 * PIXELS - 1, LABELS),
        (255 * PIXELS, LABELS),
        ((PIXELS - 0.45) / 0.225, LABELS),
        (PIXELS, LABELS + 1),
        (PIXELS, np.where(LABELS < 0, -1, LABELS + 1)),
        (PIXELS, LABELS.clip(-1, 1)),
    ],
)
def test_what_would_be_refused_gives_nan_where_it_is_traced(images, labels):
    model = traced(images, labels)
    assert np.isnan(model(PIXELS[0])).all() and not model.diagnostics["svm_converged"]
    assert np.isnan(model.encoder(PIXELS[0])).any()
    with pytest.raises(bv.InputError, match="NaN.*pixels.*labels"):
        model.predict(IMAGES[0])


def test_a_model_takes_an_overshoot_but_no_other_scale():
    overshot = jax.image.resize(np.round(PIXELS), (24, 96, 96), "cubic")[:, :64, :64]
    assert overshot.min() < -0.1 and overshot.max() > 1.1
    model = traced(overshot, LABELS)
    assert np.isfinite(jax.vmap(model)(overshot)).all()
    assert np.isfinite(model(overshot[0])).all()
    mixed = np.stack([PIXELS[0], 255 * PIXELS[0], 2 * PIXELS[0] - 1])
    for function in (model, model.encoder, lambda x: bv.dense_hog(x).descriptors):
        results = jax.vmap(function)(mixed)
        assert np.isfinite(results[0]).all() and np.isnan(results[1:]).all()
        with pytest.raises(bv.InputError, match="from 0 to 1"):
            function(mixed[2])


def test_padded_images_give_the_model_of_their_own_sizes():
    images, names = textures(6, 0)
    labels, sizes = np.unique_inverse(names)[1], np.array([x.shape for x in images])
    padded = np.stack([np.pad(x, [(0, 120 - n) for n in x.shape]) for x in images])
    config = small_config("lsac")
    learn = functools.partial(bv.train, KEY, num_classes=3, config=config)
    model = jax.jit(lambda sizes: learn(padded, labels, sizes=sizes))(sizes)
    wanted = bv.fit(images, labels, config=config).scores(NEW)
    np.testing.assert_allclose(model.scores(NEW), wanted, atol=0.02)


def test_stacked_local_features_give_the_model_of_fit():
    rng, labels = np.random.default_rng(0), np.arange(12) % 2
    rows = np.float32(rng.normal(labels[:, None, None], 1, (12, 50, 7)))
    places, mask = (
        np.float32(rng.uniform(0, 99, (12, 50, 2))),
        rng.random((12, 50)) < 0.8,
    )
    config = small_config("lsac", codebook={"size": 8, "samples": 240})
    stack = bv.LocalFeatures(
        np.where(mask[..., None], rows, np.nan), places, (99, 99), mask
    )
    model = jax.jit(lambda x: bv.train(KEY, x, labels, num_classes=2, config=config))(
        stack
    )
    each = [
        bv.LocalFeatures(x[real], y[real], (99, 99))
        for x, y, real in zip(rows, places, mask, strict=True)
    ]
    wanted = bv.fit(each, labels, config=config).scores(each)
    np.testing.assert_allclose(model.scores(each), wanted, atol=0.02)


def test_the_channels_weights_are_chosen_under_jit_as_fit_chooses_them(tmp_path):
    images, names = tinted(8, 0)  # Only colour tells these apart.
    images, labels = (
        np.stack([x[:64, :64] for x in images]),
        np.unique_inverse(names)[1],
    )
    config = small_auto(choose={"caution": 0})
    model = jax.jit(lambda x: bv.train(KEY, x, labels, num_classes=2, config=config))(
        images
    )
    fitted = bv.fit(images, labels, config=config)
    weights = [
        {name: own.pooling.weight for name, own in x.config.channels.items()}
        for x in (model, fitted)
    ]
    assert weights[0] == weights[1]
    assert weights[0]["palette"] > 1 > weights[0]["shape"]
    model.save(tmp_path / "model.npz")
    for each in (model, bv.load(tmp_path / "model.npz")):
        np.testing.assert_allclose(
            each.scores(images), fitted.scores(images), atol=0.02
        )
        other = dataclasses.replace(each, config={"coding.theta": 9})
        assert other.predict(images) == labels.tolist()


def test_its_diagnostics_are_arrays_that_agree_with_those_of_fit():
    config = bv.get_config(small_config(), COMPARABLE)
    wanted = bv.fit(IMAGES[:-1], LABELS[:-1], config=config).diagnostics
    given = train(**COMPARABLE).diagnostics
    for name in (
        "kmeans_objective",
        "projection_loss",
        "svm_objective",
        "svm_converged",
    ):
        assert isinstance(given[name], jax.Array)
        assert given[name] == pytest.approx(float(wanted[name]), rel=0.01)
    assert not train(
        preset="lsac", classifier__max_iterations=1, classifier__tolerance=1e-9
    ).diagnostics["svm_converged"]


def test_a_static_setting_cannot_be_traced():
    with pytest.raises(bv.InputError, match="pooling.power cannot be traced.*theta"):
        jax.vmap(lambda x: train(pooling__power=x))(jnp.ones(2))
