"""Every kind of model is an ordinary frozen pytree."""

import dataclasses
import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bvwc_jax as bv
from tests.helpers import RELEASED, textures

STORED = {
    "bvwc": "v1/bvwc",
    "llc": "v1/llc",
    "kernel svm": "v2/kernel",
    "threshold": "v2/threshold",
    "multi-label": "v2/multilabel",
    "old detector": "v2/detector",
    "auto": "v3/auto",
    "maps": "v3/maps",
    "tiles": "v3/tiles",
    "encoder": "v3/encoder",
}
KINDS = [*STORED, "stackable"]
PIXELS = np.float32(textures(1, 5, ("rings",))[0][0][:60, :64, None] / [255, 300, 400])


def opened(kind):
    if kind == "stackable":  # As those of `train` are.
        return opened("bvwc").without_record()
    return bv.load(RELEASED.parent / f"{STORED[kind]}.npz")


def changed_at_random(model, seed):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: x * np.float32(rng.uniform(0.5, 1)), model)


def described(model):
    """All that is not an array."""
    hashes = getattr(model, "training_hashes", None)
    return model.config.to_dict(), model.diagnostics, hashes, repr(model)


@pytest.mark.parametrize("kind", KINDS)
def test_flattening_and_unflattening_change_nothing_whatever_the_leaves(kind):
    leaves, structure = jax.tree.flatten(opened(kind))
    gc.collect()  # Nothing but these two may be needed.
    assert described(structure.unflatten(leaves)) == described(opened(kind))
    assert structure == jax.tree.structure(opened(kind))
    rng = np.random.default_rng(0)
    makers = [object, str, int, float, bool, lambda: np.ones(3), lambda: jnp.ones(())]
    for _ in range(5):
        others = [makers[rng.integers(len(makers))]() for _ in leaves]
        again, same = jax.tree.flatten(structure.unflatten(others))
        assert same == structure
        assert all(x is y for x, y in zip(again, others, strict=True))


@pytest.mark.parametrize("kind", KINDS)
def test_a_function_of_a_model_gives_the_same_under_jit(kind):
    def function(model):
        return model(PIXELS), model

    jitted = jax.jit(function)
    halved = jax.tree.map(lambda x: x / 2, opened(kind))
    for model in (opened(kind), halved, changed_at_random(opened(kind), 0)):
        answer, returned = jitted(model)
        np.testing.assert_allclose(answer, model(PIXELS), 1e-4, 1e-5)
        assert described(returned) == described(model)
    streamed = halved.encode(PIXELS) if kind == "encoder" else halved.scores(PIXELS)
    np.testing.assert_allclose(streamed[0], halved(PIXELS), 1e-3, 1e-3)


def test_jit_never_hands_back_another_models_record():
    first, same = opened("bvwc"), jax.jit(lambda model: model)
    others = [
        dataclasses.replace(first, diagnostics={"note": 1}),
        dataclasses.replace(first, config={"runtime.threads": 1}),
    ]
    for model in (first, *others):
        assert described(same(model)) == described(model)


def test_a_setting_can_be_replaced_by_a_traced_value():
    def score(theta):
        return dataclasses.replace(model, config={"coding.theta": theta})(PIXELS)[0]

    model = opened("bvwc")
    assert jax.jit(score)(3.0) == pytest.approx(float(score(3.0)), abs=1e-5)
    slope = float(score(3.05) - score(2.95)) / 0.1
    assert abs(slope) > 1e-3 and jax.grad(score)(3.0) == pytest.approx(slope, rel=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_every_leaf_has_its_true_gradient(kind):
    """Along a random direction of each leaf in turn, against finite differences."""
    leaves, structure = jax.tree.flatten(opened(kind))
    paths = [
        jax.tree_util.keystr(x) for x, _ in jax.tree.leaves_with_path(opened(kind))
    ]
    rng = np.random.default_rng(0)

    @jax.jit
    def answer(leaves):
        model = structure.unflatten(leaves)
        said = [model(PIXELS)] if kind == "encoder" else model.judge(PIXELS)
        return sum(
            jnp.mean(x * jnp.cos(jnp.arange(x.shape[-1]))) if x.ndim else x
            for x in jax.tree.leaves(said)
        )

    def slope_of(place, direction, step):
        ends = [
            answer(
                [*leaves[:place], leaves[place] + x * direction, *leaves[place + 1 :]]
            )
            for x in (np.float32(step), np.float32(-step))
        ]
        return float(ends[0] - ends[1]) / (2 * step)

    gradients, moved = jax.jit(jax.grad(answer))(leaves), 0
    for place, (leaf, gradient) in enumerate(zip(leaves, gradients, strict=True)):
        direction = leaf * rng.uniform(-1, 2, np.shape(leaf)).astype(np.float32)
        wanted = float(np.vdot(gradient, direction))
        # An answer jumps where a patch changes its words, so some step may cross that.
        slopes = [slope_of(place, direction, step) for step in (1e-2, 1e-3, 1e-4, 2e-5)]
        noise = (
            2e-7 * (1 + abs(float(answer(leaves)))) / np.array([1e-2, 1e-3, 1e-4, 2e-5])
        )
        errors = np.abs(np.array(slopes) - wanted) - 0.05 * abs(wanted) - noise
        assert errors.min() <= 0, (paths[place], wanted, slopes)
        if "coding.theta" in paths[place]:
            assert wanted and abs(wanted - slopes[0]) < 0.05 * abs(wanted) + noise[0]
        moved += abs(wanted) > 1e-4
    assert moved


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_changes_a_model_in_place(kind):
    model = opened(kind)
    before, wanted = model(PIXELS), described(opened(kind))
    settings = model.config
    settings.coding.theta, settings.pooling.power = 0.5, 0.3
    model.config.runtime.threads = 1
    model.diagnostics["images"] = -1
    model.diagnostics.get("skipped", []).append("an image")
    other = dataclasses.replace(model, config={"descriptor.contrast_threshold": 500})
    features = [getattr(x, "encoder", x)(PIXELS) for x in (model, other)]
    assert not np.allclose(*features)
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.record = other.record
    with pytest.raises(TypeError, match="dataclasses.replace"):
        model.record.asked["coding.theta"] = 0.5
    assert described(model) == wanted
    np.testing.assert_array_equal(model(PIXELS), before)
