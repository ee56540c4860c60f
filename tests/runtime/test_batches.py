"""Many images take shorter ways than a few do, to the same answers."""

import dataclasses

import numpy as np
import pytest
from PIL import Image

import bvwc_jax
from bvwc_jax.datasets.synthetic import dead_leaves
from bvwc_jax.images import loading as reading
from bvwc_jax.runtime import batching, plan
from bvwc_jax.runtime.image_validation import ImageValidator
from tests.helpers import released, textures, tinted


@pytest.fixture
def few_are_many(monkeypatch):
    for module in (batching, plan):
        monkeypatch.setattr(module, "MANY_IMAGES", 9)


@pytest.mark.parametrize("side", [10, 32, 50, 120])
def test_batches_give_the_same_scores(model, side, request):
    images = [image[:side, : side - 3] for image in textures(3, 0)[0]]
    images.insert(2, textures(1, 1)[0][0])  # One that is not small.
    wanted = model.scores(images[:8])
    request.getfixturevalue("few_are_many")
    np.testing.assert_allclose(model.scores(images)[:8], wanted, atol=1e-5)


def test_so_do_channels_in_one_program(two_channels, few_are_many):
    images = tinted(5, 1)[0]
    wanted = two_channels.scores(images[:8])
    np.testing.assert_allclose(two_channels.scores(images)[:8], wanted, atol=1e-4)


def test_a_fault_among_batched_images_is_named(model, few_are_many):
    images = [np.zeros((20, 20))] * 9 + [np.full((20, 20), np.nan)]
    with pytest.raises(bvwc_jax.InputError, match="image 9: the image has NaN"):
        model.scores(images)


def test_each_file_is_decoded_once(two_channels, data, monkeypatch):
    calls, decode = [], reading.decode_file
    monkeypatch.setattr("bvwc_jax.runtime.image_validation._KEPT_BYTES", 0)
    monkeypatch.setattr(
        reading, "decode_file", lambda *x: calls.append(1) or decode(*x)
    )
    assert len(two_channels.scores(data / "test")) == len(calls) == 16
    assert len(two_channels.encode(data / "test")) == len(calls) - 16


@pytest.fixture
def photo(tmp_path):
    image = Image.fromarray(dead_leaves(np.random.default_rng(0))).resize((2500, 1877))
    image.save(path := tmp_path / "photo.jpg", quality=92)
    return path


@pytest.mark.parametrize("color", [False, True])
def test_a_large_jpeg_reads_nearly_as_its_whole_pixels_do(photo, color):
    wanted = bvwc_jax.read_image(np.asarray(Image.open(photo)), color=color)
    assert np.abs(bvwc_jax.read_image(photo, color=color) - wanted).mean() < 0.005


def test_a_stored_model_still_knows_its_large_training_photos(photo, tmp_path):
    old = released("bvwc")
    preprocessing, runtime = (
        old.encoder.preprocessing._replace(quick=False),
        old.encoder.runtime,
    )
    hashes = (
        ImageValidator([photo], preprocessing, runtime, hashed=True)
        .finish(False)
        .hashes
    )
    dataclasses.replace(old, training_hashes=frozenset(hashes)).save(tmp_path / "m.npz")
    metrics = bvwc_jax.evaluate(tmp_path / "m.npz", [photo], old.classes[:1]).metrics
    assert metrics["trained_on"] == 1
