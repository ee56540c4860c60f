import shutil

import numpy as np
import pytest
from PIL import Image

import bvwc_jax
from bvwc_jax import InputError
from bvwc_jax.configs.presets import PRESETS
from bvwc_jax.configs.sections import Runtime
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.runtime.image_validation import ImageValidator
from bvwc_jax.training import sampling
from tests.helpers import LATER_PRESETS, small_config, textures

IMAGES, LABELS = textures(6, 0)
NEW_IMAGES, NEW_LABELS = textures(5, 1)


def fit(preset="bvwc", *, labels=LABELS, **sections):
    return bvwc_jax.fit(IMAGES, labels, config=small_config(preset, **sections))


def accuracy(model):
    return np.mean(np.array(model.predict(NEW_IMAGES)) == NEW_LABELS)


@pytest.mark.parametrize(
    ("preset", "sections"),
    [
        *(
            (preset, {})
            for preset in PRESETS
            if preset not in ("accurate", *LATER_PRESETS)
        ),
        ("bvwc", {"projection": {"method": "first_level_search"}}),
        ("lsac", {"codebook": {"pca_dim": 16}}),
        ("llc", {"codebook": {"subspaces": 3}}),
        ("llc", {"codebook": {"optimize": True}}),
        ("spm_kernel", {"classifier": {"kernel": "chi_square"}}),
    ],
    ids=str,
)
def test_every_method_learns_saves_and_explains(preset, sections, tmp_path):
    fit(preset, **sections).save(tmp_path / "model.npz")
    model = bvwc_jax.load(tmp_path / "model.npz")
    assert model.diagnostics["svm_converged"]
    assert accuracy(model) >= 0.7  # Chance is a third.
    why = bvwc_jax.explain(model, NEW_IMAGES[0], "rings")
    score = model.scores(NEW_IMAGES[0])[0, 1]
    assert why.contributions.sum() + why.bias == pytest.approx(score, abs=1e-4)


@pytest.mark.slow
def test_two_classes_of_five_images_with_the_default_preset(caplog):
    images, labels = textures(5, 0, ("dots", "stripes"))
    model = bvwc_jax.fit(images, labels)
    new_images, new_labels = textures(5, 1, ("dots", "stripes"))
    assert model.predict(images) == labels
    assert np.mean(np.array(model.predict(new_images)) == new_labels) >= 0.8
    assert f"using {model.config.codebook.size}" in caplog.text


@pytest.mark.slow
def test_images_of_one_patch_each():
    images = list(np.random.default_rng(0).random((2, 9, 9)))
    assert np.isfinite(bvwc_jax.fit(images, [0, 1]).scores(images)).all()


def test_a_seed_fixes_the_result(model, data):
    again, other = (
        bvwc_jax.fit(data, config=small_config(), seed=seed) for seed in (0, 1)
    )
    np.testing.assert_array_equal(again.classifier.weights, model.classifier.weights)
    assert not np.allclose(other.vocabulary.words, model.vocabulary.words)


def test_features_past_the_budget_are_streamed_from_disk(
    model, data, caplog, monkeypatch
):
    monkeypatch.setattr("bvwc_jax.training.solvers._BLOCK_BYTES", 1)
    config = small_config(runtime={"memory_gb": 1e-5}, classifier={"tolerance": 1e-6})
    streamed = bvwc_jax.fit(data, config=config)
    assert "features go to" in caplog.text
    assert streamed.diagnostics["svm_solver"] == "primal"
    np.testing.assert_allclose(
        streamed.scores(NEW_IMAGES), model.scores(NEW_IMAGES), atol=5e-3
    )
    with pytest.raises(InputError, match="memory_gb"):
        fit("spm_kernel", runtime={"memory_gb": 1e-5})


def test_the_cache_is_keyed_by_content_and_config(data, tmp_path, monkeypatch):
    root = shutil.copytree(data / "train", tmp_path / "data")

    def weights(workdir=tmp_path / "work", **sections):
        return bvwc_jax.fit(
            root, config=small_config(**sections), workdir=workdir
        ).classifier.weights

    first = weights()
    with monkeypatch.context() as patch:
        patch.delattr(sampling, "draw")
        np.testing.assert_array_equal(weights(), first)
    for path in (tmp_path / "work" / "cache").iterdir():
        path.write_bytes(path.read_bytes()[:100])
    np.testing.assert_array_equal(weights(), first)
    for changed in ({"coding": {"theta": 2}}, {"projection": {"margin": 0.5}}):
        np.testing.assert_array_equal(weights(**changed), weights(None, **changed))
    shutil.copy(data / "test/dots/00.png", root / "dots/00.png")
    np.testing.assert_array_equal(weights(), weights(None))
    assert not np.array_equal(weights(), first)


