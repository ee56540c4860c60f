"""A detector with its real defaults, on drawn parts."""

import csv
import dataclasses
import io
import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import bvwc_jax
from bvwc_jax.datasets import synthetic
from bvwc_jax.model.jax_export import serialize
from experiments.inspection.drawn_parts import FAULTS, plate, write_parts
from tests import oracles
from tests.helpers import ROOT, SHARED, needs_shared, released, small_config


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    write_parts(root := tmp_path_factory.mktemp("parts"), good=14)
    bvwc_jax.fit(root / "train" / "good", normal_only=True).save(root / "model.npz")
    return root


@pytest.fixture(scope="module")
def model(parts):
    return bvwc_jax.load(parts / "model.npz")


@pytest.mark.parametrize("fault", FAULTS)
def test_the_map_peaks_at_the_fault_whatever_the_size(model, fault):
    image, mask = plate(np.random.default_rng(7), fault)
    large = np.asarray(Image.fromarray(image).resize((420, 400), Image.LANCZOS))
    own, other = model.maps([image, large])
    assert (own.shape, other.shape) == ((200, 200), (400, 420))
    assert model.predict(image) == ["anomalous"]
    assert (own[mask] > 0).mean() > 0.8 and (own[~mask] > 0).mean() < 0.1
    peak = np.unravel_index(own.argmax(), own.shape)
    assert np.hypot(*(np.argwhere(mask) - peak).T).min() < 8


def test_jit_and_an_export_give_the_same_map(model):
    image = plate(np.random.default_rng(8), "stain")[0][:, 6:]
    (wanted,), pixels = model.maps(image), np.float32(image / 255)
    program = jax.export.deserialize(bytearray(serialize(model, judge=True)))
    for judged in (jax.jit(model.judge)(pixels)._asdict(), program.call(pixels)):
        np.testing.assert_allclose(judged["map"], wanted, rtol=0.02, atol=0.05)
        np.testing.assert_allclose(judged["scores"], model.scores(image)[0], rtol=0.01)
    assert bvwc_jax.explain(model, image).map.max() == pytest.approx(wanted.max(), 0.05)


def test_a_frame_that_is_wrong_as_a_whole_is_all_defect(model):
    (own,) = model.maps(np.zeros((200, 200, 3), np.uint8))
    assert (own > 0).mean() > 0.5


def test_predict_writes_maps_and_the_largest_defect(parts, model, bvwc, tmp_path):
    tested = shutil.copytree(parts / "test", tmp_path / "test")
    shutil.copy(tested / "stain/000.png", tested / "good/000.jpg")
    words = "predict", f"--model={parts}/model.npz", tested, f"--maps={tested}/maps"
    for _ in range(2):  # Its own maps are not taken for images, and are replaced.
        bvwc(*words, f"--output={tmp_path}/table.csv")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "table.csv").read_text())))
    assert len({row[x] for row in rows for x in ("heat_map", "mask")}) == 2 * 13
    for row, own in zip(rows, model.maps([x["path"] for x in rows]), strict=True):
        np.testing.assert_array_equal(
            np.asarray(Image.open(row["mask"])), 255 * (own > 0)
        )
        assert Image.open(row["heat_map"]).size == (200, 200)
        assert row["label"] == "normal" or int(row["area"])
        if "stain" in row["path"]:
            ys, xs = np.nonzero(own > 0)
            left, top, width, height = (int(row[x]) for x in list(row)[5:9])
            assert left < np.median(xs) < left + width <= 200
            assert top < np.median(ys) < top + height <= 200
            assert width * height / 2 < int(row["area"]) <= len(xs)
    Image.new("L", (9, 9)).save(rows[0]["mask"])
    assert "is not an earlier map" in bvwc(*words).err


def test_evaluate_scores_the_maps_as_an_oracle_does(parts, model, bvwc, tmp_path):
    bvwc(
        "evaluate",
        f"--model={parts}/model.npz",
        f"--data={parts}",
        f"--workdir={tmp_path}",
    )
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    images = sorted(parts.glob("test/*/*.png"))
    files = [parts / f"ground_truth/{x.parent.name}/{x.stem}_mask.png" for x in images]
    masks = [
        np.asarray(Image.open(x)) if x.exists() else np.zeros((200, 200), bool)
        for x in files
    ]
    wanted = oracles.pixel_scores(model.maps(images), masks)
    assert (metrics["pixel_auc"], metrics["aupro"]) == pytest.approx(wanted, abs=1e-3)
    assert metrics["auc"] == 1 and min(wanted) > 0.95 and not metrics["faulty_masks"]
    assert "Where the defects are" in (tmp_path / "report.html").read_text()


