"""`train` is a pure function, and its models are ordinary ones."""

import dataclasses
import functools
import gc
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import bvwc_jax as bv
from tests.helpers import small_config, textures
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


def train(key=KEY, preset="bvwc", images=IMAGES, labels=LABELS, **overrides):
    named = {name.replace("__", "."): x for name, x in overrides.items()}
    config = small_config(preset)
    return bv.train(key, images, labels, num_classes=3, config=config, overrides=named)


def tuned(key, theta, c):
    return train(key, coding__theta=theta, classifier__c=c, classifier__tolerance=1e-6)


def stack(models):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *models)


def pick(models, index):
    return jax.tree.map(lambda leaf: leaf[index], models)


def assert_as_good_as_fit(model, preset, **overrides):
    config = bv.get_config(small_config(preset), overrides)
    fitted = bv.fit(IMAGES[:-1], LABELS[:-1], config=config)
    assert model.encoder.width == fitted.encoder.width
    ours, theirs = (np.mean(x.predict(NEW) == TRUTH) for x in (model, fitted))
    assert ours > max(0.5, theirs - 0.25)


@pytest.mark.parametrize("preset", [*PAPERS, "vlad", "fisher", *LIKE_THOSE])
def test_it_takes_each_preset(preset):
    assert_as_good_as_fit(train(preset=preset), preset)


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
    train(preset=preset, **overrides).save(tmp_path / "model.npz")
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
        ({"preset": "accurate"}, "classifier.loss, .*choose.views"),
        ({"preset": "pretrained"}, "descriptor.kind"),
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
    ],
)
def test_what_it_cannot_do_is_refused_by_name(arguments, named):
    with pytest.raises(bv.InputError, match=named):
        train(**arguments)


def test_a_static_setting_cannot_be_traced():
    with pytest.raises(bv.InputError, match="pooling.power cannot be traced.*theta"):
        jax.vmap(lambda x: train(pooling__power=x))(jnp.ones(2))


@functools.cache
def fitted(seed, theta=10, c=10):
    changes = {"keep.novelty": True, "coding.theta": theta, "classifier.c": c}
    config = bv.get_config(small_config("lsac"), changes)
    return bv.fit(IMAGES[seed:-1], LABELS[seed:-1], config=config, seed=seed)


def of_one_size(seed, **settings):
    """The novelty's arrays are as long as a small training set."""
    return dataclasses.replace(fitted(seed, **settings), reference=None)


def test_models_of_fit_stack_and_keep_their_own_records():
    models = [of_one_size(0), of_one_size(1, theta=3, c=0.5)]
    together = jax.vmap(lambda model: model(NEW[0]))(both := stack(models))
    same = jax.jit(lambda model: model)
    for index, model in enumerate(models):
        np.testing.assert_allclose(together[index], model(NEW[0]), atol=1e-4)
        decayed = jax.tree.map(lambda x: 0.9 * x, model)
        assert decayed.training_hashes == model.training_hashes
        for copy in (pick(both, index), same(model)):
            assert copy.config.to_dict() == model.config.to_dict()
            assert copy.record == model.record


def test_a_slice_never_takes_another_models_record(bvwc, data, tmp_path):
    other = dataclasses.replace(of_one_size(1, theta=3, c=0.5), diagnostics={})
    both = stack([of_one_size(0), other])
    del other
    gc.collect()
    model = pick(both, 1)
    assert (model.training_hashes, model.config.classifier.c) == (frozenset(), 0.5)
    names = ["dots", "rings", "stripes"]
    dataclasses.replace(model, classes=names).save(path := tmp_path / "model.npz")
    said = bvwc("evaluate", f"--model={path}", f"--data={data}").out
    assert "no record of its training" in said and not re.search("none of these", said)


def test_the_novelty_of_many_images_has_one_shape_for_any_seed():
    images, labels = stacked(110, 2)
    config = bv.get_config(small_config("lsac"), {"keep.novelty": True})
    models = [bv.fit(images[n:], labels[n:], config=config, seed=n) for n in (0, 9)]
    judged = jax.vmap(lambda model: model.judge(NEW[0]))(stack(models))
    wanted = [model.novelty(NEW[:1])[0] for model in models]
    np.testing.assert_allclose(judged.novelty, wanted, atol=1e-3)


def test_an_optimizer_leaves_the_settings_of_a_fitted_model():
    model, optimizer = of_one_size(0), optax.adamw(0.1, weight_decay=0.5)
    slopes = jax.grad(lambda model: model(NEW[0])[0])(model)
    steps, _ = optimizer.update(slopes, optimizer.init(model), model)
    moved = optax.apply_updates(model, steps)
    assert moved.config.to_dict() == model.config.to_dict()
    assert moved.diagnostics == model.diagnostics
    assert not np.allclose(moved.vocabulary.words, model.vocabulary.words)


def test_a_config_that_is_changed_while_traced_or_stacked_keeps_each_models_own():
    models = [of_one_size(0), of_one_size(1, theta=3, c=0.5)]
    change = {"coding.neighbors": 2, "classifier.c": 10}

    def changed(model):
        return dataclasses.replace(model, config=change)

    jitted, both = jax.jit(changed), stack(models)
    both.config.runtime.threads = 1
    for index, model in enumerate(models):
        for copy in (jitted(model), pick(changed(both), index)):
            assert (
                copy.config.coding.to_dict() == changed(model).config.coding.to_dict()
            )
            assert copy.config.classifier.c == 10
            assert copy.training_hashes == model.training_hashes
            np.testing.assert_allclose(copy(NEW[0]), changed(model)(NEW[0]), atol=1e-5)


def test_a_record_is_not_seen_under_jit_and_outlives_a_copy(tmp_path):
    models = [of_one_size(0), of_one_size(1, theta=3, c=0.5)]
    assert jax.jit(lambda model: len(model.diagnostics))(models[0]) == 0
    both = stack(models)
    jax.tree.leaves(dataclasses.replace(models[1], diagnostics=models[1].diagnostics))
    gc.collect()
    assert pick(both, 1).training_hashes == models[1].training_hashes
    with pytest.raises(bv.InputError, match="Take one out"):
        both.save(tmp_path / "models.npz")
