import dataclasses
import json

import jax
import numpy as np
import pytest

import bvwc_jax
from bvwc_jax import InputError
from bvwc_jax.runtime import batching
from tests.helpers import reconfigured, run_python, small_config


def test_a_new_process_gives_the_same_scores(model, model_path, data):
    script = (
        "import sys, bvwc_jax; model = bvwc_jax.load(sys.argv[1]);"
        "print(model.scores(sys.argv[2]).tolist())"
    )
    scores = json.loads(run_python("-c", script, model_path, data / "test"))
    np.testing.assert_array_equal(scores, model.scores(data / "test"))


def test_later_defaults_do_not_change_a_saved_model(
    model, model_path, data, monkeypatch
):
    soft = bvwc_jax.Coder.registry["soft"]
    monkeypatch.setattr(soft.__dataclass_fields__["theta"], "default", 1.0)
    assert bvwc_jax.get_config().coding.theta == 1
    loaded = bvwc_jax.load(model_path)
    assert loaded.config.to_dict() == model.config.to_dict()
    assert loaded.training_hashes == model.training_hashes
    assert loaded.diagnostics == model.diagnostics
    assert jax.tree.structure(loaded) == jax.tree.structure(model)
    np.testing.assert_array_equal(
        loaded.scores(data / "test"), model.scores(data / "test")
    )


def test_the_config_is_a_record_and_the_runtime_is_not_saved(data, tmp_path, caplog):
    config = small_config(codebook={"samples_per_word": 2}, runtime={"threads": 1})
    asked = config.to_dict()
    model = bvwc_jax.fit(data, config=config)
    assert config.to_dict() == asked
    assert model.config.runtime.threads == 1
    assert model.config.codebook.size == len(model.vocabulary.words) < 48

    model.save(tmp_path / "model.npz")
    header = np.load(tmp_path / "model.npz")["header"].item()
    assert "runtime" not in header
    assert json.loads(header)["config"]["codebook"]["size"] == 48
    loaded = bvwc_jax.load(tmp_path / "model.npz")
    assert (loaded.config.runtime.threads, loaded.config.coding.theta) == (0, 10)
    assert loaded.config.codebook.size == model.config.codebook.size


def test_other_settings_are_saved(model_path, data, tmp_path):
    model = bvwc_jax.load(model_path)
    other = reconfigured(model, {"coding.theta": 1.0})
    wanted = other.scores(data / "test")
    assert abs(wanted - model.scores(data / "test")).max() > 0.01
    other.save(tmp_path / "model.npz")
    loaded = bvwc_jax.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.scores(data / "test"), wanted)
    encoder = dataclasses.replace(model.encoder, config={"coding.theta": 1.0})
    features = encoder.encode(data / "test")
    np.testing.assert_array_equal(features, loaded.encode(data / "test"))


def test_a_loaded_models_runtime_can_be_set(model_path, data, monkeypatch):
    model, sizes, stack = bvwc_jax.load(model_path), set(), batching.canvases
    monkeypatch.setattr(batching, "canvases", lambda *x: sizes.add(x[-1]) or stack(*x))
    dataclasses.replace(model, config={"runtime.batch_size": 4}).encode(data / "test")
    assert sizes == {4}


def test_what_could_not_be_loaded_is_not_saved(model, tmp_path):
    words = model.vocabulary.words
    for wrong in (words * np.nan, words[:, 1:], words[1:]):
        broken = dataclasses.replace(model, encoder=model.encoder.replace(words=wrong))
        with pytest.raises(InputError, match="Cannot save"):
            broken.save(tmp_path / "model.npz")
    assert not list(tmp_path.iterdir())


def test_cut_or_flipped_anywhere_it_is_refused_or_unchanged(
    model, model_path, tmp_path
):
    whole, path = model_path.read_bytes(), tmp_path / "damaged.npz"
    for place in np.random.default_rng(0).integers(0, len(whole), 40):
        path.write_bytes(whole[:place])
        with pytest.raises(InputError, match="damaged"):
            bvwc_jax.load(path)
        path.write_bytes(
            whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :]
        )
        try:
            loaded = bvwc_jax.load(path)
        except InputError:
            continue
        np.testing.assert_array_equal(
            loaded.classifier.weights, model.classifier.weights
        )


def test_missing_or_wrong_arrays_and_versions(model_path, tmp_path):
    arrays, path = dict(np.load(model_path)), tmp_path / "changed.npz"
    newer = json.dumps({**json.loads(arrays["header"].item()), "version": 99})
    cases = [
        ({k: v for k, v in arrays.items() if k != name}, "damaged") for name in arrays
    ]
    cases += [
        ({**arrays, n: arrays[n][1:]}, "damaged") for n in ("words", "weights", "bias")
    ]
    cases += [({**arrays, "bias": arrays["bias"] * np.nan}, "bias")]
    cases += [({**arrays, "header": newer}, "version 99")]
    for changed, message in cases:
        np.savez(path, **changed)
        with pytest.raises(InputError, match=message):
            bvwc_jax.load(path)


def test_a_failed_save_keeps_the_old_file(model, tmp_path, monkeypatch):
    def fail(file, **_):
        file.write(b"half")
        raise OSError("No space left on device")

    path = tmp_path / "model.npz"
    path.write_bytes(b"old")
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert [p.read_bytes() for p in tmp_path.iterdir()] == [b"old"]
