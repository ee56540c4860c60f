import functools
import hashlib
import http.server
import shutil
import threading

import numpy as np
import pytest

from bvwc_jax import Dataset, InputError, read_dataset
from bvwc_jax.datasets import benchmarks, splits
from tests.datasets.test_folders import touch
from tests.helpers import SHARED, needs_shared


def test_caltech256_strays_and_clutter(tmp_path):
    names = [
        "056.dog/1.jpg",
        "056.dog/greg/2.jpg",
        "198.spider/1.jpg",
        "198.spider/RENAME2",
    ]
    touch(tmp_path / "256_ObjectCategories", *names, "257.clutter/1.jpg")
    dataset = benchmarks.read_benchmark("caltech256", tmp_path)
    assert (len(dataset), dataset.classes) == (2, ("056.dog", "198.spider"))
    assert len(benchmarks.read_benchmark("caltech256", tmp_path, clutter=True)) == 3


def test_scenes_pools_its_two_folders(tmp_path):
    touch(tmp_path, "train/Coast/1.jpg", "test/Coast/1.jpg", "test/Forest/1.jpg")
    assert benchmarks.read_benchmark("scenes15", tmp_path).labels.tolist() == [0, 0, 1]


@needs_shared
def test_the_real_voc_lists(tmp_path):
    shutil.unpack_archive(SHARED / "data" / "voc2007_lists.tar.xz", tmp_path)
    root = next(tmp_path.rglob("ImageSets")).parent
    train, test = read_dataset(root, "train"), read_dataset(root, "test")
    assert (train.targets.shape, test.targets.shape) == ((5011, 20), (4952, 20))
    assert train.images[0] == root / "JPEGImages" / "000005.jpg"
    # The challenge's own statistics.
    counts = dict(zip(train.classes, (train.targets > 0).sum(0), strict=True))
    assert (counts["aeroplane"], counts["person"]) == (238, 2008)
    assert train.multilabel
    assert (test.targets == 0).any()


@pytest.fixture
def served(tmp_path):
    """A stand-in for Caltech-101's zip, on a local server."""
    touch(tmp_path / "tree", "101_ObjectCategories/ant/1.jpg")
    inner = tmp_path / "zip" / "caltech-101" / "101_ObjectCategories"
    shutil.make_archive(inner, "gztar", tmp_path / "tree")
    shutil.make_archive(tmp_path / "set", "zip", tmp_path / "zip")
    handler = functools.partial(
        http.server.SimpleHTTPRequestHandler, directory=tmp_path
    )
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        digest = hashlib.sha256((tmp_path / "set.zip").read_bytes()).hexdigest()
        yield f"http://127.0.0.1:{server.server_port}/set.zip", digest
        server.shutdown()


def test_download_is_whole_or_leaves_nothing(served, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    root = tmp_path / "downloads"
    url, digest = served
    for broken in ({url: "0" * 64}, {url + "x": digest}):
        monkeypatch.setitem(benchmarks.ARCHIVES, "caltech101", broken)
        with pytest.raises(InputError, match="Could not download"):
            benchmarks.download_benchmark("caltech101", root)
        assert list(root.iterdir()) == []
    monkeypatch.setitem(benchmarks.ARCHIVES, "caltech101", {url: digest})
    benchmarks.download_benchmark("caltech101", root)
    assert benchmarks.read_benchmark("caltech101", root).classes == ("ant",)


def test_the_papers_splits_are_nested_disjoint_and_capped():
    dataset = Dataset.from_labels(range(50), [0] * 40 + [1] * 10)
    split = splits.per_class_split(dataset, [3, 8], 20, seed=0)
    assert set(split[3][0]) < set(split[8][0])
    for size, (train, test) in split.items():
        assert not set(train) & set(test)
        assert np.bincount(dataset.labels[train]).tolist() == [size, size]
        assert np.bincount(dataset.labels[test]).tolist() == [20, 10 - size]
    assert set(splits.per_class_split(dataset, [8], 20, seed=1)[8][0]) != set(
        split[8][0]
    )
    with pytest.raises(InputError, match="too few"):
        splits.per_class_split(dataset, [10], 0, seed=0)


@pytest.mark.parametrize("seed", range(5))
def test_folds_are_stratified_and_keep_groups_and_copies_whole(seed):
    rng = np.random.default_rng(seed)
    labels, groups, copies = rng.integers(0, [[3], [25], [400]], (3, 60))
    present, singles = np.eye(3, dtype=bool)[labels], np.arange(60)
    plain = splits.assign_folds(present, 4, seed, singles)
    for label in range(3):
        assert np.ptp(np.bincount(plain[labels == label], minlength=4)) <= 1
    group_ids = splits.linked_groups(60, [groups, copies])
    linked = splits.assign_folds(present, 4, seed, group_ids)
    assert len(set(linked)) == 4
    for link in (groups, copies):
        assert all(len(set(linked[link == value])) == 1 for value in link)
    none = splits.assign_folds(present[:, 1:], 4, seed, singles)[labels == 0]
    assert np.ptp(np.bincount(none, minlength=4)) <= 1
    rare = np.column_stack([present, np.arange(60) < 2])
    assert len(set(splits.assign_folds(rare, 4, seed, singles)[:2])) == 2
