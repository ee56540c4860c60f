"""Files that a guess would drop, relabel or rescale."""

import re
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageFilter

import bvwc_jax
from bvwc_jax import InputError, list_images, read_dataset, read_image
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.datasets.ground_truth import read_mask
from bvwc_jax.datasets.synthetic import dead_leaves
from bvwc_jax.runtime.image_validation import ImageStatistics
from bvwc_jax.training.automatic_settings import automatic_preprocessing
from tests.helpers import SHARED, needs_shared

RNG = np.random.default_rng(0)
PHOTO = dead_leaves(RNG)
DISC = np.hypot(*np.indices(PHOTO.shape[:2]) - 90)


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (root / name).write_text(content)
        else:
            Image.fromarray(content).save(root / name)
    return root


def scan():
    ImageDraw.Draw(page := Image.new("1", PHOTO.shape[1::-1], 1)).text(
        (9, 9), "Deliver to the back door today\n" * 10, 0
    )
    return np.asarray(page)


MASK = np.uint8(255 * (DISC < 40))
PRODUCT = np.where(DISC[..., None] < 40, PHOTO, np.uint8(255))
GLOW = np.uint8(200 * np.exp(-((DISC / 9) ** 2)))


@pytest.mark.parametrize(
    ("files", "masks"),
    [
        ({"a/1.png": scan(), "b/label_1.png": scan()[::-1]}, []),
        ({"a/1.jpg": PHOTO, "a/1.png": scan()}, []),
        ({"a/1.jpg": PHOTO, "a/1.tif": 255 - MASK}, []),
        ({"mask/1.png": PRODUCT, "hat/1.png": PRODUCT[::-1]}, []),
        (
            {
                f"well{n}{x}.png": y
                for n in "12"
                for x, y in [("", PHOTO), ("_dapi", GLOW)]
            },
            [],
        ),
        ({"1.jpg": PHOTO, "1_mask.png": MASK[1:]}, []),
        ({"1.jpg": PHOTO, "masks/2.png": MASK}, []),
        ({"1.jpg": PHOTO, "1_mask.jpg": MASK}, ["1_mask.jpg"]),
        (
            {f"{n}.jpg": PHOTO for n in range(14)}
            | {f"{n}.png": PHOTO if n == 7 else 0 * MASK for n in range(14)},
            [f"{n}.png" for n in range(14) if n != 7],
        ),
    ],
)
def test_a_mask_is_plain_and_has_a_photos_size_and_name(files, masks, tmp_path):
    listed = list_images(write(tmp_path, files))
    assert set(listed) == {tmp_path / name for name in files if name not in masks}


TREES = {f"{kind}/{n}.png": MASK for kind in ("oak", "ash") for n in "12"}


@pytest.mark.parametrize(
    "notes",
    [
        "file,blurry,flash\noak/1.png,1,0\noak/2.png,0,1\nash/1.png,0,1\n",
        "file,tags\noak/1.png,sunny\noak/2.png,dark\nash/1.png,dark\nash/2.png,dark\n",
        "file,label\noak/1.png,blurry\noak/2.png,dark\n",
    ],
)
def test_a_table_of_notes_does_not_replace_class_folders(notes, tmp_path):
    write(tmp_path, TREES | {"annotations.csv": notes})
    with pytest.raises(InputError, match=r"--exclude=annotations\.csv"):
        read_dataset(tmp_path)
    assert read_dataset(tmp_path, exclude="annotations.csv").classes == ("ash", "oak")


@pytest.mark.parametrize("column", ["set", "Subset", "partition"])
def test_a_split_is_honoured_under_its_other_names(column, tmp_path):
    table = write(tmp_path, {"t.csv": f"path,label,{column}\na,x,train\nb,y,Test\n"})
    assert read_dataset(table / "t.csv").images == [tmp_path / "a"]
    write(tmp_path, {"t.csv": f"path,label,{column}\na,x,red\nb,y,blue\n"})
    assert len(read_dataset(table / "t.csv")) == 2


def test_a_table_above_the_split_folders_gives_one_split(tmp_path):
    names = [f"{split}/{n}.png" for split in ("train", "test") for n in "12"]
    table = "path,label\n" + "".join(f"{name},{name[-5]}\n" for name in names)
    write(tmp_path, dict.fromkeys(names, MASK) | {"all.csv": table})
    for split in ("train", "test"):
        images = read_dataset(tmp_path / "all.csv", split).images
        assert [x.parent.name for x in images] == [split] * 2
    write(tmp_path, {"all.csv": re.sub(r"(test/.*,).", r"\1NA", table)})
    with pytest.raises(InputError, match="has a label"):
        read_dataset(tmp_path / "all.csv", "test")
    anew = "path,label,split\n" + "".join(f"{name},{name[-5]},val\n" for name in names)
    assert len(read_dataset(write(tmp_path, {"all.csv": anew}) / "all.csv", "val")) == 4


