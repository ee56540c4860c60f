"""A result belongs to its code, data and settings, and can be compared and seen."""

import csv
import json
import re
import shutil
import types

import numpy as np
import pytest
from IPython.lib.pretty import pretty
from PIL import Image

import bvwc_jax
from bvwc_jax.core.definitions import class_digest
from bvwc_jax.evaluation.comparison import paired_difference
from bvwc_jax.evaluation.words import VisualWords
from tests.helpers import SMALL_FLAGS, small_config

CODER = """
import bvwc_jax

@bvwc_jax.register("mine")
class Mine(bvwc_jax.LocalCoder):
    def __call__(self, points, vocabulary, indices):
        return bvwc_jax.Codes(indices, {gain} + 0.0 * indices)

def get_config():
    return bvwc_jax.get_config("lsac", {{"coding.method": "mine"}})
"""


def test_a_work_folder_never_gives_an_old_result(bvwc, data, tmp_path):
    photos, work = (
        shutil.copytree(data / "train", tmp_path / "photos"),
        tmp_path / "work",
    )

    def run(*flags, gain=1):
        (config := tmp_path / "mine.py").write_text(CODER.format(gain=gain))
        places = f"--data={photos}", f"--config={config}", f"--workdir={work}"
        outcome = bvwc("crossval", *places, "--folds=2", *SMALL_FLAGS, *flags)
        assert outcome.status == 0, outcome
        return outcome.err, json.loads((work / "metrics.json").read_text())

    _, first = run("--train_sizes=2")
    assert (
        first["accuracy"] > 0.5
        and str(tmp_path / "mine.py") in first["provenance"]["files"]
    )
    log, _ = run("--train_sizes=2,4")
    assert "4 images a class, split 1 of 2" in log and "2 images a class" not in log
    rows = list(csv.DictReader((work / "sweep.csv").read_text().splitlines()))
    assert [row["train_size"] for row in rows] == ["2", "4"]

    log, edited = run("--train_sizes=2", gain=0)
    assert log.count("is computed again: its code changed.") == 1
    assert edited["accuracy"] == 0.25
    assert edited["provenance"]["files"] != first["provenance"]["files"]

    (photos / "dots").rename(photos / "dotted")
    log, renamed = run("--train_sizes=2", gain=0)
    assert (
        "its images, labels or split changed" in log
        and "dots" not in renamed["classes"]
    )
    Image.open(photos / "rings/00.png").rotate(9).save(photos / "rings/00.png")
    log, changed = run("--train_sizes=2", gain=0)
    assert "its images, labels or split changed" in log
    assert changed["provenance"]["data"] != renamed["provenance"]["data"]

    assert "Replacing the results" in run()[0] and not list(work.glob("sweep.*"))


def test_a_stages_digest_is_the_same_before_its_public_names_are_loaded(monkeypatch):
    def coder(indices):
        return bvwc_jax.Codes(indices, indices)

    coder(0)
    loaded = class_digest(coder)
    monkeypatch.delitem(vars(bvwc_jax), "Codes", raising=False)
    assert class_digest(coder) == loaded


def test_configs_are_compared_with_the_first_from_a_notebook(data):
    configs = {
        "vq": small_config("vq"),
        "same": small_config("vq"),
        "soft": small_config("lsac"),
    }
    found = bvwc_jax.cross_validate(data, configs=configs, train_sizes=[4, 1], folds=2)
    rows = found.results["configs"]
    assert rows["vq train_size=4"]["difference"] is None
    # Agreement on 32 images leaves room for a difference of about two of them.
    same = rows["same train_size=1"]["difference"]
    assert same["mean"] == 0
    assert same["interval"] == pytest.approx([-1.96 / 32, 1.96 / 32], abs=1e-4)
    gains = np.subtract(*(rows[f"{x} train_size=1"]["splits"] for x in ("soft", "vq")))
    assert rows["soft train_size=1"]["difference"]["mean"] == pytest.approx(
        gains.mean()
    )
    assert "Paired difference from vq" in repr(found) and len(repr(found)) < 1500
    assert re.search(r"^Use (vq|same|soft): ", repr(found), re.MULTILINE)
    assert len(found.plot().axes[0].containers) == 3
    right = found.predictions["vq train_size=4"][0] == found.evaluation.dataset.labels
    assert right.mean() == pytest.approx(rows["vq train_size=4"]["score"])
    with pytest.raises(bvwc_jax.InputError, match="leaves only 4 images"):
        bvwc_jax.cross_validate(data, configs=configs, train_sizes=[5], folds=2)


@pytest.mark.parametrize(("folds", "repeats"), [(4, 1), (5, 1), (4, 3)])
def test_the_paired_interval_covers_no_difference(folds, repeats):
    """Two nearest-mean classifiers, each on its own equally good features."""
    rng, labels, covered = np.random.default_rng(0), np.arange(120) % 2, []
    for _ in range(500):
        views, scores = rng.normal(size=(2, 120, 20)) + 0.4 * labels[:, None], []
        for _ in range(repeats):
            assigned = np.repeat(rng.permutation(60) % folds, 2)
            for held in (assigned == fold for fold in range(folds)):
                means = [
                    views[:, ~held & (labels == c)].mean(1, keepdims=True)
                    for c in (0, 1)
                ]
                apart = [np.sum((views[:, held] - mean) ** 2, 2) for mean in means]
                scores.append(np.mean(np.argmin(apart, 0) == labels[held], 1))
        low, high = paired_difference(*np.transpose(scores), 1 / (folds - 1), 120)[
            "interval"
        ]
        covered.append(low <= 0 <= high)
    assert 0.93 <= np.mean(covered) < 0.995


