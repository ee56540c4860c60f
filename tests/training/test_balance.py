import numpy as np
import pytest

import bvwc_jax
from bvwc_jax.training.scoring import mean_class_accuracy
from tests.helpers import small_config, textures

SIZES = [60, 30, 8, 4]
SQUARES = {"classifier.loss": "least_squares"}
BALANCE = {"classifier.balance": True}


def clouds(sizes, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    points = np.random.default_rng(seed).normal(size=(len(labels), 1000))
    points[np.arange(len(labels)), labels] += 6
    return points / np.linalg.norm(points, axis=1, keepdims=True), labels


@pytest.mark.parametrize("loss", ["least_squares", "squared_hinge"])
def test_rare_classes_gain_and_the_record_says_how(loss):
    test, truth = clouds([100] * 4, 1)
    plain, balanced = (
        bvwc_jax.fit_classifier(
            *clouds(SIZES, 0), config={"classifier": {"loss": loss, "balance": x}}
        )
        for x in (False, True)
    )
    before, after = (
        mean_class_accuracy(x.scores(test), np.eye(4)[truth]) for x in (plain, balanced)
    )
    assert after > before + 0.1
    gains = np.array(balanced.diagnostics["class_gains"])
    assert (np.diff(gains) > 0).all()
    np.testing.assert_allclose(
        balanced.scores(test) + 1, (plain.scores(test) + 1) * gains, atol=1e-5
    )


@pytest.mark.parametrize(
    ("sizes", "changes"),
    [
        ([8] * 4, {}),
        (SIZES, {"classifier.calibrate": True}),
        (SIZES, {"classifier.positive": "3", "classifier.recall": 0.5}),
    ],
)
def test_it_leaves_even_classes_probabilities_and_thresholds_alone(sizes, changes):
    features, labels = clouds(sizes, 0)
    plain, balanced = (
        bvwc_jax.fit_classifier(features, labels, config=SQUARES | changes | x)
        for x in ({"classifier.balance": False}, {})
    )
    np.testing.assert_array_equal(balanced.scores(features), plain.scores(features))


def test_weights_keep_it_on_and_a_lone_image_gains_no_more_than_the_rarest_class():
    config = SQUARES | BALANCE | {"classifier.class_weights": "balanced"}
    fitted = bvwc_jax.fit_classifier(*clouds([*SIZES, 1], 0), config=config)
    gains = fitted.diagnostics["class_gains"]
    assert gains[4] == gains[3] > gains[2]


def test_with_nothing_to_hold_out_the_gain_is_the_root_of_rarity():
    gains = bvwc_jax.fit_classifier(*clouds([9, 1], 0)).diagnostics["class_gains"]
    assert gains[1] / gains[0] == pytest.approx(3)


def test_classes_that_are_told_apart_without_it_get_no_gain():
    labels = np.repeat([0, 1], [30, 5])
    features = np.eye(2)[labels] + np.random.default_rng(0).normal(0, 0.01, (35, 2))
    fitted = bvwc_jax.fit_classifier(features, labels, config=SQUARES | BALANCE)
    assert "class_gains" not in fitted.diagnostics


def test_a_models_gains_are_in_its_file_and_not_in_a_later_model(tmp_path, monkeypatch):
    monkeypatch.setattr("bvwc_jax.training.class_balance._POWERS", (0.5,))
    images, labels = textures(8, 0)
    config = small_config("vlad", classifier={"balance": True})
    bvwc_jax.fit(images[5:], labels[5:], config=config).save(tmp_path / "model.npz")
    model = bvwc_jax.load(tmp_path / "model.npz")
    gains = model.diagnostics["class_gains"]
    assert max(gains) / min(gains) == pytest.approx((8 / 3) ** 0.5)
    plain = bvwc_jax.fit(
        images[5:],
        labels[5:],
        config=small_config("vlad", classifier={"balance": False}),
    )
    np.testing.assert_allclose(
        model.scores(images) + 1, (plain.scores(images) + 1) * gains, atol=1e-4
    )
    assert "class_gains" not in bvwc_jax.fit(images, labels, encoder=model).diagnostics
