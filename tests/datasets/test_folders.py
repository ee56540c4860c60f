import unicodedata

import numpy as np
import pytest
from PIL import Image

from bvwc_jax import Dataset, InputError, read_dataset
from bvwc_jax.datasets.listing import list_images
from tests.images.test_images import GREY


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def labels_by_path(dataset, root):
    return {
        path.relative_to(root).as_posix(): dataset.classes[label]
        for path, label in zip(dataset.images, dataset.labels, strict=True)
    }


@pytest.mark.parametrize("seed", range(10))
def test_random_trees_with_clutter(tmp_path, seed, caplog):
    rng = np.random.default_rng(seed)
    classes = rng.permutation(["a b", "c,d", "猫", "Ünï", "=1+1", "train", "07"])[
        :3
    ].tolist()
    inner, suffixes = ["", "x/", "x/y z/"], ["JPG", "png", "Tiff"]
    wanted = {
        f"{name}/{rng.choice(inner)}{i}.{rng.choice(suffixes)}": name
        for name in classes
        for i in range(rng.integers(1, 4))
    }
    clutter = ["._0.png", ".git/1.png", "__MACOSX/a/1.png", "Thumbs.db", ".DS_Store"]
    touch(tmp_path, *wanted, *clutter, *(f"{classes[0]}/{name}" for name in clutter))
    touch(tmp_path, "notes.txt", f"{classes[1]}/table.xlsx")
    (tmp_path / classes[2] / "loop").symlink_to(tmp_path)
    assert labels_by_path(read_dataset(tmp_path), tmp_path) == wanted
    assert caplog.text.count("non-image") == 1
    assert "2 non-image files" in caplog.text


def test_split_folders_are_never_classes(tmp_path):
    touch(tmp_path, "Train/a/1.png", "Train/b/2.png", "val/a/3.png", "test/b/4.png")
    train, test = (
        labels_by_path(read_dataset(tmp_path, s), tmp_path) for s in ("train", "test")
    )
    assert train == {"Train/a/1.png": "a", "Train/b/2.png": "b"}
    assert test == {"test/b/4.png": "b"}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["val/a/1.png", "test/a/1.png"], "no train folder"),
        (["1.png"], "no class folders"),
        (["a/1.txt"], "no images"),
    ],
)
def test_wrong_layouts_are_named(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        read_dataset(touch(tmp_path, *names))


def test_accents_are_spelled_one_way(tmp_path):
    touch(tmp_path, unicodedata.normalize("NFD", "café/1.png"))
    assert read_dataset(tmp_path).classes == ("café",)


@pytest.mark.parametrize(
    ("shape", "count"), [((9, 9), 1), ((9, 9, 3), 1), ((3, 9, 9), 3), ((2, 9, 9, 3), 2)]
)
def test_an_array_is_one_image_or_a_stack(shape, count):
    assert len(list_images(np.zeros(shape))) == count


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a"], "2 images, but 1 labels"),
        (["a", 1], "all text or all numbers"),
        ([1.0, float("nan")], "not nan"),
        (np.eye(3)[:2], "zeros and ones"),
        (np.eye(2), "zeros and ones"),
    ],
)
def test_wrong_labels_are_named(labels, message):
    with pytest.raises(InputError, match=message):
        Dataset.from_labels(["1.png", "2.png"], labels)


@pytest.mark.parametrize("layout", ["seg_{0}/{1}", "{0}Set/{1}", "{1}/{0}"])
def test_other_ways_to_name_splits(tmp_path, layout):
    names = [layout.format(s, c) + f"/{s}.png" for s in ("train", "test") for c in "ab"]
    touch(tmp_path, *names)
    for split in ("train", "test"):
        dataset = read_dataset(tmp_path, split)
        assert dataset.classes == ("a", "b")
        assert {path.stem for path in dataset.images} == {split}


def test_classes_that_only_sound_like_splits(tmp_path):
    touch(tmp_path, "train station/1.png", "test tube/1.png")
    assert read_dataset(tmp_path).classes == ("test tube", "train station")


def test_table_columns_are_read_by_position():
    class ShuffledColumn(list):
        def __getitem__(self, name):
            return super().__getitem__(1 - name)

    dataset = Dataset.from_labels(ShuffledColumn(["a.png", "b.png"]), "ab")
    assert dataset.select([0]).images == ["a.png"]
    assert list_images(np.array([["a.png"], ["b.png"]], object)) == ["a.png", "b.png"]


