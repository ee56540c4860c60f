"""Encoders alone, classifiers alone, and descriptors that the user computed."""

import pickle
import shutil

import jax
import numpy as np
import pytest

import bvwc_jax as bv
from bvwc_jax import InputError
from bvwc_jax.training import sampling
from tests.helpers import small_config, textures

IMAGES, LABELS = textures(6, 0)


def test_an_encoder_needs_no_labels_and_is_the_one_that_fit_learns(tmp_path):
    encoder = bv.fit_encoder(IMAGES, config=small_config("llc"))
    encoder.save(tmp_path / "encoder.npz")
    wanted = bv.fit(IMAGES, LABELS, config=small_config("llc")).encode(IMAGES)
    for each in (
        bv.load(tmp_path / "encoder.npz"),
        pickle.loads(pickle.dumps(encoder)),
    ):
        assert isinstance(each, bv.Encoder)
        np.testing.assert_array_equal(each.encode(IMAGES), wanted)


def test_labels_are_taken_from_folders_only_where_they_are_needed(data, model, caplog):
    np.testing.assert_array_equal(
        bv.fit_encoder(data, config=small_config()).vocabulary.words,
        model.vocabulary.words,
    )
    for images in (IMAGES, data / "train" / "dots"):
        with pytest.raises(InputError, match="needs labels"):
            bv.fit_encoder(images, config=small_config())
    choosing = small_config("llc", choose={"positions": (0, 1)}, finetune={"epochs": 1})
    encoder = bv.fit_encoder(data, config=choosing)
    assert encoder.diagnostics["images"] == 32  # Not the test folder.
    assert not {"chosen", "finetune_loss"} & encoder.diagnostics.keys()
    assert "keeping the config's" in caplog.text


def test_adding_a_class_refits_only_the_classifier(data, tmp_path, monkeypatch):
    root = shutil.copytree(data / "train", tmp_path / "data")
    shutil.rmtree(root / "rings")
    first = bv.fit(root, config=small_config(classifier={"c": 3}))
    first.save(tmp_path / "first.npz")
    monkeypatch.delattr(sampling, "draw")
    second = bv.fit(data, encoder=tmp_path / "first.npz")
    np.testing.assert_array_equal(second.encode(IMAGES), first.encode(IMAGES))
    assert (len(second.classes), second.config.classifier.c) == (4, 3)
    assert bv.evaluate(second, data).metrics["per_class"][2]["recall"] >= 0.75
    third = bv.fit(data / "test", encoder=first, config={"classifier.c": 1})
    assert (third.config.classifier.c, first.config.classifier.c) == (1, 3)
    assert bv.evaluate(third, root).metrics["trained_on"] == 24  # By the encoder.
    with pytest.raises(InputError, match="not both"):
        bv.fit(data, encoder=first, codebook=np.ones((9, 128)))


def test_a_classifier_alone_is_that_of_fit(model, data):
    dataset = bv.read_dataset(data)
    features = model.encode(dataset.images)
    for labels in (dataset, [path.parent.name for path in dataset.images]):
        fitted = bv.fit_classifier(features, labels)
        assert fitted.classes == model.classes
        np.testing.assert_allclose(
            fitted.scores(features), model.scores(dataset.images), atol=1e-5
        )
    with pytest.raises(InputError, match="finite"):
        bv.fit_classifier(features * np.nan, dataset)


def blobs(count, seed):
    """Both classes have the same descriptors, and differ in where those lie."""
    rng, images = np.random.default_rng(seed), []
    for index in range(count):
        positions = rng.uniform(0, (50, 80), (rng.integers(33, 64), 2))
        lit = (positions[:, 1] < 40) == index % 2
        descriptors = rng.normal(size=(len(lit), 7)) / 4 + lit[:, None]
        images.append(bv.LocalFeatures(descriptors, positions, (50, 80)))
    return images, ["right", "left"] * (count // 2)


def test_a_users_own_descriptors_are_coded_pooled_and_classified(tmp_path):
    config = bv.get_config("lsac", {"codebook.size": 8})
    images, labels = blobs(10, 0)
    images[0] = empty = bv.LocalFeatures(np.zeros((0, 7)), np.zeros((0, 2)), (50, 80))
    bv.fit(images, labels, config=config).save(tmp_path / "model.npz")
    model, (images, labels) = bv.load(tmp_path / "model.npz"), blobs(20, 1)
    assert model.predict(images) == labels

    image, words = images[0], model.vocabulary.words
    codes = bv.soft_assignment(image.descriptors, words)
    wanted = bv.spatial_pyramid(codes, image.positions, image.size, len(words))
    np.testing.assert_allclose(model.encode(image)[0], wanted, atol=1e-5)
    padded = bv.LocalFeatures(
        np.r_[np.full((1, 7), np.nan), image.descriptors],
        np.r_[[[0, 0]], image.positions],
        image.size,
        np.arange(1 + len(image.positions)) > 0,
    )
    np.testing.assert_allclose(jax.jit(model.encoder)(padded), wanted, atol=1e-5)
    np.testing.assert_allclose(model.encode(padded)[0], wanted, atol=1e-5)
    assert not model.encode(empty).any()
    why = bv.explain(model, image)
    assert why.heatmap().sum() + why.bias == pytest.approx(why.score, abs=1e-4)

    for wrong, message in [
        (IMAGES[0], "takes LocalFeatures, not pixels"),
        (
            bv.LocalFeatures(image.descriptors[:, :3], image.positions, (50, 80)),
            r"\[n, 7\]",
        ),
        (
            bv.LocalFeatures(image.descriptors, image.positions[:, ::-1], (50, 80)),
            "row, column",
        ),
        (
            bv.LocalFeatures(image.descriptors * np.nan, image.positions, (50, 80)),
            "NaN",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict(wrong)
