import csv
import dataclasses
import io
import json
import os
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import bvwc_jax
from bvwc_jax.cli import main as cli
from bvwc_jax.cli.main import COMMANDS
from tests.helpers import BVWC_FLAGS, SMALL_FLAGS, run_python


def table(text):
    return list(csv.reader(io.StringIO(text)))


def test_demo(bvwc, tmp_path):
    # As a user starts it: in a process of its own, with XLA's default settings.
    out = run_python("-m", "bvwc_jax", "demo", f"--workdir={tmp_path}", XLA_FLAGS="")
    assert "synthetic" in out
    metrics = json.loads((tmp_path / "demo_results/metrics.json").read_text())
    assert metrics["near_duplicates_checked"] and metrics["near_duplicates"] <= 2
    assert "train --data=YOUR_FOLDER" in out.splitlines()[-1]
    assert metrics["accuracy"] > 0.85
    (tmp_path / "demo_images/.synthetic").unlink()  # Now the files could be anyone's.
    assert "exists" in bvwc("demo", f"--workdir={tmp_path}").err


def test_train_never_reads_the_test_folder(bvwc, data, model, tmp_path):
    root = shutil.copytree(data, tmp_path / "data")
    (root / "test/dots/00.png").write_text("broken")
    path = tmp_path / "new" / "model"
    for _ in range(2):  # A model may replace a model.
        outcome = bvwc("train", "--data", root, f"--model={path}", *BVWC_FLAGS)
        assert outcome.out == f"Saved {path}: 4 classes, 32 images\n"
    np.testing.assert_array_equal(
        bvwc_jax.load(path).classifier.weights, model.classifier.weights
    )


def test_predict_ranks_classes(bvwc, data, model, model_path):
    header, *rows = table(
        bvwc("predict", data / "test", f"--model={model_path}", "--top=2").out
    )
    scores = model.scores(data / "test")
    assert header == ["path", "label", "score"]
    assert [row[1] for row in rows[::2]] == model.predict(data / "test")
    printed = np.array([float(row[2]) for row in rows]).reshape(-1, 2)
    np.testing.assert_allclose(printed, np.sort(scores)[:, :-3:-1], atol=1e-6)