@pytest.mark.parametrize(
    "layout",
    [
        "{0}/{0}",
        "seg_{0}/seg_{0}",
        "archive/data/{0}",
        "{0}/images",
        "{0}set",
        "{0}ing/{0}",
    ],
)
def test_wrapper_folders_are_never_classes(tmp_path, layout):
    for split in ("train", "test"):
        touch(tmp_path, *(f"{layout.format(split)}/{c}/{split}.png" for c in "ab"))
    touch(tmp_path, "README.txt")
    for split in ("train", "test"):
        dataset = read_dataset(tmp_path, split)
        assert dataset.classes == ("a", "b")
        assert {path.stem for path in dataset.images} == {split}


def test_a_lone_known_class_is_no_wrapper(tmp_path):
    touch(tmp_path, "oak/tree 1/1.png", "oak/tree 2/1.png")
    assert read_dataset(tmp_path, "test", classes=["oak"]).classes == ("oak",)


def test_bins_and_thumbnails_are_ignored(tmp_path):
    wanted = {
        "oak/1.png": "oak",
        "thumbs/1.png": "thumbs",
        "Recycled/1.png": "Recycled",
    }
    clutter = ["@eaDir", "#recycle", "$RECYCLE.BIN", "@Recycle", ".Trash-1000"]
    touch(tmp_path, *wanted, "oak/Thumbnails/1.png")
    touch(tmp_path, *(f"{top}{x}/y/1.jpg" for x in clutter for top in ("", "oak/")))
    assert labels_by_path(read_dataset(tmp_path), tmp_path) == wanted


def test_flat_parts_of_a_data_set_are_not_silently_classes(tmp_path, caplog):
    with pytest.raises(InputError, match="Train_Images has images but no class"):
        read_dataset(touch(tmp_path / "a", "Train_Images/1.png", "Test_Images/2.png"))
    read_dataset(touch(tmp_path / "b", "IMAGES/1.png", "Validation_Images/2.png"))
    assert "named like parts of a data set: IMAGES, Validation_Images" in caplog.text


def test_labels_and_groups_from_names(tmp_path):
    touch(tmp_path, "x/rolled-in_scale_7.jpg", "y/crazing_12.jpg")
    dataset = read_dataset(tmp_path, pattern=r"(?P<label>.+)_(?P<group>\d+)")
    assert [dataset.classes[i] for i in dataset.labels] == [
        "rolled-in_scale",
        "crazing",
    ]
    assert dataset.groups == ("7", "12")
    dataset = read_dataset(tmp_path, pattern=r"_(?P<group>\d+)")
    assert (dataset.classes, dataset.groups) == (("x", "y"), ("7", "12"))
    for pattern, message in [
        ("(?P<label>craz)", "does not fit rolled"),
        ("(.+)_", "names a label"),
        ("*", "not valid"),
    ]:
        with pytest.raises(InputError, match=message):
            read_dataset(tmp_path, pattern=pattern)


@pytest.mark.parametrize(
    ("mask", "glob"),
    [
        ("1.png", "*.png"),
        ("1_mask.png", "*_mask.*"),
        ("masks/1.png", "masks"),
        ("1Seg_2.png", "*Seg_*.*"),
    ],
)
def test_files_can_be_excluded(tmp_path, mask, glob):
    photos = [touch(tmp_path, f"{c}/1.jpg") / c / "1.jpg" for c in "ab"]
    masks = [touch(tmp_path, f"{c}/{mask}") / c / mask for c in "ab"]
    for path in photos + masks:
        Image.fromarray(GREY).save(path)
    assert len(read_dataset(tmp_path)) == 4
    assert read_dataset(tmp_path, exclude=glob).images == photos
    assert list_images(tmp_path, exclude=[glob.upper()]) == photos


def test_an_archive_must_be_unpacked(tmp_path):
    for read in (read_dataset, list_images):
        with pytest.raises(InputError, match="Unpack it"):
            read(touch(tmp_path, "photos.zip") / "photos.zip")


def test_readings_that_are_easy_to_get_wrong(tmp_path):
    def read(*names, **options):
        root = tmp_path / str(len(list(tmp_path.iterdir())))
        return labels_by_path(read_dataset(touch(root, *names), **options), root)

    wanted = {"a/train/x_1.png": "x", "b/train/y_1.png": "y"}
    assert read(*wanted, "a/test/x_2.png", pattern="(?P<label>.)_") == wanted
    wanted = {"imgs/a/1.png": "a", "imgs/b/1.png": "b"}
    assert read(*wanted, pattern="imgs/(?P<label>[^/]+)/") == wanted
    assert read(*wanted, "masks/a/1.png", exclude="masks") == wanted
    assert read(*wanted, exclude="i*1.png") == wanted
    wanted = {f"{c}/1.png": c for c in ("recycler", "thumbs", "toy_train", "toy_test")}
    assert read(*wanted, "cover.png") == wanted
