"""What a release offered still works, and what it stored still opens."""

import dataclasses
import importlib
import json
import pickle

import numpy as np
import pytest

import bvwc_jax
import bvwc_jax.sklearn
from bvwc_jax.configs.values import from_json
from tests.helpers import (
    RELEASED,
    released,
    released_images,
    small_accurate,
    small_config,
    textures,
)
from tests.released.record import parameters

ANSWERS = json.loads((RELEASED / "answers.json").read_text())
INTERFACES = {
    version: json.loads((RELEASED.with_name(version) / "interface.json").read_text())
    for version in ("v1", "v2", "v3")
}
# Names that no released manual showed. Of a class, it is the constructor.
UNDOCUMENTED = {
    "Descriptor.trunk",
    "Encoder",
    "Encoder.dials",
    "Encoder.stamp",
    "Encoder.tree_flatten_with_keys",
    "Encoder.tree_unflatten",
    "Model",
    "Model.kernel",
    "Model.tree_flatten_with_keys",
    "Model.tree_unflatten",
    "Model.encoder",
    "Model.deciders",
}
# CHANGELOG.md has the upgrade steps. The default preset of these is now auto.
CHANGED_FLAGS = {"group_duplicates"}
NOW_AUTO = {
    "fit",
    "VisualWordsClassifier",
    "bvwc_jax.cli.train",
    "bvwc_jax.cli.crossval",
}
IMAGES = released_images()
# The only values that a preset has changed since. Those of the papers never change.
RETUNED = {
    ("v1", "fast"): {
        "image.min_side",
        "descriptor.patch_sizes",
        "transform.whiten_dim",
        "transform.whiten_strength",
        "codebook.size",
    },
    ("v1", "accurate"): {
        "channels.curvature.descriptor.patch_sizes",
        "channels.curvature.codebook.size",
        "classifier.c_grid",
    },
    ("v3", "auto"): {
        "codebook.size",
        "codebook.words_per_class",
        "codebook.samples_per_word",
        "codebook.iterations",
        "projection.steps",
        *(
            f"channels.{name}.codebook.{key}"
            for name in ("texture", "shape", "color", "palette")
            for key in ("samples", "iterations")
        ),
    },
    ("v2", "normal"): {
        "codebook.iterations",
        "descriptor.patch_sizes",
        "image.max_side",
        "pooling.method",
    },
    ("v2", "normal_pretrained"): {
        "codebook.iterations",
        "descriptor.patches",
        "image.max_side",
        "image.min_side",
        "pooling.method",
        "pooling.strangest",
    },
}


@pytest.mark.parametrize("name", ANSWERS)
def test_a_model_opens_whole_and_again_in_todays_format(name, tmp_path):
    (first := released(name)).save(tmp_path / "model.npz")
    stored, wanted = dict(np.load(RELEASED / f"{name}.npz")), ANSWERS[name]
    header = json.loads(stored.pop("header").item())
    model = bvwc_jax.load(tmp_path / "model.npz")
    np.testing.assert_allclose(model.scores(IMAGES), wanted["scores"], atol=1e-4)
    np.testing.assert_array_equal(first.scores(IMAGES), model.scores(IMAGES))
    assert model.predict(IMAGES) == wanted["labels"]
    if "probabilities" in wanted:
        np.testing.assert_allclose(
            model.predict_proba(IMAGES), wanted["probabilities"], atol=1e-4
        )
    np.testing.assert_equal(
        {k: x for k, x in np.load(tmp_path / "model.npz").items() if k != "header"},
        stored,
    )
    assert model.diagnostics == header["diagnostics"]
    for key, value in from_json(header["config"]).items():
        assert first.config[key] == value
        assert key.startswith("runtime.") or model.config[key] == value


