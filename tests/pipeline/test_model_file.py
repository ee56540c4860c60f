import json

import numpy as np
import pytest

import bvwc_jax
from bvwc_jax import InputError
from bvwc_jax.configs import presets
from tests.helpers import ROOT, run_python


def test_a_new_process_gives_the_same_scores(model, model_path, data):
    script = (
        "import sys, bvwc_jax; model = bvwc_jax.load(sys.argv[1]);"
        "print(model.scores(sys.argv[2]).tolist())"
    )
    found = json.loads(run_python("-c", script, model_path, data / "test"))
    np.testing.assert_array_equal(found, model.scores(data / "test"))


def test_later_defaults_do_not_change_a_saved_model(model, model_path, monkeypatch):
    monkeypatch.setitem(presets.DEFAULTS["coding"], "theta", 1.0)
    loaded = bvwc_jax.load(model_path)
    assert loaded.config.to_dict() == model.config.to_dict()
    assert loaded.training_hashes == model.training_hashes
    assert loaded.diagnostics == model.diagnostics


@pytest.mark.parametrize(
    ("file", "image", "scores"),
    [
        ("model_v1.npz", "image.png", "scores_v1.txt"),
        ("channels_v1.npz", "color.png", "channels_scores_v1.txt"),
    ],
)
def test_a_stored_file_still_gives_its_scores(file, image, scores):
    stored = ROOT / "tests" / "pipeline" / "stored"
    found = bvwc_jax.load(stored / file).scores(stored / image)
    np.testing.assert_allclose(found, np.loadtxt(stored / scores, ndmin=2), atol=1e-4)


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
