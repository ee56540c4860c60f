"""What users get with no setting."""

import numpy as np
import pytest

import bvwc_jax
from bvwc_jax.datasets.synthetic import dead_leaves
from bvwc_jax.heads import bounds
from bvwc_jax.training import scoring
from tests.helpers import SMALL, textures, tinted


@pytest.fixture(scope="module")
def by_colour():
    return bvwc_jax.fit(*tinted(6, 0))


def test_the_default_sees_colour(by_colour):
    images, labels = tinted(10, 1)
    assert by_colour.predict(images) == labels
    assert by_colour.vocabulary.projection.shape == (128, 32)


def test_novelty_sees_colour(by_colour):
    known = tinted(10, 1)[0]
    grey = [x @ np.array([0.299, 0.587, 0.114]) / 255 for x in known]
    blue = [np.clip(x[..., None] * [0.7, 1, 1.8], 0, 1) for x in grey]
    novelty = by_colour.novelty(known + blue)
    assert scoring.areas(novelty, np.arange(40) >= 20)["auc"] > 0.97


def test_small_images_are_enlarged_unless_a_size_is_given():
    images, labels = textures(4, 0)
    images = [image[::3, ::3][:28, :28] for image in images]
    config = bvwc_jax.get_config("auto", SMALL)
    chosen = bvwc_jax.fit(images, labels, config=config)
    assert chosen.config.image.min_side == 48
    assert chosen.config.descriptor.patch_sizes == (9, 14, 17)
    assert chosen.predict(images) == labels
    assert "color" not in (chosen.vocabulary.channels or {})
    assert not bvwc_jax.get_config(config, {"descriptor.stride": 2}).choose.scale


def test_images_beyond_those_that_choose_are_encoded_alike():
    images, labels = textures(8, 0)
    config = bvwc_jax.get_config("auto", SMALL | {"choose.images": 12})
    model = bvwc_jax.fit(images, labels, config=config)
    again = bvwc_jax.fit(images, labels, encoder=model)
    np.testing.assert_allclose(model.scores(images), again.scores(images), atol=1e-3)


@pytest.mark.parametrize(
    "changes",
    [
        {"codebook.size": 64},
        {"codebook.method": "kmeans", "codebook.subspaces": 2},
        {"codebook.method": "kmeans", "codebook.optimize": True},
        {"coding.method": "llc", "coding.constraint": "nonnegative"},
        {"coding.method": "sparse"},
        {"codebook.shortlist": 64},
        {"finetune.epochs": 1},
        {"image.max_side": 32},
        {"pooling.normalization": "sum", "pooling.grids": (1, 2)},
    ],
)
def test_a_flag_for_the_papers_preset_suits_the_default(changes):
    config = bvwc_jax.get_config("auto", changes)
    assert all(config[key] == value for key, value in changes.items())
    assert len(config.channels) == 4


def test_a_channel_that_a_flag_rules_out_is_left_out():
    kernel = {"classifier.kernel": "chi_square"}
    assert list(bvwc_jax.get_config("auto", kernel).channels) == ["palette"]
    with pytest.raises(bvwc_jax.InputError, match="In the channel shape"):
        bvwc_jax.get_config("auto", kernel | {"channels.shape.codebook.size": 9})


@pytest.mark.parametrize(("count", "shots"), [(10, 1), (30, 1), (300, 1), (40, 3)])
def test_nine_in_ten_bounds_hold(count, shots):
    draws = np.random.default_rng(0).normal(size=(1000, count)).repeat(shots, 1)
    limits = np.array([bounds.upper_bound(x, count, 0.1) for x in draws])
    assert 0.88 < np.mean(limits > 1.2816) < 0.98


@pytest.mark.parametrize(
    ("goal", "rate"), [("recall", 0.9), ("false_alarms", 0.1), ("precision", 0.8)]
)
def test_thresholds_keep_their_word_on_fresh_images(goal, rate):
    def drawn(count, rng):
        labels = np.arange(count) % 2
        return rng.normal(size=(count, 10)) + 0.7 * labels[:, None], labels

    settings = {goal: rate, "positive": "1", "loss": "least_squares"}
    met, flattery = 0, []
    for seed in range(50):
        rng = np.random.default_rng(seed)
        fitted = bvwc_jax.fit_classifier(
            *drawn(160, rng), config={"classifier": settings}
        )
        features, labels = drawn(4000, rng)
        flagged = fitted.scores(features).argmax(1) == 1
        fresh = scoring.rates(flagged, labels == 1, np.arange(4000))
        met += fresh[goal] <= rate if goal == "false_alarms" else fresh[goal] >= rate
        stated = fitted.diagnostics["operating_points"][0][goal]
        flattery.append(stated - fresh[goal])
    assert met >= 42
    assert goal != "precision" or np.mean(flattery) < 0.01


def test_the_leak_check_names_copies_and_not_patterns_of_a_kind():
    images, labels = textures(15, 0)
    config = bvwc_jax.get_config("vq", SMALL | {"keep.signatures": True})
    model = bvwc_jax.fit(images, labels, config=config)
    copies = [images[0][4:, 5:], images[20].T, images[40] // 2 + 30]
    fresh, kinds = textures(10, 1)
    metrics = bvwc_jax.evaluate(model, copies + fresh, labels[::20] + kinds).metrics
    wanted = [[f"image {n}", f"image {20 * n}"] for n in range(3)]
    assert metrics["near_duplicate_pairs"] == wanted


def test_the_leak_check_covers_small_images():
    rng = np.random.default_rng(0)
    images = [dead_leaves(rng)[:128:4, :128:4].mean(2) / 255 for _ in range(30)]
    config = bvwc_jax.get_config("vq", SMALL | {"keep.signatures": True})
    model = bvwc_jax.fit(images[:20], [0, 1] * 10, config=config)
    noisy = images[0] * 0.8 + rng.normal(0.1, 0.01, (32, 32))
    tested = [noisy, images[1][::-1], *images[20:]]
    metrics = bvwc_jax.evaluate(model, tested, [0, 1] * 6).metrics
    assert metrics["near_duplicate_pairs"] == [[f"image {n}"] * 2 for n in (0, 1)]