@pytest.mark.parametrize(
    ("labels", "classes"),
    [("a b NA", "a b"), ("0 1 -1", "0 1"), ("1 -1 1", "-1 1"), ("a b -1", "-1 a b")],
)
def test_na_and_minus_one_mean_no_label(labels, classes, tmp_path):
    rows = "".join(f"{n}.png,{x}\n" for n, x in enumerate(labels.split()))
    dataset = read_dataset(write(tmp_path, {"t.csv": f"path,label\n{rows}"}) / "t.csv")
    assert sorted(map(str, dataset.classes)) == classes.split()


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
@pytest.mark.parametrize("factor", [256, 257])
@pytest.mark.parametrize("dark", [PHOTO // 3, PHOTO[..., 0] // 40])
def test_a_16_bit_twin_reads_the_same_however_dark(dark, factor, name, tmp_path):
    write = tifffile.imwrite if name == "a.tif" else imagecodecs.imwrite
    write(tmp_path / name, dark * np.uint16(factor))
    twin, wanted = (read_image(x, color=True) for x in (tmp_path / name, dark))
    np.testing.assert_allclose(twin, wanted, atol=1e-6)


def test_a_profile_is_applied_to_the_whole_range(tmp_path):
    primaries = [0.64, 0.33, 1, 0.3, 0.6, 1, 0.15, 0.06, 1]
    linear = imagecodecs.cms_profile(
        "rgb", whitepoint=[0.3127, 0.329, 1], primaries=primaries, gamma=1.0
    )
    values = np.full((8, 8, 3), 4000, np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", values, iccprofile=linear)
    for given in ((), (0, 65535)):
        pixels = read_image(tmp_path / "a.tif", value_range=given)
        np.testing.assert_allclose(pixels, 0.274, atol=0.003)


@pytest.mark.parametrize(
    ("dtype", "values"), [("f4", (-9999, np.nan, -3.4028235e38)), ("u2", (0, 65535))]
)
def test_nodata_pixels_take_no_part(dtype, values, tmp_path):
    read = []
    for nodata in values:
        band = np.where(DISC < 30, nodata, PHOTO[..., 0] + 1000.0).astype(dtype)
        tag = 42113, "s", 0, str(nodata), True
        tifffile.imwrite(tmp_path / "a.tif", band, extratags=[tag])
        read.append(read_image(tmp_path / "a.tif"))
    assert all(np.array_equal(x, read[0]) for x in read)
    assert 2047 * read[0].min() > 999.9 and read[0].max() < 0.62


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_a_fourth_band_that_is_nowhere_opaque_is_not_alpha(name, tmp_path):
    write(tmp_path, {name: np.dstack([PHOTO, PHOTO[..., 1] // 2])})
    np.testing.assert_allclose(
        read_image(tmp_path / name), read_image(PHOTO), atol=1e-6
    )


def test_true_masks_keep_all_their_defects(tmp_path):
    numbered = np.kron(
        np.arange(25, dtype=np.uint8).reshape(5, 5), np.ones((6, 6), "u1")
    )
    (holed := np.dstack([MASK] * 3 + [255 + 0 * MASK]))[0, 0, 3] = 0
    soft = np.asarray(Image.fromarray(MASK).filter(ImageFilter.GaussianBlur(1.5)))
    for stored, wanted in [
        (numbered, numbered > 0),
        (holed, MASK > 0),
        (soft, soft > 127),
    ]:
        path = write(tmp_path, {"mask.png": stored}) / "mask.png"
        np.testing.assert_array_equal(read_mask(path, wanted.shape), wanted)


def test_a_mask_with_a_palette_is_read_by_its_colours(tmp_path):
    image = Image.fromarray(np.uint8(MASK == 0)).convert("P")
    image.putpalette([255, 255, 255, 0, 0, 0])
    image.save(tmp_path / "mask.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png"), MASK > 0)


def test_channels_first_gets_the_advice_that_works():
    with pytest.raises(InputError, match=r"np\.moveaxis\(array, 0, -1\)"):
        read_image(np.moveaxis(PHOTO, 2, 0))


def test_heic_without_its_decoder_names_the_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(99))
    with pytest.raises(InputError, match="pip install pillow-heif"):
        read_image(tmp_path / "a.heic")


def test_a_generator_is_streamed(model):
    made = []

    def images():
        for number in range(1000):
            made.append(number)
            yield PHOTO[:60, :60]

    next(bvwc_jax.stream_features(images(), [model.encoder]))
    assert len(made) < 100


def test_the_default_enlarges_thumbnails_to_the_training_size():
    recipe = Recipe.of(bvwc_jax.get_config("auto"))
    for size, wanted in [((3000, 4000), (225, 300)), ((150, 200), (150, 200))]:
        preprocessing = automatic_preprocessing(recipe, ImageStatistics([size] * 3, 1))
        assert preprocessing.shape(60, 80) == preprocessing.shape(*size) == wanted


@needs_shared
def test_the_reported_inputs():
    inputs = SHARED / "inputs"
    assert len(list_images(inputs / "not_masks/scans")) == 8
    assert len(read_dataset(inputs / "not_masks/shop").classes) == 3
    assert len(read_dataset(inputs / "tables/from_r.csv").classes) == 2
    with pytest.raises(InputError, match=r"annotations\.csv"):
        read_dataset(inputs / "tables/photos")
    for ours, twin in [
        ("dark_16_bits/new/0.tif", "dark_16_bits/twin/0.png"),
        (
            "infrared_as_alpha/data/test/silt/0.tif",
            "infrared_as_alpha/twin/test/silt/0.tif",
        ),
    ]:
        np.testing.assert_allclose(
            read_image(inputs / ours), read_image(inputs / twin), atol=1e-6
        )
