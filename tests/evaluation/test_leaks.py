import csv
import json

import numpy as np
import pytest
from PIL import Image

import bvwc_jax
from bvwc_jax.datasets.synthetic import dead_leaves
from bvwc_jax.training import scoring
from tests.helpers import SMALL_FLAGS, small_config

SIGNED = {"keep": {"signatures": True}}
FLAGS = [*SMALL_FLAGS, "--config.keep.signatures", "--config=vq", "--folds=2"]


def exposure(specimen, gain, shift=0):
    """The same thing again: in other light, a little moved, with fresh noise."""
    grey = dead_leaves(np.random.default_rng(specimen)).mean(2)
    part = grey[shift : shift + 110, shift : shift + 110] * gain
    noise = np.random.default_rng([specimen, shift]).normal(0, 2, part.shape)
    return np.uint8((part + noise).clip(0, 255))


@pytest.fixture(scope="module")
def specimens(tmp_path_factory):
    """Three shots each, under labels that nothing but the specimen gives away."""
    root = tmp_path_factory.mktemp("specimens")
    for specimen in range(24):
        (folder := root / "ab"[specimen % 2]).mkdir(exist_ok=True)
        for shot, gain in enumerate((1, 0.8, 1.15)):
            image = Image.fromarray(exposure(specimen, gain, shot))
            image.save(folder / f"{specimen}_{shot}.png")
    return root


def specimen_of(name):
    return name.rpartition("/")[2].partition("_")[0]


def test_evaluate_names_second_shots_and_scores_without_them(
    specimens, tmp_path, caplog
):
    paths = sorted(specimens.glob("*/*_0.png"))
    bvwc_jax.fit(
        paths,
        [path.parent.name for path in paths],
        groups=[specimen_of(path.name) for path in paths],
        config=small_config("vq", **SIGNED),
    ).save(tmp_path / "model.npz")
    assert "group of its own" in caplog.text
    model = bvwc_jax.load(tmp_path / "model.npz")
    again = [exposure(0, 0.7, 2), exposure(1, 1.1, 1)[:, ::-1], exposure(2, 1, 3).T]
    fresh = [exposure(specimen, 1) for specimen in range(50, 56)]
    images, labels = [*again, *fresh, np.zeros((110, 110))], list("ababababab")
    tested = bvwc_jax.Dataset.from_labels(images, labels, ["0", *"xxxyyyzzz"])
    figures = bvwc_jax.evaluate(model, tested).metrics
    assert (figures["near_duplicates"], figures["trained_on"]) == (3, 0)
    twins = [twin for _, twin in figures["near_duplicate_pairs"]]
    assert twins == ["a/0_0.png", "b/1_0.png", "a/2_0.png"]
    rest = bvwc_jax.evaluate(model, images[3:], labels[3:]).metrics
    assert figures["without_near_duplicates"]["confusion"] == rest["confusion"]
    assert figures["shared_groups"] == ["0"]
    assert figures["without_shared_groups"]["images"] == 9
    assert "share 1 group" in caplog.text


def test_a_model_without_signatures_says_that_it_cannot_tell(bvwc, model_path, data):
    outcome = bvwc("evaluate", f"--model={model_path}", f"--data={data}")
    assert "Near-duplicates were not looked for" in outcome.out


def test_crossval_keeps_shots_together_unless_it_is_to_show_the_leak(
    bvwc, specimens, tmp_path
):
    def crossval(*flags):
        paths = f"--data={specimens}", f"--workdir={tmp_path}"
        outcome = bvwc("crossval", *paths, *FLAGS, *flags)
        return outcome, json.loads((tmp_path / "metrics.json").read_text())

    outcome, figures = crossval()
    assert "A leak" not in outcome.err + outcome.out
    assert "72 images share a fold with their near-duplicates" in outcome.err
    with open(tmp_path / "predictions.csv") as file:
        rows = list(csv.DictReader(file))
    assert len({(specimen_of(row["path"]), row["fold"]) for row in rows}) == 24
    right = [row["truth"] == row["label"] for row in rows]
    assert (len(right), np.mean(right)) == (72, pytest.approx(figures["accuracy"]))

    outcome, leaky = crossval("--nogroup_duplicates")
    assert "A leak" in outcome.err and "Without the leak" in outcome.out
    pairs = leaky["near_duplicate_pairs"]
    assert len(pairs) == leaky["near_duplicates"] > 36
    assert all(specimen_of(a) == specimen_of(b) for a, b in pairs)
    assert leaky["accuracy"] > figures["accuracy"] + 0.15
    assert "A leak" in (tmp_path / "report.html").read_text("utf-8")


def test_crossval_can_keep_near_duplicates_in_one_fold(bvwc, specimens, tmp_path):
    paths = [f"--data={specimens}", f"--workdir={tmp_path}"]
    assert "A leak" not in bvwc("crossval", *paths, *FLAGS, "--group_duplicates").err
    first, second = json.loads((tmp_path / "crossval.json").read_text())["held_out"]
    assert not set(map(specimen_of, first)) & set(map(specimen_of, second))


def test_a_threshold_is_not_flattered_by_shots_even_with_fine_tuning(specimens, caplog):
    goal = {"recall": 0.95, "negative": "a", "folds": 2}
    config = small_config("llc", classifier=goal, finetune={"epochs": 1}, **SIGNED)
    model = bvwc_jax.fit(specimens, config=config)
    assert model.diagnostics["operating_points"][0]["false_alarms"] > 0.3
    assert "6 different held-out images or groups are too few" in caplog.text
    (point,) = bvwc_jax.evaluate(model, specimens).metrics["operating_points"]
    wanted = scoring.wilson_interval(point["recall"], 12)
    assert point["recall_interval"] == pytest.approx(wanted, abs=0.02)
