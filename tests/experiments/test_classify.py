import functools
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.svm import SVC

import bvwc_jax
from bvwc_jax.cli import common
from bvwc_jax.datasets import benchmarks, splits
from bvwc_jax.training.scoring import mean_class_accuracy
from experiments import classify, datasets, settings
from experiments.papers import classifiers, losses
from tests.helpers import ROOT, SMALL_FLAGS, small_config

CONFIGS = ROOT / "experiments" / "configs"


@pytest.fixture
def run(bvwc, tmp_path):
    def run(name, data, *flags):
        main = functools.partial(common.run, classify.main, classify.FLAGS, "")
        places = [
            f"--config={CONFIGS / name}.py",
            f"--data={data}",
            f"--workdir={tmp_path}",
        ]
        outcome = bvwc(*places, *SMALL_FLAGS, *flags, main=main)
        return outcome, json.loads((tmp_path / "results.json").read_text())

    return run


def test_matches_plain_training_resumes_and_never_mixes(run, data, tmp_path):
    flags = ["--config.train_sizes=2,5", "--method=BVWC", "--method=VQ"]
    flags += ["--config.codebook_train_size=2"]
    _, first = run("bvwc_table2", data, *flags, "--config.splits=1")
    dataset = benchmarks.read_benchmark("scenes15", data)
    train, test = map(dataset.select, splits.per_class_split(dataset, [2, 5], 0, 0)[2])
    scores = bvwc_jax.fit(train, config=small_config()).scores(test.images)
    reported = first["methods"]["BVWC"]["splits"]["0"]["scores"]["2"]
    assert reported == pytest.approx(
        100 * mean_class_accuracy(scores, test.targets), abs=1e-3
    )

    larger = map(dataset.select, splits.per_class_split(dataset, [2, 5], 0, 0)[5])
    (more, test), encoder = larger, bvwc_jax.fit_encoder(train, config=small_config())
    metrics = bvwc_jax.evaluate(bvwc_jax.fit(more, encoder=encoder), test).metrics
    assert first["methods"]["BVWC"]["splits"]["0"]["scores"]["5"] == pytest.approx(
        100 * metrics["mean_class_accuracy"], abs=1e-3
    )

    outcome, second = run("bvwc_table2", data, *flags, "--config.splits=2")
    assert "VQ, 5 images, split 1: " in outcome.err and "split 0" not in outcome.err
    both = [
        split["scores"]["5"] for split in second["methods"]["VQ"]["splits"].values()
    ]
    assert f"{np.mean(both):.2f} ± {np.std(both, ddof=1):.2f}" in outcome.out
    assert len(list(tmp_path.glob("predictions/*.csv"))) == 8
    assert second["provenance"]["version"] == bvwc_jax.__version__

    outcome, third = run(
        "bvwc_table2", data, *flags, "--config.splits=1", "--row=VQ:classifier.c=3"
    )
    assert "VQ is computed again: its settings changed." in outcome.err
    assert (
        "BVWC, " not in outcome.err
        and third["methods"]["BVWC"] == second["methods"]["BVWC"]
    )
    assert list(third["methods"]["VQ"]["splits"]) == ["0"]
    assert json.loads((tmp_path / "earlier/1/results.json").read_text()) == second
    assert len(list(tmp_path.glob("predictions/*.csv"))) == 6


def test_a_cell_does_not_depend_on_the_others(run, data, tmp_path):
    flags = ["--config.dataset=own", "--config.splits=1", "--method=VQ"]
    flags += ["--config.codebook_train_size=0"]
    run("bvwc_table2", data, *flags, "--config.train_sizes=5")
    alone = (table := tmp_path / "predictions/VQ_5_images_split_0.csv").read_text()
    outcome, _ = run("bvwc_table2", data, *flags, "--config.train_sizes=2,5")
    assert "VQ, 2 images" in outcome.err and "VQ, 5 images" not in outcome.err
    shutil.rmtree(tmp_path / "cache")
    outcome, _ = run("bvwc_table2", data, *flags, "--config.train_sizes=2,5")
    assert "VQ, 5 images" in outcome.err and table.read_text() == alone


