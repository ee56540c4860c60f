import unicodedata

import numpy as np
import pytest

from bvwc_jax import Dataset, InputError, read_dataset
from bvwc_jax.data.folders import list_images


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