def test_the_paired_interval_is_neither_certain_by_chance_nor_impossible():
    one_image_each = paired_difference([14 / 15] * 2, [1] * 2, 1, 30)["interval"]
    assert one_image_each[0] < -1 / 15 and one_image_each[1] > 0
    assert paired_difference([1] * 5, [1] * 5, 1 / 4, 75)["interval"][1] > 0
    assert paired_difference([0.2, 0.9], [0.7, 0.7], 1, 30)["interval"] == [-1, 1]


def test_a_split_cannot_learn_from_its_test_images(data):
    dataset, rows = bvwc_jax.read_dataset(data), np.arange(32)
    split = bvwc_jax.Split("A split", 0, rows[::2], rows[1::2], encoder=rows)
    with pytest.raises(bvwc_jax.InputError, match="own test images"):
        next(bvwc_jax.run_splits(dataset, {"vq": "vq"}, [split]))


def test_the_patches_of_a_word_are_those_nearest_to_it(model, data):
    files = bvwc_jax.list_images(data / "test")[::3]
    found = bvwc_jax.show_words(model, files, words=3, patches=2)
    words, projection = model.vocabulary[:2]
    sizes = {k: model.config.descriptor[k] for k in ("patch_sizes", "stride")}
    each = [bvwc_jax.dense_hog(bvwc_jax.read_image(x), **sizes) for x in files]
    squares = [
        np.sum(((x.descriptors @ projection)[:, None] - words) ** 2, 2) for x in each
    ]
    uses = np.bincount(np.vstack(squares).argmin(1))
    assert uses[found.words].tolist() == sorted(uses)[:-4:-1]
    own = [np.where(x.argmin(1) == found.words[0], x.min(1), np.inf) for x in squares]
    image, top, left, side = found.sources[0][0]
    assert image == np.argmin([x.min() for x in own])
    centre = each[image].positions[own[image].argmin()]
    assert centre.tolist() == [top + (side + 1) / 2, left + (side + 1) / 2]


def test_a_white_patch_has_an_outline_and_a_missing_one_has_none():
    white = np.full((1, 2, 48, 48, 3), 255, np.uint8)
    found = VisualWords(np.array([0]), ["Word 0"], white, [[(0, 0, 0, 16)]])
    drawn = found._figure().axes[0].images[0].get_array()
    assert [half.min() < 255 for half in np.hsplit(drawn, 2)] == [True, False]


def test_words_are_drawn_for_any_channel(bvwc, two_channels, data, tmp_path):
    two_channels.save(path := tmp_path / "model.npz")
    command = (
        "words",
        f"--model={path}",
        data / "test/dots",
        f"--output={tmp_path}/w.png",
    )
    outcome = bvwc(*command, "--channel=color", "--order=telling", "--words=2")
    assert (
        outcome.out.count(" for ") == 2 and Image.open(tmp_path / "w.png").width > 500
    )
    assert "Did you mean color" in bvwc(*command, "--channel=colour").err


def test_absls_own_flags_work(bvwc, data, tmp_path):
    lines = [f"--data={data}", "--config=vq", *SMALL_FLAGS, "--config.classifier.c=3"]
    (tmp_path / "flags").write_text("\n".join(["# A comment.", *lines]))
    command = "train", f"--flagfile={tmp_path}/flags", f"--model={tmp_path}/m.npz"
    assert "Training on" not in bvwc(*command, f"--log_dir={tmp_path}/logs").err
    assert bvwc_jax.load(tmp_path / "m.npz").config.classifier.c == 3
    assert "Training on" in next(tmp_path.glob("logs/*.log")).read_text()
    both = bvwc(*command, "--log_dir", tmp_path / "more", "--alsologtostderr")
    assert "Training on" in both.err and list(tmp_path.glob("more/*.log"))
    quiet = bvwc(*command, "--verbosity=-1")
    assert quiet.status == 0 and "Training on" not in quiet.err
    assert "nothing" in bvwc("train", "--flagfile=nothing").err


def test_a_notebook_shows_short_tables(model, data):
    assert "main               hog" in pretty(model)
    shown = pretty(bvwc_jax.evaluate(model, data))
    assert "stripes" in shown and "95% interval" in shown and len(shown) < 1500


def test_two_files_cannot_share_a_stages_name(data, tmp_path):
    files = [tmp_path / "first.py", tmp_path / "second.py"]
    for gain, file in enumerate(files):
        file.write_text(CODER.format(gain=gain))
    with pytest.raises(bvwc_jax.InputError, match="a name of its own"):
        bvwc_jax.cross_validate(data, configs=list(map(str, files)))


@pytest.mark.parametrize("form", ["[1, {}]", "{{'a': [{}]}}", "{{{}}}", "Table(a={})"])
def test_a_users_table_of_constants_is_part_of_the_code(form):
    def digest(value):
        names = {"__name__": "__main__", "Table": types.SimpleNamespace}
        exec(f"TABLE = {form.format(value)}\ndef step(): return TABLE", names)
        return class_digest(names["step"])

    assert digest(2) == digest(2) != digest(3)
