"""A detector with its real defaults, under what happens on a production line."""

import csv
import dataclasses
import io
import json
import subprocess
import sys

import jax
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import bvwc_jax
from bvwc_jax import InputError, move_threshold
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.encoder.regions import boxes_of, covered
from bvwc_jax.inspection import detector_training, training_views
from bvwc_jax.runtime.cache import Cache
from bvwc_jax.training import operating_points
from bvwc_jax.training.preparation import checked_set
from experiments.inspection.drawn_parts import plate
from tests.helpers import SHARED, needs_shared, released

STAMP = np.s_[:14, 120:]
SMALL = {"codebook.size": 64, "codebook.samples": 4000, "keep.signatures": False}
SMALL |= {"image.min_side": 100, "image.max_side": 100}


def plates(count, seed, fault=""):
    """Each with a date stamp of its own."""
    rng = np.random.default_rng(seed)
    images = [plate(rng, fault)[0] for _ in range(count)]
    for image in images:
        image[STAMP] = rng.integers(0, 256, 3) * rng.integers(0, 2, (14, 80, 1))
    return images


def stopped(model, images):
    return np.mean(model.scores(list(images))[:, 0] > 0)


@pytest.fixture(scope="module")
def detector():
    (mask := np.zeros((200, 200), bool))[STAMP] = True
    images = [*plates(19, 0), *plates(1, 1, "stain")]
    return bvwc_jax.fit(images, normal_only=True, ignore=mask)


def test_a_defect_among_the_good_images_is_named_and_does_not_blind_it(detector):
    assert detector.diagnostics["outliers"] == ["image 19"]
    assert stopped(detector, plates(5, 2, "stain") + plates(5, 2, "scratch")) == 1


def test_a_rare_kind_of_good_part_can_be_kept():
    images = [*plates(11, 0), *plates(1, 1, "stain")]
    for keep, named in [(False, ["image 11"]), (True, [])]:
        clean = [image[20:] for image in images]
        model = bvwc_jax.fit(
            clean, normal_only=True, overrides=SMALL, keep_outliers=keep
        )
        assert model.diagnostics["outliers"] == named


def as_jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=70)
    return Image.open(file)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x,
        lambda x: ImageOps.scale(x, 3),
        lambda x: ImageEnhance.Brightness(x).enhance(0.9),
        lambda x: ImageEnhance.Brightness(x).enhance(1.1),
        as_jpeg,
        lambda x: np.pad(x, ((0, 0), (10, 10), (0, 0)), "edge"),
    ],
    ids=["none", "resolution", "darker", "brighter", "JPEG", "wider frame"],
)
def test_a_harmless_change_raises_no_alarm(detector, change):
    # Enough plates to measure a rate of a tenth. A few have a screw turned far.
    good = map(Image.fromarray, plates(100, 3))
    bad = map(Image.fromarray, plates(10, 3, "scratch"))
    assert stopped(detector, map(change, good)) <= 0.1
    assert stopped(detector, map(change, bad)) == 1


def test_ignored_pixels_change_nothing_and_judge_agrees(detector):
    (first,) = plates(1, 4)
    (second := first.copy())[STAMP] = 255 - first[STAMP]
    larger = [np.kron(x, np.ones((2, 2, 1), np.uint8)) for x in (first, second)]
    for pair in ([first, second], larger):
        for answer in (detector.scores, detector.novelty, detector.maps):
            np.testing.assert_allclose(*answer(pair), atol=1e-5)
    judged = jax.jit(bvwc_jax.Model.judge)(detector, larger[1])
    np.testing.assert_allclose(judged.scores, detector.scores(larger[:1])[0], atol=0.02)
    assert np.allclose(bvwc_jax.explain(detector, first).pixels[:20, 185:], 0.5)


def test_ignored_pixels_are_not_scored_against_masks(detector, tmp_path):
    figures = []
    for also_the_stamp in (False, True):
        image, mask = plate(np.random.default_rng(0), "stain")
        mask[STAMP] = also_the_stamp
        for name, pixels in {
            "good/0.png": plates(1, 5)[0],
            "bad/0.png": image,
            "bad/0_mask.png": mask,
        }.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / name)
        metrics = bvwc_jax.evaluate(detector, tmp_path).metrics
        figures.append((metrics["pixel_auc"], metrics["aupro"]))
    assert figures[0] == figures[1] and figures[0][0] > 0.95


