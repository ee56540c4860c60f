"""Models stack into one pytree, and each can be taken out of it again."""

import dataclasses
import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bvwc_jax as bv
from tests.helpers import small_config
from tests.method.test_train import IMAGES, KEY, LABELS, NEW, pick, stacked, train


def stack(models):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *models)


@functools.cache
def fitted(seed, theta=10, c=10):
    changes = {"keep.novelty": True, "coding.theta": theta, "classifier.c": c}
    config = bv.get_config(small_config("lsac"), changes)
    return bv.fit(IMAGES[seed:-1], LABELS[seed:-1], config=config, seed=seed)


def of_one_size(seed, **settings):
    """The novelty's arrays are as long as a small training set."""
    return dataclasses.replace(fitted(seed, **settings), reference=None)


def test_models_of_fit_stack_without_their_records():
    models = [of_one_size(0), of_one_size(1, theta=3, c=0.5)]
    both = stack([model.without_record() for model in models])
    together = jax.vmap(lambda model: model(NEW[0]))(both)
    assert repr(both).startswith("A stack of shape (2,) of Model(3 classes; hog, 48 ")
    for index, model in enumerate(models):
        np.testing.assert_allclose(together[index], model(NEW[0]), atol=1e-4)
        assert pick(both, index).config.to_dict() == model.config.to_dict()
    for use in (both.predict, both.encode, both.save):
        with pytest.raises(bv.InputError, match="Take one out"):
            use("nowhere.npz" if use == both.save else NEW[0])


def test_models_of_train_stack_however_their_settings_were_given():
    config = small_config("lsac", coding={"theta": 3}, classifier={"c": 2})
    models = [
        bv.train(KEY, IMAGES, LABELS, num_classes=3, config=config),
        pickle.loads(pickle.dumps(train(preset="lsac", coding__theta=5))),
    ]
    both = stack(models)
    np.testing.assert_array_equal(both.config.coding.theta, [3, 5])
    np.testing.assert_array_equal(both.config.classifier.c, [2, 10])
    assert pick(both, 1).diagnostics == models[1].diagnostics


def test_a_model_without_its_record_says_so(bvwc, data, tmp_path):
    model, names = of_one_size(0).without_record(), ["dots", "rings", "stripes"]
    dataclasses.replace(model, classes=names).save(path := tmp_path / "model.npz")
    said = bvwc("evaluate", f"--model={path}", f"--data={data}").out
    assert "no record of its training" in said and "none of these" not in said


def test_the_novelty_of_many_images_has_one_shape_for_any_seed():
    images, labels = stacked(110, 2)
    config = bv.get_config(small_config("lsac"), {"keep.novelty": True})
    models = [bv.fit(images[n:], labels[n:], config=config, seed=n) for n in (0, 9)]
    both = stack([model.without_record() for model in models])
    judged = jax.vmap(lambda model: model.judge(NEW[0]))(both)
    wanted = [model.novelty(NEW[:1])[0] for model in models]
    np.testing.assert_allclose(judged.novelty, wanted, atol=1e-3)


def test_a_config_that_is_changed_while_traced_or_stacked_keeps_each_models_own():
    models = [of_one_size(0), of_one_size(1, theta=3, c=0.5)]

    def changed(model):
        changes = {"coding.neighbors": 2, "classifier.c": 10}
        return dataclasses.replace(model, config=changes)

    both = stack([model.without_record() for model in models])
    for index, model in enumerate(models):
        for copy in (jax.jit(changed)(model), pick(changed(both), index)):
            assert copy.config.to_dict() == changed(model).config.to_dict()
            np.testing.assert_allclose(copy(NEW[0]), changed(model)(NEW[0]), atol=1e-5)
