import csv
import io
import json

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import bvwc_jax
from bvwc_jax.datasets.synthetic import dead_leaves
from tests.helpers import (
    SMALL_FLAGS,
    blind_to_patches,
    released,
    small_config,
    textures,
)

KNOWN = ("dots", "stripes")
JUNK = [
    np.zeros((100, 100)),
    np.full((100, 100), 0.5),
    np.random.default_rng(0).random((100, 100)),
]


@pytest.fixture(scope="module")
def wary(data, tmp_path_factory):
    """A saved model of two textures. One of its training images has a wrong label."""
    root = tmp_path_factory.mktemp("wary")
    images, labels = textures(80, 0, KNOWN)
    labels[0] = "stripes"
    paths = [root / f"{row}.png" for row in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    config = small_config("vq", keep={"novelty": True}, classifier={"calibrate": True})
    bvwc_jax.fit(paths, labels, config=config).save(root / "model.npz")
    return root / "model.npz"


def test_other_kinds_are_novel_and_junk_is_unknown(wary):
    model, (own, labels) = bvwc_jax.load(wary), textures(30, 1, KNOWN)
    rng = np.random.default_rng(0)
    photos = [dead_leaves(rng)[:100, :100] for _ in range(8)]
    usual = model.novelty(own)
    grain = [
        0.5 + ndimage.gaussian_filter(rng.normal(size=(100, 100)), 2) for _ in range(8)
    ]
    for foreign in (photos, grain):
        novelty = np.r_[usual, model.novelty(foreign)]
        assert roc_auc_score(np.arange(68) >= 60, novelty) > 0.92
    assert model.predict(JUNK, unknown=0.05) == [None] * 3
    answers = model.predict(own, unknown=0.3)
    assert 8 <= answers.count(None) <= 28
    assert all(x in (y, None) for x, y in zip(answers, labels, strict=True))


def test_predict_adds_novelty_and_answers_unknown(bvwc, wary, tmp_path):
    Image.new("L", (100, 100)).save(tmp_path / "black.png")
    paths = [wary.with_name("100.png"), tmp_path / "black.png"]
    plain, scored, judged = (
        list(csv.DictReader(io.StringIO(bvwc("predict", *paths, *flags).out)))
        for more in ([], ["--novelty"], ["--unknown=0.05"])
        for flags in [[f"--model={wary}", *more]]
    )
    assert float(scored[0].pop("novelty")) < float(scored[1].pop("novelty"))
    assert scored == plain
    assert [row["label"] for row in judged] == ["stripes", "unknown"]
    refused = bvwc("predict", f"--model={wary}", *paths, "--unknown=5")
    assert "above 0 and below 1" in refused.err


def test_the_report_has_curves_and_the_wrong_training_label(bvwc, wary, data, tmp_path):
    bvwc("evaluate", f"--model={wary}", f"--data={data}", f"--workdir={tmp_path}")
    page = (tmp_path / "report.html").read_text("utf-8")
    curves = page.partition("<h2>Curves")[2].partition("<h2>")[0]
    doubtful = page.partition("labels that may be wrong")[2].partition("<h2>")[0]
    assert curves.count("<img") == 3
    assert doubtful.count("<figure") == 1 and "/0.png" in doubtful


def test_images_with_no_label_are_not_unknown_for_that():
    images, kinds = textures(20, 0)
    labels = [[] if kind == "dots" else [kind] for kind in kinds]
    config = small_config("vq", keep={"novelty": True})
    model, new = bvwc_jax.fit(images, labels, config=config), textures(20, 1, ["dots"])
    assert model.predict(new[0], unknown=0.1).count([]) >= 14


def test_an_older_model_says_how_to_get_novelty():
    with pytest.raises(bvwc_jax.InputError, match="Train it again"):
        released("vq").novelty(JUNK)


def flawed(image):
    """With a small area of checks near its top left."""
    image = image.copy()
    image[10:42, 10:42] = textures(1, 9, ("checks",))[0][0][:32, :32]
    return image


def test_good_images_alone_find_a_flaw_and_show_it(bvwc, tmp_path):
    images = textures(56, 0, ("stripes",))[0]
    folders = {"ok": images[:40], "new/ok": images[40:48]}
    folders["new/flaw"] = list(map(flawed, images[48:]))
    for name, members in folders.items():
        (tmp_path / name).mkdir(parents=True)
        for row, image in enumerate(members):
            Image.fromarray(image).save(tmp_path / name / f"{row}.png")
    flag = f"--model={tmp_path}/m.npz"
    settings = "--config.keep.novelty", "--config.image.min_side=0"
    trained = bvwc(
        "train", f"--data={tmp_path}/ok", flag, "--normal_only", *SMALL_FLAGS, *settings
    )
    assert "good images alone, 40 images" in trained.out
    bvwc("evaluate", flag, f"--data={tmp_path}/new", f"--workdir={tmp_path}")
    (point,) = json.loads((tmp_path / "metrics.json").read_text())["operating_points"]
    assert min(point["auc"], point["average_precision"], point["recall"]) > 0.85
    assert point["false_alarms"] <= 0.25
    model = bvwc_jax.load(tmp_path / "m.npz")
    assert model.predict(JUNK) == ["anomalous"] * 3
    Image.new("L", (100, 100)).save(black := tmp_path / "black.png")
    shown = bvwc("explain", flag, black, f"--output={tmp_path}/why.png")
    assert shown.out.startswith("anomalous: score")
    blind_to_patches(model).save(blind := tmp_path / "blind.npz")
    shown = bvwc("explain", f"--model={blind}", black, f"--output={tmp_path}/why.png")
    assert shown.out.startswith("anomalous: score") and "the whole image +" in shown.out
    heat = bvwc_jax.explain(model, folders["new/flaw"][0], "anomalous").heatmap()
    assert all(10 <= x < 42 for x in np.unravel_index(heat.argmax(), heat.shape))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"labels": "ab"}, "Name the good one"),
        ({"config": {"classifier.recall": 0.9}}, "need examples of defects"),
        ({"codebook": np.eye(128)}, "learns its own words"),
        ({}, "3 or more different good images"),
    ],
)
def test_what_good_images_alone_cannot_do_is_refused(arguments, cause):
    with pytest.raises(bvwc_jax.InputError, match=cause):
        bvwc_jax.fit([np.eye(40), np.tri(40)], normal_only=True, **arguments)