@pytest.mark.parametrize(
    ("name", "image", "scores"),
    [
        ("model_v1", "image.png", "scores_v1.txt"),
        ("channels_v1", "color.png", "channels_scores_v1.txt"),
    ],
)
def test_the_first_files_still_give_their_scores(name, image, scores):
    wanted = np.loadtxt(RELEASED / scores, ndmin=2)
    np.testing.assert_allclose(
        released(name).scores(RELEASED / image), wanted, atol=1e-4
    )


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_pickled_estimators_give_their_answers():
    old = pickle.loads((RELEASED / "estimators.pickle").read_bytes())
    for each in (old, pickle.loads(pickle.dumps(old))):
        np.testing.assert_allclose(
            each["classifier"].decision_function(IMAGES), old["scores"], atol=1e-4
        )
        np.testing.assert_allclose(
            each["transformer"].transform(IMAGES), old["features"], atol=1e-4
        )
    assert old["neighbors"].indices.tolist() == [[0], [1]]


@pytest.mark.parametrize("version", INTERFACES)
def test_every_call_still_binds_as_it_did(version):
    for name, old in INTERFACES[version]["names"].items():
        owner, _, member = name.partition(".")
        value = getattr(bvwc_jax.sklearn if "VisualWords" in owner else bvwc_jax, owner)
        if name not in UNDOCUMENTED:
            value = getattr(value, member) if member else value
            new = parameters(value) if callable(value) else []
            if name in NOW_AUTO and version != "v3":
                old = json.loads(json.dumps(old).replace("'bvwc'", "'auto'"))
            assert new[: len(old)] == old, name
            assert all(default is not None for *_, default in new[len(old) :]), name


@pytest.mark.parametrize("version", INTERFACES)
def test_every_flag_and_config_key_keeps_its_default(version):
    for main, flags in INTERFACES[version]["flags"].items():
        values = importlib.import_module(main).FLAGS
        changed = {name for name in flags if values[name].default != flags[name]}
        wanted = CHANGED_FLAGS & flags.keys()
        wanted |= {"config"} if main in NOW_AUTO else set()
        assert changed == (set() if version == "v3" else wanted)
    for preset, old in INTERFACES[version]["configs"].items():
        old = from_json(old)
        today, rebuilt = bvwc_jax.get_config(preset), bvwc_jax.get_config("bvwc", old)
        assert {key: rebuilt[key] for key in old} == old
        changed = {key for key in old if today[key] != old[key]}
        balanced = {key for key in old if key == "classifier.balance" and not old[key]}
        assert changed == RETUNED.get((version, preset), set()) | balanced


@pytest.mark.parametrize(("preset", "side"), [("fast", 28), ("accurate", 32)])
def test_a_retuned_preset_still_takes_the_small_images_that_it_did(preset, side):
    config = small_accurate() if preset == "accurate" else small_config(preset)
    changes = {"image.max_side": side, "choose.positions": (), "choose.views": False}
    config = bvwc_jax.get_config(config, {"image.max_side": 100})
    model = bvwc_jax.fit(*textures(4, 0), config=bvwc_jax.get_config(config, changes))
    assert model.predict(textures(4, 0)[0]) == list(textures(4, 0)[1])


def test_only_those_presets_shrink_their_patches():
    with pytest.raises(bvwc_jax.InputError, match="max_side"):
        bvwc_jax.get_config("llc", {"image.max_side": 32, "descriptor.patch_sizes": 40})


def test_a_copy_can_still_be_given_other_attributes():
    model = released("bvwc")
    names = [name for name, *_ in INTERFACES["v1"]["names"]["Model"]]
    copy = dataclasses.replace(model, **{name: getattr(model, name) for name in names})
    features, scores = model.encode(IMAGES), model.scores(IMAGES)
    np.testing.assert_array_equal(copy.scores(IMAGES), scores)
    weights, bias = model.classifier.weights, model.classifier.bias
    np.testing.assert_allclose(features @ weights + bias, scores, atol=1e-5)
    reverse = model.vocabulary._replace(words=model.vocabulary.words[::-1])
    np.testing.assert_allclose(
        dataclasses.replace(model, vocabulary=reverse)
        .encode(IMAGES)
        .reshape(3, 21, 48),
        features.reshape(3, 21, 48)[..., ::-1],
        atol=1e-5,
    )