def test_names_cannot_become_formulas(bvwc, data, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataclasses.replace(model, classes=("=1+1", "@a,b", "-x", "-1")).save("m.npz")
    shutil.copy(data / "test/dots/00.png", "=cmd.png")
    bvwc("predict", "--model=m.npz", "=cmd.png", "--top=9", "--output=out.csv")
    rows = table(Path("out.csv").read_text())[1:]
    assert {row[0] for row in rows} == {"./=cmd.png"}
    assert {row[1] for row in rows} == {"'=1+1", "'@a,b", "'-x", "-1"}


def test_evaluate_encode_and_explain_twice(bvwc, data, model, model_path, tmp_path):
    flag, image = f"--model={model_path}", data / "test/dots/00.png"
    for _ in range(2):
        outcomes = [
            bvwc("evaluate", flag, f"--data={data}", f"--workdir={tmp_path}"),
            bvwc("encode", flag, data / "test", f"--output={tmp_path / 'f.npz'}"),
            bvwc(
                "explain",
                flag,
                image,
                "--label=rings",
                f"--output={tmp_path / 'e.png'}",
            ),
        ]
        assert [outcome.status for outcome in outcomes] == [0, 0, 0], outcomes
    assert "none of these 16 images" in outcomes[0].out
    assert (
        json.loads((tmp_path / "metrics.json").read_text())
        == bvwc_jax.evaluate(model, data).metrics
    )
    stored = np.load(tmp_path / "f.npz")
    np.testing.assert_array_equal(stored["features"], model.encode(stored["paths"]))
    assert f"rings: score {model.scores(image)[0, 2]:.4f}" in outcomes[2].out
    with Image.open(tmp_path / "e.png") as picture:
        assert picture.width > 500


def test_crossval_keeps_groups_whole(bvwc, data, tmp_path):
    rows = [
        f"{p};{p.parent.name};{int(p.stem) % 2}" for p in data.glob("train/*/*.png")
    ]
    (tmp_path / "list.csv").write_text("\n".join(["Path;Label;Group", *rows]))
    flags = [
        f"--data={tmp_path / 'list.csv'}",
        f"--workdir={tmp_path}",
        "--config=bvwc,vq",
    ]
    assert "2 grouped splits" in bvwc("crossval", *flags, *SMALL_FLAGS).out
    results = json.loads((tmp_path / "crossval.json").read_text())
    groups = [
        {int(Path(path).stem) % 2 for path in fold} for fold in results["held_out"]
    ]
    assert groups in ([{0}, {1}], [{1}, {0}])
    assert list(results["configs"]) == ["bvwc", "vq"]
    assert all(row["score"] > 0.5 for row in results["configs"].values())


def test_groups_from_folders_are_whole_specimens(bvwc, data, tmp_path):
    for path in data.glob("train/*/*.png"):
        number = int(path.stem)
        folder = (
            tmp_path
            / "data"
            / path.parent.name
            / f"tree {number % 2}"
            / f"day {number}"
        )
        folder.mkdir(parents=True)
        shutil.copy(path, folder)
        Image.new("L", (99, 99), 255).save(folder / "blank.png")  # Links no groups.
    flags = [f"--data={tmp_path / 'data'}", f"--workdir={tmp_path}", "--config=vq"]
    assert bvwc("crossval", *flags, "--group_by_folder", *SMALL_FLAGS).status == 0
    folds = json.loads((tmp_path / "crossval.json").read_text())["held_out"]
    groups = [sorted({Path(path).parts[-3] for path in fold}) for fold in folds]
    assert sorted(groups) == [["tree 0"], ["tree 1"]]


def test_encode_keeps_a_users_own_features(bvwc, data, model_path, tmp_path):
    np.savez(tmp_path / "own.npz", features=[1], labels=[2])
    outcome = bvwc(
        "encode", f"--model={model_path}", data, f"--output={tmp_path / 'own.npz'}"
    )
    assert "left as it is" in outcome.err
    assert np.load(tmp_path / "own.npz")["labels"] == [2]


@pytest.mark.parametrize("command", COMMANDS)
def test_help(bvwc, command):
    assert f"Usage: bvwc {command}" in bvwc(command, "--help").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean train"),
        ("train --data={data}", "Missing --model"),
        ("train --data=nowhere --model={model}", "nowhere does not exist"),
        ("train --data={data} --model={model} --confg=llc", "Did you mean --config"),
        ("train --data={data} --model={model} --config=lcc", "Unknown preset"),
        (
            "train --data={data} --model={model} --config.coding.k=1",
            "Unknown config key",
        ),
        ("train --data={data} --model={model} --config.codebook.size -1", "above 0"),
        ("train --data={data} --model={model} --seed=x", "seed"),
        ("train --data={data} --model={model} --seed=-1", "seed"),
        ("train --data={data} --model={model} --process_id=1", "--coordinator"),
        ("train --data={data} --model={model} stray", "Unexpected argument"),
        ("train --data={data} --model={model} --workdir={image}", "not a folder"),
        ("train --data={data} --model={image}", "is not a model"),
        ("train --data={data} --model={data}", "is a folder"),
        ("train --data={image} --model={model}", "not UTF-8"),
        ("train --data={data} --model={model} --config.classifier.c", "needs a value"),
        ("train --config.coding.method --data={data} --model={model}", "needs a value"),
        ("train --data={data} --model --seed=1", "--model needs a value"),
        ("train --data={data} --model=m --encoder={model} --config=llc", "as it is"),
        (
            "train --data={data} --model=m --encoder={model} --config.coding.theta=1",
            "theta=10",
        ),
        (
            "train --data={data} --model=m --encoder={model} --config.coding.thet=1",
            "Did you mean",
        ),
        ("predict --model={model} {image} --config.coding.theta=1", "cannot change"),
        ("predict --model={model} {image} --config.runtime.threads=-1", "0 or more"),
        ("predict --model={model} {image} --config=llc", "file of stages"),
        ("export --model={model} --output={model}", "left as it is"),
        ("predict --model={image} {image}", "not a model file"),
        ("predict --model={model}", "at least one image"),
        ("predict --model={model} missing.png", "missing.png: No such file"),
        ("predict --model={model} {image} --top=0", "top"),
        ("predict --model={model} {image} --output={model}", "left as it is"),
        ("encode --model={model} {image} --output={model}", "left as it is"),
        ("encode --codebook=no.npy {image} --output=f.npz", "does not exist"),
        ("encode {image} --output=f.npz", "either --model"),
        ("explain --model={model} {image} --output={image}", "left as it is"),
        (
            "explain --model={model} {image} --output=e.png --label=dot",
            "Did you mean dots",
        ),
    ],
)
def test_a_mistake_gets_one_plain_message_and_loses_nothing(
    bvwc, data, model_path, line, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    image = data / "test/dots/00.png"
    before = model_path.read_bytes(), image.read_bytes()
    outcome = bvwc(
        *(w.format(data=data, model=model_path, image=image) for w in line.split())
    )
    assert (outcome.status, outcome.out) == (1, "")
    assert outcome.err.startswith("Error: ")
    assert message in outcome.err
    assert (model_path.read_bytes(), image.read_bytes()) == before
    assert list(tmp_path.iterdir()) == []


def test_an_encoders_file_encodes_and_starts_training(bvwc, data, model, tmp_path):
    path, new = tmp_path / "encoder.npz", tmp_path / "model.npz"
    model.encoder.save(path)
    assert (
        bvwc(
            "encode",
            f"--model={path}",
            data / "test",
            f"--output={tmp_path / 'f.npz'}",
            "--config.runtime.threads=1",
        ).status
        == 0
    )
    np.testing.assert_array_equal(
        np.load(tmp_path / "f.npz")["features"], model.encode(data / "test")
    )
    assert "no classifier" in bvwc("predict", f"--model={path}", data).err
    assert "left as it is" in bvwc("train", f"--model={path}", f"--data={data}").err

    flags = ["train", f"--data={data}", f"--model={new}", f"--encoder={path}"]
    for more, calibrated in [
        (["--config.classifier.calibrate"], True),
        ([*BVWC_FLAGS, "--noconfig.classifier.calibrate"], False),
    ]:
        outcome = bvwc(*flags, *more)
        assert (outcome.status, "k-means" in outcome.err) == (0, False), outcome
        assert (bvwc_jax.load(new).classifier.calibration is not None) == calibrated
        np.testing.assert_array_equal(
            bvwc_jax.load(new).classifier.weights, model.classifier.weights
        )


@pytest.mark.skipif(sys.platform != "linux", reason="The heaps are glibc's.")
@pytest.mark.parametrize(
    ("given", "parameter"),  # The numbers are those of glibc's malloc.h.
    [
        ("MALLOC_ARENA_MAX", -8),
        ("MALLOC_MMAP_THRESHOLD_", -3),
        ("MALLOC_TRIM_THRESHOLD_", -1),
    ],
)
def test_a_heap_setting_of_the_users_is_left_alone(given, parameter, monkeypatch):
    changed = {}
    libc = types.SimpleNamespace(mallopt=changed.__setitem__)
    monkeypatch.setattr(cli.ctypes, "CDLL", lambda _: libc)
    for name in [name for name in os.environ if name.startswith("MALLOC_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv(given, "7")
    cli._tune_heaps()
    heaps = max(1, len(os.sched_getaffinity(0)) // 4)
    documented = {-8: heaps, -3: 16777216, -1: 67108864}
    del documented[parameter]
    assert changed == documented


def test_the_help_of_a_repeatable_flag_is_in_whole_sentences(bvwc):
    text = " ".join(bvwc("crossval", "--help").out.split())
    assert "separated by commas. It can be repeated. Default: auto." in text