def test_validation_never_sees_a_test_image(data):
    config = settings.experiment("scenes15", [], train_sizes=(3,), validate_within=8)
    benchmark = datasets.Benchmark.read(config, data)
    train, validation = benchmark.split(config, 100)[3]
    wanted, _ = splits.per_class_split(benchmark.dataset, [8], 0, 100)[8]
    assert sorted([*train, *validation]) == sorted(wanted)
    config.validate_within = 100
    with pytest.raises(bvwc_jax.InputError, match=r"lower --config\.validate_within"):
        benchmark.split(config, 100)


def test_caltech256_on_a_small_tree(run, data, tmp_path):
    root = shutil.copytree(data / "train", tmp_path / "256_ObjectCategories")
    (root / "checks").rename(root / "257.clutter")
    _, results = run(
        "llc_table2", tmp_path, "--config.train_sizes=5", "--config.splits=1"
    )
    assert results["methods"]["LLC"]["splits"]["0"]["scores"]["5"] > 60


def test_voc_on_a_small_tree(run, data, tmp_path):
    base = tmp_path / "VOCdevkit" / "VOC2007"
    for folder in ("JPEGImages", "ImageSets/Main"):
        (base / folder).mkdir(parents=True)
    for part, split in (("train", "trainval"), ("test", "test")):
        paths = sorted(data.glob(f"{part}/*/*.png"))
        for index, path in enumerate(paths):
            with Image.open(path) as image:
                image.save(base / "JPEGImages" / f"{part}{index}.jpg")
        for name, kinds in {"lines": ("rings", "stripes"), "rings": ("rings",)}.items():
            targets = [0] + [
                1 if path.parent.name in kinds else -1 for path in paths[1:]
            ]
            lines = [
                f"{part}{index} {target:2}\r\n" for index, target in enumerate(targets)
            ]
            (base / f"ImageSets/Main/{name}_{split}.txt").write_text("".join(lines))
    _, results = run("llc_table3", tmp_path, "--config.image.max_side=300")
    our_split = results["methods"]["LLC"]["splits"]["0"]
    assert list(our_split["average_precision"]) == ["lines", "rings"]
    assert our_split["scores"]["32"] > 70


@pytest.mark.slow
def test_a_method_that_chooses_is_trained_as_a_user_would(run, data):
    flags = ["--method=vlad", "--config.train_sizes=5", "--config.splits=1"]
    flags += ["--config.choose.positions=0"]
    run("presets_scenes15", data, *flags)
    _, results = run("presets_scenes15", data, *flags, "--time_encoding")
    dataset = benchmarks.read_benchmark("scenes15", data)
    train, test = map(dataset.select, splits.per_class_split(dataset, [5], 0, 0)[5])
    model = bvwc_jax.fit(train, config=small_config("vlad", transform={"position": 0}))
    wanted = 100 * mean_class_accuracy(model.scores(test.images), test.targets)
    entry = results["methods"]["vlad"]
    assert entry["splits"]["0"]["scores"]["5"] == pytest.approx(wanted, abs=1e-3)
    assert entry["splits"]["0"]["training"]["5"]["chosen"] == {"transform.position": 0}
    assert entry["encoding_ms"] > 0


def test_a_results_file_of_an_earlier_release_is_kept_apart(run, data, tmp_path):
    stored = ROOT / "tests/released/v3/results.json"
    shutil.copy(stored, tmp_path / "results.json")
    flags = ["--config.train_sizes=2", "--config.splits=1", "--method=VQ"]
    _, results = run("bvwc_table2", data, *flags)
    assert (tmp_path / "earlier/1/results.json").read_bytes() == stored.read_bytes()
    assert not results["methods"]["BVWC"]["splits"]