def test_a_mask_that_is_missing_or_of_another_shape_is_named(parts, model, tmp_path):
    masks = shutil.copytree(parts / "ground_truth", tmp_path / "marked")
    (masks / "stain/001_mask.png").unlink()
    Image.new("L", (30, 20)).save(masks / "scratch/002_mask.png")
    small, missing = bvwc_jax.evaluate(model, parts, masks=masks).metrics[
        "faulty_masks"
    ]
    assert missing.endswith("stain/001.png has no mask")
    assert small.endswith("002_mask.png: it is 30 × 20, and its image 200 × 200")
    with pytest.raises(bvwc_jax.InputError, match="has no mask of a defective image"):
        bvwc_jax.evaluate(model, parts, masks=parts / "train")
    with pytest.raises(bvwc_jax.InputError, match="gives no maps"):
        released("bvwc").maps(np.eye(40))


def test_thresholds_move_and_maps_stay(parts, model, bvwc, tmp_path):
    rng = np.random.default_rng(9)
    good = [plate(rng)[0] for _ in range(40)]
    loose = bvwc_jax.move_threshold(model, false_alarms=0.3, good=good[:20])
    assert loose.config.classifier.false_alarms == 0.3
    assert 0 < loose.predict(good[:20]).count("anomalous") <= 6
    assert loose.predict(good[20:]).count("anomalous") <= 9
    assert np.ptp(loose.scores(good)[:, 0] - model.scores(good)[:, 0]) < 1e-4

    wide = bvwc_jax.move_threshold(model, mask_false_alarms=0.1, good=good[:20])
    assert np.mean(np.stack(wide.maps(good[20:])) > 0) == pytest.approx(0.1, abs=0.04)
    assert np.ptp(wide.maps(good[0])[0] - model.maps(good[0])[0]) < 1e-4
    only = bvwc_jax.move_threshold(model, mask_false_alarms=0.1)
    np.testing.assert_array_equal(only.scores(good[0]), model.scores(good[0]))

    flags = f"--model={parts}/model.npz", f"--output={tmp_path}/moved.npz"
    assert (
        "Recall of anomalous: 100"
        in bvwc("threshold", *flags, f"--defects={parts}/test/stain").out
    )
    moved = bvwc_jax.load(tmp_path / "moved.npz")
    assert moved.head.bias[0] < model.head.bias[0]
    assert (
        moved.predict([*good[:3], parts / "test/stain"])
        == ["normal"] * 3 + ["anomalous"] * 3
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "Give false_alarms"),
        ({"false_alarms": 5}, "a share above 0"),
        ({"recall": 0.9}, "needs images of defects"),
        ({"recall": 0.9, "false_alarms": 0.1}, "not both"),
        ({"good": "train/good"}, "was trained on 14"),
    ],
)
def test_what_cannot_move_a_threshold_is_refused(
    parts, model, arguments, cause, monkeypatch
):
    monkeypatch.chdir(parts)
    with pytest.raises(bvwc_jax.InputError, match=cause):
        bvwc_jax.move_threshold(model, **arguments)


def test_aligned_parts_are_no_leak_but_a_copy_is(model, parts):
    seen = Image.open(parts / "train/good/003.png").resize((170, 170))
    images = [*bvwc_jax.list_images(parts / "test"), seen]
    labels = [x.parent.name for x in images[:-1]] + ["good"]
    pairs = bvwc_jax.evaluate(model, images, labels).metrics["near_duplicate_pairs"]
    assert [twin for _, twin in pairs] == ["good/003.png"]


def test_a_released_detector_moves_by_new_good_images():
    old = bvwc_jax.load(ROOT / "tests/released/v2/detector.npz")
    rng = np.random.default_rng(3)
    good = [synthetic.draw("stripes", rng, (100, 100)) for _ in range(20)]
    with pytest.raises(bvwc_jax.InputError, match="keeps no scores"):
        bvwc_jax.move_threshold(old, false_alarms=0.3)
    with pytest.raises(bvwc_jax.InputError, match="10 or more different good"):
        bvwc_jax.move_threshold(old, good=good[:3] * 4)
    moved = bvwc_jax.move_threshold(old, false_alarms=0.3, good=good)
    assert 0 < moved.predict(good).count("anomalous") <= 6


