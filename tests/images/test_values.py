"""One range for a data set, colour profiles and palettes."""

import warnings

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import bvwc_jax
from bvwc_jax import read_image
from bvwc_jax.datasets.synthetic import dead_leaves
from tests.helpers import released, small_config, textures, tinted

D65, D50 = (0.3127, 0.329, 1), (0.3457, 0.3585, 1)
SPACES = {
    "Display P3": (D65, (0.68, 0.32, 0.265, 0.69, 0.15, 0.06), 2.2),
    "Adobe RGB": (D65, (0.64, 0.33, 0.21, 0.71, 0.15, 0.06), 2.2),
    "ProPhoto": (D50, (0.7347, 0.2653, 0.1596, 0.8404, 0.0366, 0.0001), 1.8),
}
PHOTO = dead_leaves(np.random.default_rng(0))


def in_space(name, pixels):
    white, corners, gamma = SPACES[name]
    primaries = np.column_stack([np.reshape(corners, (3, 2)), np.ones(3)]).ravel()
    how = {"whitepoint": white, "primaries": list(primaries), "gamma": gamma}
    profile, srgb = (
        imagecodecs.cms_profile("rgb", **how),
        imagecodecs.cms_profile("srgb"),
    )
    return imagecodecs.cms_transform(
        pixels,
        srgb,
        profile,
        intent=1,
        colorspace="rgb",
        outcolorspace="rgb",
        planar=False,
    ), profile


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("form", ["png", "jpg", "webp", "alpha.png", "deep.tif"])
def test_a_file_with_a_profile_reads_as_its_twin(space, form, tmp_path):
    path, deep = tmp_path / f"photo.{form}", form == "deep.tif"
    values, profile = in_space(space, PHOTO * np.uint16(257) if deep else PHOTO)
    if deep:
        tifffile.imwrite(path, values, photometric="rgb", iccprofile=profile)
    else:
        image = Image.fromarray(values).convert("RGBA" if "alpha" in form else "RGB")
        image.save(path, icc_profile=profile, quality=100, subsampling=0, lossless=True)
    wanted = read_image(PHOTO, color=True)
    assert np.abs(read_image(values, color=True) - wanted).mean() > 0.01
    for source in (path, Image.open(path)):
        assert np.abs(read_image(source, color=True) - wanted).mean() < 0.005
        assert np.abs(read_image(source) - read_image(PHOTO)).mean() < 0.003


@pytest.mark.parametrize(("kind", "white"), [(np.uint16, 65535), (np.float32, 255)])
def test_a_profile_of_deep_samples(kind, white, tmp_path):
    values, profile = in_space("Adobe RGB", PHOTO)
    path, stored = tmp_path / "photo.tif", kind(values / 255 * white)
    tifffile.imwrite(path, stored, photometric="rgb", iccprofile=profile)
    assert np.abs(read_image(path, color=True) - PHOTO / 255).mean() < 0.005


@pytest.mark.parametrize("profile", [b"damaged", imagecodecs.cms_profile("srgb")])
def test_srgb_and_a_damaged_profile_change_nothing(profile, tmp_path):
    Image.fromarray(PHOTO).save(path := tmp_path / "photo.png", icc_profile=profile)
    np.testing.assert_allclose(read_image(path), read_image(PHOTO), atol=1e-6)


def test_only_a_stored_model_goes_on_ignoring_profiles(model, tmp_path):
    values, profile = in_space("ProPhoto", PHOTO)
    Image.fromarray(values).save(path := tmp_path / "photo.png", icc_profile=profile)
    released("bvwc").save(tmp_path / "again.npz")
    for old in (released("bvwc"), bvwc_jax.load(tmp_path / "again.npz")):
        np.testing.assert_allclose(old.encode(path), old.encode(values), atol=1e-4)
    own, as_stored, twin = model.encode([path, values, PHOTO])
    assert own @ twin > own @ as_stored


@pytest.mark.parametrize("top", [1, 257])
def test_a_colour_map_of_either_depth(top, tmp_path):
    rng = np.random.default_rng(0)
    colors, indices = rng.integers(256, size=(3, 256)), rng.integers(256, size=(20, 30))
    path, stored = tmp_path / "map.tif", np.uint16(colors * top)
    tifffile.imwrite(path, np.uint8(indices), photometric="palette", colormap=stored)
    for source in (path, Image.open(path)):
        pixels = read_image(source, color=True)
        np.testing.assert_allclose(pixels, colors.T[indices] / 255, atol=1e-5)


def with_hot_pixel(image):
    (deep := np.uint16(image) * 16)[5, 5] = 65535
    return deep


def trained(images, **image):
    labels = ["a", "b"] * (len(images) // 2)
    return bvwc_jax.fit(images, labels, config=small_config("vq", image=image))


def test_all_images_share_one_range_which_the_model_keeps(tmp_path, caplog):
    images = [np.uint16(x) * 15 for x in textures(2, 0)[0]]
    images[0][:9, :9] = 4200
    trained(images).save(tmp_path / "model.npz")
    model = bvwc_jax.load(tmp_path / "model.npz")
    assert model.config.image.range == (0, 8191)
    wanted = trained(scaled := [np.float32(x) / 8191 for x in images])
    np.testing.assert_allclose(model.scores(images), wanted.scores(scaled), atol=1e-3)
    for same in (np.float32(images[1]), read_image(images[1], value_range=(0, 8191))):
        np.testing.assert_allclose(
            model.scores(same), model.scores(images[1]), atol=1e-4
        )
    assert "leave the range" not in caplog.text
    model.scores([images[0], images[1] * 4])
    assert "values of image 1 leave the range that was learned" in caplog.text


@pytest.mark.parametrize(
    ("change", "wanted"),
    [
        (lambda x: x, ()),
        (lambda x: x / 255, ()),
        (lambda x: np.uint16(x) * 257, (0, 65535)),
        (with_hot_pixel, (0, 4095)),
    ],
    ids=["8 bits", "floats", "16 bits", "12 bits and a hot pixel"],
)
def test_the_range_that_is_learned(change, wanted):
    assert trained(list(map(change, textures(2, 0)[0]))).config.image.range == wanted


def test_small_bright_spots_are_no_hot_pixels():
    images = np.random.default_rng(0).integers(95, 105, (4, 128, 128), np.uint16)
    images[:, 50:53, 60:63] = np.array([600, 3500] * 2)[:, None, None]
    assert trained(list(images)).config.image.range == (0, 4095)


def test_a_narrow_band_is_stretched_and_a_stated_range_is_kept():
    images = [np.uint16(x) + 29_000 for x in textures(2, 0)[0]]
    black, white = trained(images).config.image.range
    assert 28_950 < black < 29_050 < 29_200 < white < 29_300
    assert trained(images, range=(0, 30_000)).config.image.range == (0, 30_000)


def test_grey_pixels_into_a_model_of_colour_are_warned_of(two_channels, model, caplog):
    image = tinted(1, 1)[0][0]
    with warnings.catch_warnings(action="error"):
        two_channels(read_image(image, color=True)), model(read_image(image))
        two_channels.scores(image), model.scores(read_image(image))
    assert "color=True" not in caplog.text
    with pytest.warns(UserWarning, match="color=True"):
        two_channels(read_image(image))
    two_channels.predict(read_image(image))
    assert "color=True" in caplog.text