@pytest.mark.parametrize("seed", range(5))
def test_boxes_cover_just_their_mask(seed):
    mask = (
        np.kron(np.random.default_rng(seed).random((7, 9)) < 0.4, np.ones((3, 5))) > 0
    )
    np.testing.assert_array_equal(covered(boxes_of(mask), mask.shape, mask.shape), mask)


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (np.zeros((9, 9)), "all black"),
        (np.ones((9, 9)), "all white"),
        (np.eye(9, 20), "other proportions"),
    ],
)
def test_a_mask_that_cannot_be_meant_is_refused(mask, cause):
    with pytest.raises(InputError, match=cause):
        bvwc_jax.fit(plates(3, 0), normal_only=True, ignore=mask)


def test_changed_conditions_are_named_and_no_false_rate_is_stated(detector, caplog):
    warm = [np.uint8(x * [1, 0.8, 0.45]) for x in plates(12, 6)]
    assert stopped(detector, warm) == 1 and "conditions have changed" in caplog.text
    with pytest.raises(InputError, match="conditions have changed"):
        move_threshold(detector, good=warm)
    moved = move_threshold(detector, good=(good := plates(30, 7)), false_alarms=0.3)
    stated = moved.diagnostics["operating_points"][0]["false_alarms"]
    assert 0 < stated == stopped(moved, good)


@pytest.mark.parametrize("recall", [None, 0.9])
def test_defects_that_are_stopped_as_novel_do_not_lower_the_threshold(detector, recall):
    blanks = [np.full((200, 200, 3), grey, np.uint8) for grey in (0, 90, 255)]
    moved = move_threshold(detector, defects=blanks, recall=recall)
    np.testing.assert_allclose(moved.head.bias, detector.head.bias, atol=1e-6)
    assert stopped(moved, blanks) == 1


def test_new_good_images_say_that_they_replace_a_threshold_from_defects(
    detector, caplog
):
    good = plates(12, 7)
    move_threshold(detector, good=good)
    assert "was set on defects" not in caplog.text
    move_threshold(move_threshold(detector, defects=plates(3, 8, "stain")), good=good)
    assert "was set on defects" in caplog.text


def test_of_many_images_those_that_novelty_needs_are_all_varied(monkeypatch):
    monkeypatch.setattr(training_views, "_MOST_VARIED", 3)
    seen, vary = [], training_views.varied_copies

    def recorded(training, *arguments):
        seen.append((training.sampled, vary(training, *arguments)[1]))
        raise InterruptedError

    monkeypatch.setattr(detector_training, "varied_copies", recorded)
    with pytest.raises(InterruptedError):
        bvwc_jax.fit(plates(8, 0), normal_only=True)
    ((sampled, sources),) = seen
    assert sampled.sum() > 3 and np.isin(np.flatnonzero(sampled), sources).all()


def test_obvious_defects_do_not_stop_good_parts(detector):
    defects = plates(3, 8, "scratch") + plates(3, 8, "missing") + plates(2, 8, "stain")
    moved = move_threshold(detector, defects=defects, recall=0.9)
    assert stopped(moved, plates(10, 9)) <= 0.1 and stopped(moved, defects) == 1


def test_copies_of_one_defect_count_once(detector):
    (defect,) = map(Image.fromarray, plates(1, 8, "scratch"))
    copies = [defect] * 10 + [
        ImageEnhance.Brightness(defect).enhance(1 + n / 400) for n in range(20)
    ]
    point = move_threshold(detector, defects=copies).diagnostics["operating_points"][0]
    assert point["recall"] == 1 and point["recall_interval"][0] < 0.25


def test_different_plates_are_not_chained_but_copies_are():
    images = [x[20:] for x in plates(100, 10)]
    images += [x[:, ::-1] for x in images[:3]]
    recipe = Recipe.of(bvwc_jax.get_config("normal"))
    listed = bvwc_jax.Dataset.from_labels(images, ["good"] * len(images))
    training = checked_set(listed, recipe, 0, Cache(), False)
    group_ids = dataclasses.replace(training, aligned=True).image_groups.group_ids
    assert len(set(group_ids)) > 75 and all(group_ids[:3] == group_ids[100:])