def test_warns_when_the_svm_has_not_converged(caplog):
    model = fit(classifier={"solver": "primal", "max_iterations": 1})
    assert not model.diagnostics["svm_converged"]
    assert "has not converged" in caplog.text


def test_c_is_chosen_and_probabilities_are_calibrated(model):
    chosen = fit(classifier={"c_grid": (1e-3, 1, 100), "calibrate": True, "folds": 3})
    losses = {t["c"]: t["loss"] for t in chosen.diagnostics["cross_validation"]}
    assert losses[chosen.config.classifier.c] == min(losses.values()) < losses[1e-3]
    probabilities = chosen.predict_proba(NEW_IMAGES)
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    np.testing.assert_array_equal(
        probabilities.argmax(1), chosen.scores(NEW_IMAGES).argmax(1)
    )
    with pytest.raises(InputError, match="not probabilities"):
        model.predict_proba(NEW_IMAGES)
    with pytest.raises(InputError, match="only one of dots"):
        bvwc_jax.fit(
            IMAGES, LABELS, groups=LABELS, config={"classifier.calibrate": True}
        )


def test_labels_keep_their_type_and_may_be_several():
    numbers = np.repeat([30, 4, 100], 6)
    assert fit(labels=numbers).predict(IMAGES) == numbers.tolist()
    sets = [[label] if label == "dots" else ["lines", label] for label in LABELS]
    model = fit(labels=sets)
    assert model.predict(IMAGES) == sets
    assert bvwc_jax.evaluate(model, IMAGES, sets).metrics["mean_average_precision"] == 1


def test_all_bad_files_are_named_at_once_or_skipped(data, tmp_path, caplog):
    root = shutil.copytree(data / "train", tmp_path / "data")
    (root / "dots/empty.jpg").touch()
    (root / "rings/text.png").write_text("not a picture")
    pages = [Image.fromarray(image) for image in IMAGES[:2]]
    pages[0].save(root / "dots/pages.tif", save_all=True, append_images=pages[1:])
    pages[0].save(root / "rings/copy.bmp")
    with pytest.raises(
        InputError, match=r"(?s)empty.jpg: the file is empty.*text.png: not an"
    ):
        bvwc_jax.fit(root)
    model = bvwc_jax.fit(root, config=small_config(), skip_unreadable=True)
    assert (model.diagnostics["images"], len(model.diagnostics["skipped"])) == (34, 2)
    assert f"first page is used of {root / 'dots/pages.tif'}" in caplog.text
    assert (
        f"labels: {root / 'dots/pages.tif'} = {root / 'rings/copy.bmp'}" in caplog.text
    )


def test_a_ready_codebook_is_used_as_it_is(tmp_path):
    words = fit("llc").vocabulary.words
    np.save(tmp_path / "words.npy", words)
    model = bvwc_jax.fit(IMAGES, LABELS, config="llc", codebook=tmp_path / "words.npy")
    np.testing.assert_array_equal(model.encode(IMAGES), bvwc_jax.encode(IMAGES, words))
    for config, codebook, message in [
        ("bvwc", words, "no projection"),
        ("llc", words[:, :9], "shape"),
    ]:
        with pytest.raises(InputError, match=message):
            bvwc_jax.fit(IMAGES, LABELS, config=config, codebook=codebook)


def test_faint_copies_are_copies_but_blank_images_are_not():
    faint, blank = IMAGES[0] // 64, 0 * IMAGES[0]
    inspection = ImageValidator(
        [faint, faint, blank, blank], Preprocessing(300), Runtime(), True
    )
    identities = inspection.finish(False).identities
    assert (identities[0] == identities[1], identities[2] == identities[3]) == (
        True,
        False,
    )


def test_warns_when_the_spectral_embedding_loses_words(caplog):
    fit()
    assert "embedding lost" not in caplog.text
    fit(transform={"whiten_dim": 128})
    assert "embedding lost" in caplog.text


def test_a_dataset_made_of_numpy_values_is_checked_saved_and_explained(tmp_path):
    targets = bvwc_jax.Dataset.from_labels(IMAGES, LABELS).targets
    for classes, typed in [(np.arange(3), 2), (np.array(["a", "b", "é"]), "e\u0301")]:
        dataset = bvwc_jax.Dataset(IMAGES, classes, targets, np.arange(18))
        bvwc_jax.fit(dataset, config=small_config()).save(tmp_path / "model.npz")
        model = bvwc_jax.load(tmp_path / "model.npz")
        assert bvwc_jax.explain(model, IMAGES[0], typed).label == classes[2]
    with pytest.raises(InputError, match=r"targets of shape \(3, 18\)"):
        bvwc_jax.Dataset(IMAGES, classes, targets.T)
