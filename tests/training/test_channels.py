"""Several channels and views in one model, and the preset that chooses among them."""

import dataclasses

import numpy as np
import pytest
from PIL import Image

import bvwc_jax
from bvwc_jax.runtime import parallel
from tests.helpers import (
    COLOR,
    reconfigured,
    small_accurate,
    small_config,
    textures,
    tinted,
)


def test_a_feature_is_its_channels_by_their_weights(two_channels):
    images = tinted(1, 1)[0]
    encoder = two_channels.encoder
    main, color = (
        dataclasses.replace(
            encoder, structure=(("main", channel),), vocabulary=arrays
        ).encode(images)
        for channel, arrays in encoder.parts.values()
    )
    wanted = np.hstack([main, 2 * color]) / 5**0.5
    np.testing.assert_allclose(two_channels.encode(images), wanted, atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(wanted, axis=1), 1, atol=1e-5)


def test_averaged_views_do_not_see_turns_or_mirrors(two_channels):
    # At this size, every patch grid is symmetric.
    image = tinted(1, 1)[0][0][:80, :88]
    # A lattice of dots looks much the same after a quarter turn. Stripes do not.
    image[:, :44] = image[:, :1]

    def likeness(views):
        changes = {"descriptor.patch_sizes": 16, "pooling.views": views}
        features = reconfigured(two_channels, changes).encode(
            [image, np.rot90(image), image[::-1]]
        )
        return features[1:] @ features[0]

    assert likeness("all").min() > 0.999
    assert likeness("one").max() < 0.9


def test_the_accelerators_batching_gives_the_same_features(two_channels, monkeypatch):
    images = [*tinted(1, 1)[0], textures(1, 0)[0][0]]
    wanted = two_channels.encode(images)
    monkeypatch.setattr(parallel, "on_cpu", lambda: False)
    assert np.min(np.sum(two_channels.encode(images) * wanted, 1)) > 0.9999


@pytest.mark.parametrize("shape", [(1, 1), (7, 9, 3), (2, 5000, 3)])
def test_flat_tiny_and_thin_images_give_unit_features(two_channels, shape):
    feature = two_channels.encode([np.full(shape, 128, np.uint8)])
    assert np.linalg.norm(feature) == pytest.approx(1, abs=1e-5)


def test_grey_images_get_no_colour_channel():
    images, labels = textures(2, 0)
    config = small_config("vlad", channels={"color": COLOR})
    model = bvwc_jax.fit([np.dstack([x] * 3) for x in images], labels, config=config)
    assert model.diagnostics["chosen"] == {"channels.color.pooling.weight": 0}
    assert model.encode(tinted(1, 0)[0]).shape == (2, 48 * 64)


@pytest.mark.slow
def test_accurate_finds_colour_and_works_with_every_command(bvwc, tmp_path):
    for split, seed in (("train", 0), ("test", 1)):
        for index, (image, label) in enumerate(zip(*tinted(6, seed), strict=True)):
            (tmp_path / split / label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(tmp_path / split / label / f"{index}.png")
    config, path = tmp_path / "config.py", tmp_path / "model.npz"
    config.write_text(f"get_config = lambda: {small_accurate().to_dict()}")
    flags = [f"--data={tmp_path}", f"--model={path}", f"--workdir={tmp_path / '.work'}"]
    printed = bvwc("train", f"--config={config}", *flags).out

    model, image = bvwc_jax.load(path), tmp_path / "test/red/0.png"
    # These tints have words of their own, which counts see and residuals do not.
    assert model.config.channels.palette.pooling.weight >= 1
    for key in ("transform.position", "pooling.views", "classifier.c"):
        assert f"{key}={model.config[key]}" in printed
    assert bvwc_jax.evaluate(model, tmp_path).metrics["accuracy"] == 1
    why = bvwc_jax.explain(model, image, "green")
    score = model.scores(image)[0, 0]
    assert why.heatmap().sum() + why.bias == pytest.approx(score, abs=1e-4)
    np.testing.assert_allclose(why.pixels * 255, Image.open(image), atol=0.01)

    # The second run reuses every stage, and so encodes by another path.
    assert bvwc("train", f"--config={config}", *flags).out == printed
    assert bvwc_jax.load(path).scores(image)[0, 0] == pytest.approx(score, abs=1e-4)
    for arguments in [
        ("evaluate", *flags),
        ("predict", flags[1], image),
        ("explain", flags[1], image, f"--output={tmp_path / 'why.png'}"),
        ("encode", flags[1], image, f"--output={tmp_path / 'features.npz'}"),
    ]:
        assert bvwc(*arguments).status == 0
    assert "color, 48 kmeans words" in (tmp_path / ".work/report.html").read_text()


@pytest.mark.slow
def test_colours_that_share_their_words_are_told_apart_by_residuals():
    config = bvwc_jax.get_config(
        small_accurate(), {"channels.palette.pooling.weight": 0}
    )
    model = bvwc_jax.fit(*tinted(6, 0, strength=0.3, mottle=0.25), config=config)
    assert model.config.channels.color.pooling.weight >= 1