@pytest.mark.parametrize(("parts", "copies"), [(3, 1), (5, 1), (4, 8)])
def test_few_good_parts_keep_the_promised_false_alarms(parts, copies):
    rng, group_ids, rates = (
        np.random.default_rng(0),
        np.repeat(range(parts), copies),
        [],
    )
    for _ in range(400):
        scores = rng.gamma(9, size=parts)[group_ids] + rng.normal(
            0, 0.3, len(group_ids)
        )
        point = operating_points.threshold_for(
            {}, scores, group_ids < 0, group_ids, 0 * group_ids
        )
        rates.append(np.mean(rng.gamma(9, size=200) > point["threshold"]))
    assert np.mean(rates) < 0.06


def test_a_good_image_that_is_shorter_than_a_tile_passes():
    rng = np.random.default_rng(0)

    def weave(height):
        rows, columns = np.indices((height, 200))
        pattern = np.sin((rows + columns) / 2 + rng.uniform(0, 6)) * np.sin(columns / 3)
        return np.float32(0.5 + 0.2 * pattern + rng.normal(0, 0.03, rows.shape))

    overrides = SMALL | {"image.tiles": True, "image.max_side": 128}
    model = bvwc_jax.fit(
        [weave(200) for _ in range(6)], normal_only=True, overrides=overrides
    )
    (cut := weave(64))[20:40, 90:110] = 0.1
    assert model.predict([weave(64), cut]) == ["normal", "anomalous"]


def test_maps_of_another_day_are_not_replaced(detector, bvwc, tmp_path):
    detector.save(tmp_path / "model.npz")

    def map_of(day):
        (tmp_path / day / "cam").mkdir(parents=True, exist_ok=True)
        Image.fromarray(plates(1, ord(day[0]))[0]).save(tmp_path / day / "cam/0.png")
        flags = f"--model={tmp_path}/model.npz", f"--maps={tmp_path}/maps"
        table = bvwc("predict", *flags, tmp_path / day / "cam").out
        return next(csv.DictReader(io.StringIO(table)))["heat_map"]

    before = np.asarray(Image.open(monday := map_of("mon")))
    assert map_of("tue") != monday and np.array_equal(Image.open(monday), before)
    assert map_of("mon") == monday and np.ptp(before[STAMP]) <= 1


WITHOUT_JAX = """
import json, sys
sys.modules["jax"] = sys.modules["bvwc_jax"] = None
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
np.savez(sys.argv[3], *session.run(None, {"pixels": np.load(sys.argv[2])}))
print(json.dumps(session.get_modelmeta().custom_metadata_map))
"""


@pytest.mark.parametrize("kind", ["detector", "classifier"])
def test_an_onnx_export_runs_without_jax(kind, request, bvwc, tmp_path):
    if jax.__version_info__ >= (0, 12):
        pytest.skip("The extra for ONNX needs an older JAX.")
    model = (
        request.getfixturevalue(kind) if kind == "detector" else released("../v3/auto")
    )
    model.save(tmp_path / "model.npz")
    files = [tmp_path / name for name in ("model.onnx", "pixels.npy", "answers.npz")]
    command = "export", f"--model={tmp_path}/model.npz", f"--output={files[0]}"
    assert "--size=HEIGHT,WIDTH" in bvwc(*command).err
    # In a process of its own, since the converter leaves parts of JAX patched.
    subprocess.check_call(
        [sys.executable, "-m", "bvwc_jax", *command, "--size=200,200"]
    )
    np.save(files[1], pixels := np.float32(plates(1, 11, "scratch")[0] / 255))
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_JAX, *files])
    assert json.loads(json.loads(printed)["classes"]) == list(model.classes)
    judged, answers = model.judge(pixels), list(np.load(files[2]).values())
    np.testing.assert_allclose(answers[0], judged.scores, atol=2e-3)
    if kind == "detector":
        np.testing.assert_allclose(answers[1], judged.map, atol=0.02)


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["defect_among_good", "other_resolution", "date_stamp"]
)
def test_the_reported_inputs(name):
    folder = SHARED / "inputs" / name
    ignore = next(folder.glob("ignore.png"), None)
    model = bvwc_jax.fit(folder / "good", normal_only=True, ignore=ignore)
    named = [x[-6:] for x in model.diagnostics["outliers"]]
    assert named == ["07.jpg"] * (name == "defect_among_good")
    assert stopped(model, (folder / "test/scratch").iterdir()) == 1
    assert stopped(model, (folder / "test/good").iterdir()) <= 1 / 8