def test_a_table_runs_on_a_manifest_and_keeps_its_groups_apart(run, data, tmp_path):
    rows = [
        f"{p},{p.parent.name},{int(p.stem) // 2}" for p in data.glob("train/*/*.png")
    ]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,group", *rows]))
    flags = ["--config.train_sizes=5", "--config.splits=1", "--method=VQ"]
    outcome, results = run("bvwc_table2", tmp_path / "list.csv", *flags)
    assert results["methods"]["VQ"]["splits"]["0"]["scores"]["5"] > 50
    assert "(" not in outcome.out  # No figure of the paper.
    config = settings.experiment("own", [], train_sizes=(1, 3))
    benchmark = datasets.Benchmark.read(config, tmp_path / "list.csv")
    for size, (train, test) in benchmark.split(config, 0).items():
        groups = [set(benchmark.dataset.select(x).groups) for x in (train, test)]
        assert (len(train), len(test)) == (4 * size, 32 - 4 * (size + 1))
        assert not groups[0] & groups[1]


def test_a_users_own_test_folder_is_kept_for_testing(data):
    config = settings.experiment("own", [], train_sizes=(2, 8))
    benchmark = datasets.Benchmark.read(config, data)
    for size, rows in benchmark.split(config, 0).items():
        train, test = (
            [x.parts[-3] for x in benchmark.dataset.select(r).images] for r in rows
        )
        assert (train, test) == (["train"] * 4 * size, ["test"] * 16)


def test_c_is_chosen_for_each_method_unless_it_is_set():
    path = str(CONFIGS / "llc_figures.py")
    for config in settings.load_experiment(path, {})[1].values():
        assert config.classifier.c_grid == (1, 10, 100, 1000)
    for config in settings.load_experiment(path, {"classifier.c": 3})[1].values():
        assert (config.classifier.c, config.classifier.c_grid) == (3, ())


def test_a_peer_classifies_in_place_of_ours(run, data):
    name = "1km-LSAC: LIBSVM at its default, C = 1"
    flags = ["--config.dataset=own", "--config.train_sizes=8", "--config.splits=1"]
    _, results = run("bvwc_readings", data, *flags, f"--method={name}")
    config = settings.experiment("own", [], train_sizes=(8,))
    benchmark = datasets.Benchmark.read(config, data)
    train, test = map(benchmark.dataset.select, benchmark.split(config, 0)[8])
    encoder = bvwc_jax.fit_encoder(train, config=small_config("lsac"))
    svm = SVC(kernel="linear").fit(encoder.encode(train.images), train.labels)
    split = results["methods"][name]["splits"]["0"]
    assert split["training"]["8"]["c"] == 1
    assert split["scores"]["8"] == pytest.approx(
        100 * svm.score(encoder.encode(test.images), test.labels)
    )


def test_narrowed_features_compare_the_losses_as_wide_ones_do():
    labels = np.arange(36) % 3
    features = np.random.default_rng(0).normal(size=(36, 80)) + 3 * np.eye(80)[labels]
    pool = bvwc_jax.Dataset.from_labels(list(features), labels)
    wide, narrow = (
        losses.compare(x / 9, pool, 6, 1)
        for x in (features, losses._narrowed(features))
    )
    assert wide == narrow
    assert wide["SVM"]["splits"]["0"]["scores"].keys() == {"even", "uneven"}


def test_a_chosen_c_does_not_depend_on_the_scale_of_the_features():
    rng, labels = np.random.default_rng(0), np.arange(30) % 3
    features = np.float32(rng.random((30, 20)) + np.eye(20)[labels])
    train = bvwc_jax.Dataset.from_labels(list(features), labels)
    summed = {"pooling.normalization": "sum", **settings.choosing_c()}
    config = bvwc_jax.get_config("llc", summed)
    fit = classifiers.classifier_for(config, None)
    (long, _), (short, noted) = (
        fit(features * x, train, config, 0) for x in (1, 2**-10)
    )
    assert noted["svm_converged"]
    np.testing.assert_allclose(short(features / 1024), long(features))
    assert np.all(long(features).argmax(1) == labels)