def weave(rng, shape, flaw=None):
    y, x = np.indices(shape) + rng.uniform(0, 50, (2, 1, 1))
    pixels = 128 + 30 * np.sin(x / 1.7) * np.sin(y / 2.1) + rng.normal(0, 4, shape)
    if flaw:
        pixels[flaw[0] - 4 : flaw[0] + 4, flaw[1] - 4 : flaw[1] + 4] = 40
    return pixels.astype(np.uint8)


def test_a_flaw_in_a_long_strip_is_caught():
    rng = np.random.default_rng(0)
    good = [weave(rng, (1500, 44)) for _ in range(5)]
    model = bvwc_jax.fit(good, config=small_config("normal"), normal_only=True)
    (own,) = model.maps(strip := weave(rng, (1500, 44), (1111, 20)))
    assert model.scores(strip)[0, 0] > 1 and abs(own.max(1).argmax() - 1111) < 8


def test_tiles_find_what_shrinking_loses_and_leave_no_seams(caplog):
    rng, shape = np.random.default_rng(0), (500, 640)
    good = [weave(rng, shape) for _ in range(4)]
    sizes = {"min_side": 0, "max_side": 128}
    config = small_config("normal", image=sizes, keep={"novelty": True})
    bvwc_jax.fit(good, config=config, normal_only=True)
    assert "shrunk 4.4-fold" in caplog.text and "image.tiles" in caplog.text
    caplog.clear()
    config.image.tiles = True
    model = bvwc_jax.fit(good, config=config, normal_only=True)
    assert "shrunk" not in caplog.text

    # Tiles start every 64 pixels, so these lie at a tile's edge, and between.
    places = [(128, 128), (160, 288), (256, 352), (490, 630)]
    flawed = [weave(rng, shape, place) for place in places]
    maps = model.maps(flawed)
    for own, place in zip(maps, places, strict=True):
        assert (
            np.abs(np.subtract(np.unravel_index(own.argmax(), shape), place)).max() < 10
        )
    peaks = [own.max() for own in maps[:3]]
    assert min(peaks) > max(0.7 * max(peaks), 1)
    by_phase = np.mean(model.maps(good), (0, 1))[64:576].reshape(-1, 64).mean(0)
    assert np.ptp(by_phase) < 0.25
    for size in (shape, (70, 300)):
        image = weave(rng, size, (30, 30))
        judged = jax.jit(model.judge)(np.float32(image / 255))
        np.testing.assert_allclose(
            judged.map, model.maps(image)[0], rtol=0.02, atol=0.05
        )
    program = jax.export.deserialize(bytearray(serialize(model, judge=True)))
    exported = program.call(np.float32(np.dstack([image] * 3) / 255))
    np.testing.assert_allclose(exported["map"], judged.map, rtol=0.02, atol=0.05)
    assert bvwc_jax.explain(model, image).title.startswith("anomalous")
    assert dataclasses.replace(model).predict(np.zeros(shape, np.uint8)) == [
        "anomalous"
    ]


def test_own_descriptors_give_a_map():
    rng = np.random.default_rng(0)
    positions = np.indices((20, 30)).reshape(2, -1).T * 5.0 + 3

    def image(odd=None):
        rows = rng.normal(size=(len(positions), 6))
        rows[np.hypot(*(positions - (odd or -99)).T) < 9] += 6
        return bvwc_jax.LocalFeatures(rows, positions, (100, 150))

    model = bvwc_jax.fit([image() for _ in range(6)], normal_only=True)
    (own,) = model.maps(image((70, 40)))
    assert own.shape == (100, 150) and own[70, 40] > 1 > own[20, 120]


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("name", ["colour_defect", "missing_part", "line_scan"])
def test_the_reported_inputs(name):
    root = SHARED / "inputs" / name
    model = bvwc_jax.fit(root / "good", normal_only=True)
    assert set(model.predict(root / "test/bad")) == {"anomalous"}
    assert model.predict(root / "test/good").count("anomalous") <= 1
