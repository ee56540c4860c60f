"""What release 2fc04ec stored still gives its answers."""

import json
import pickle
import shutil

import numpy as np
import pytest

import bvwc_jax
from bvwc_jax.configs.values import from_json
from tests.helpers import RELEASED, leak_figures
from tests.released.record import answers, leak_test

STORED = RELEASED.with_name("v3")
ANSWERS = json.loads((STORED / "answers.json").read_text())
with np.load(STORED / "images.npz") as stored:
    SEEN, IMAGES = stored["seen"], [stored[f"arr_{row}"] for row in range(6)]


def both_ways(name, folder):
    """As it was stored, and after it has been saved again."""
    (first := bvwc_jax.load(STORED / f"{name}.npz")).save(folder / "again.npz")
    return first, bvwc_jax.load(folder / "again.npz")


@pytest.mark.parametrize("name", ANSWERS)
def test_a_model_opens_whole(name, tmp_path):
    header = json.loads(np.load(STORED / f"{name}.npz")["header"].item())
    settings = from_json(header["config"]) | from_json(header["settled"])
    for model in both_ways(name, tmp_path):
        said = answers(model, IMAGES)
        assert said.keys() == ANSWERS[name].keys()
        for key, wanted in ANSWERS[name].items():
            if key in ("labels", "known"):
                assert said[key] == wanted
            else:
                np.testing.assert_allclose(said[key], wanted, 1e-3, 1e-3, err_msg=key)
        assert model.diagnostics == header["diagnostics"]
        assert {key: model.config[key] for key in settings} == settings


def test_signatures_and_groups_name_the_same_leaks(tmp_path):
    wanted = json.loads((STORED / "leaks.json").read_text())
    for model in both_ways("signed", tmp_path):
        metrics = bvwc_jax.evaluate(model, leak_test([SEEN, *IMAGES])).metrics
        assert leak_figures(metrics) == leak_figures(wanted)


def test_an_encoder_gives_its_features(tmp_path):
    for encoder in both_ways("encoder", tmp_path):
        wanted = np.load(STORED / "features.npy")
        np.testing.assert_allclose(encoder.encode(IMAGES), wanted, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_pickles_give_their_answers():
    old = pickle.loads((STORED / "estimators.pickle").read_bytes())
    for each in (old, pickle.loads(pickle.dumps(old))):
        for key, given in {
            "scores": each["classifier"].decision_function(IMAGES),
            "probabilities": each["classifier"].predict_proba(IMAGES),
            "features": each["transformer"].transform(IMAGES),
            "fitted_scores": each["fitted"].scores(np.load(STORED / "features.npy")),
        }.items():
            np.testing.assert_allclose(given, old[key], atol=1e-4, err_msg=key)
        wanted = ANSWERS["trained"]["scores"]
        np.testing.assert_allclose(each["model"].scores(IMAGES), wanted, atol=1e-4)
        assert each["model"].config.classifier.c == 0.5
        assert isinstance(each["svm"], bvwc_jax.Svm)


def test_an_index_finds_the_same_and_encodes_nothing_again(tmp_path, monkeypatch):
    for name in ("index", "photos"):
        shutil.copytree(STORED / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    queries = [image[4:, 3:] for image in IMAGES[::5]]
    found = bvwc_jax.open_index("index").search(queries, top=3)
    wanted = json.loads((STORED / "hits.json").read_text())
    for hits, old in zip(found, wanted, strict=True):
        assert [str(hit.image) for hit in hits] == [name for name, _ in old]
        scores = [score for _, score in old]
        assert [hit.score for hit in hits] == pytest.approx(scores, abs=0.02)
    assert bvwc_jax.build_index((), "index").last_update[:3] == (0, 6, 0)


@pytest.mark.parametrize(
    ("module", "name"),
    [("data.dataset", "Dataset"), ("heads.mapper", "Mapper"), ("heads.dual", "Svm")],
)
def test_a_pickle_finds_a_class_under_its_former_module(module, name):
    found = pickle.loads(f"cbvwc_jax.{module}\n{name}\n.".encode())
    head = type(bvwc_jax.load(STORED / "maps.npz").head)
    assert found is getattr(bvwc_jax, name, head)
