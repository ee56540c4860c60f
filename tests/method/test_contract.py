"""Every head gives one answer, whichever way it is asked."""

import copy
import csv
import dataclasses
import functools
import io
import json
import pickle

import jax
import numpy as np
import pytest
from PIL import Image

import bvwc_jax
from bvwc_jax.model.jax_export import serialize
from tests.helpers import blind_to_patches, small_config, textures
from tests.released.record import trial_images

GOAL = {"recall": 0.9, "negative": "dots", "folds": 2}
HEADS = {
    "svm": ("lsac", {}),
    "kernel svm": ("spm_kernel", {}),
    "least squares": ("lsac", {"loss": "least_squares"}),
    "calibrated": ("lsac", {"calibrate": True, "folds": 2}),
    "threshold": ("lsac", GOAL | {"calibrate": True}),
    "multi-label": ("lsac", {"false_alarms": 0.2, "calibrate": True, "folds": 2}),
    "detector": ("normal", {}),
}
# Ordinary images, a black one, noise, another kind, and a grey one.
IMAGES = [image[:90, :90] for image in trial_images()]
IMAGES.append(np.full((90, 90), 128, np.uint8))
PIXELS = np.float32(np.stack(IMAGES) / 255)


@functools.cache
def trained(head):
    preset, settings = HEADS[head]
    changes = {"classifier": settings, "keep": {"novelty": True}}
    config = small_config(preset, image={"min_side": 0}, **changes)
    if head == "detector":
        good = textures(24, 0, ("stripes",))[0]
        return bvwc_jax.fit(good, config=config, normal_only=True)
    images, labels = textures(8, 0)
    if head == "multi-label":
        labels = [["dots"] if x == "dots" else ["lines", x] for x in labels]
    return bvwc_jax.fit(images, labels, config=config)


def said(model):
    """The judgements, by the methods that take images."""
    calibrated = model.config.classifier.calibrate
    probabilities = model.predict_proba(IMAGES) if calibrated else None
    maps = np.stack(model.maps(IMAGES)) if model.normal_only else None
    return bvwc_jax.Judgement(
        model.scores(IMAGES), probabilities, model.novelty(IMAGES), maps
    )


def assert_same(given, wanted):
    assert jax.tree.structure(given) == jax.tree.structure(wanted)
    for ours, theirs in zip(*map(jax.tree.leaves, (given, wanted)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


def labels_of(scores, about):
    """As the manual says that an exported program's scores are read."""
    if about["multilabel"]:
        return [[about["classes"][c] for c in np.flatnonzero(x > 0)] for x in scores]
    return [about["classes"][column] for column in scores.argmax(1)]


@pytest.mark.parametrize("head", HEADS)
def test_every_way_to_ask_gives_the_same_answer(head, bvwc, tmp_path):
    model = trained(head)
    wanted, labels = said(model), model.predict(IMAGES)

    def each(function):
        return jax.tree.map(lambda *rows: np.stack(rows), *map(function, PIXELS))

    assert_same(each(jax.jit(model.judge)), wanted)
    assert_same(each(model), wanted.scores)
    judge = jax.jit(jax.vmap(bvwc_jax.Model.judge, (None, 0)))
    assert_same(judge(model, PIXELS), wanted)

    program = jax.export.deserialize(bytearray(serialize(model)))
    colored = program.in_avals[0].ndim == 3
    exported = each(lambda x: program.call(np.dstack([x] * 3) if colored else x))
    assert_same(exported, wanted.scores)
    assert labels_of(exported, json.loads(program.fun_name)) == labels

    tested = ["good" if model.normal_only else "dots"] * len(IMAGES)
    metrics, _, scores = bvwc_jax.evaluate(model, IMAGES, tested)
    assert_same(scores, wanted.scores)
    if not model.multilabel:
        assert np.sum(metrics["confusion"], 0).tolist() == [
            labels.count(name) for name in model.classes
        ]

    model.save(path := tmp_path / "model.npz")
    for row, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / f"{row}.png")
    table = csv.DictReader(
        io.StringIO(bvwc("predict", f"--model={path}", tmp_path).out)
    )
    best = {line["path"]: line for line in reversed(list(table))}
    for row, (image, label) in enumerate(zip(IMAGES, labels, strict=True)):
        why, line = bvwc_jax.explain(model, image), best[str(tmp_path / f"{row}.png")]
        column = model.classes.index(why.evidence_for)
        assert why.score == pytest.approx(wanted.scores[row, column], abs=1e-3)
        assert why.contributions.sum() + why.bias == pytest.approx(why.score, abs=1e-3)
        assert why.answered == (label != [])
        if why.answered:
            assert why.label == line["label"] and why.title.startswith(why.label)
            assert why.label in (label if model.multilabel else [label])
            assert float(line["score"]) == pytest.approx(why.score, abs=1e-3)

    leaves, structure = jax.tree.flatten(model)
    fields = {x.name: getattr(model, x.name) for x in dataclasses.fields(model)}
    assert vars(model).keys() == fields.keys()
    for other in (
        dataclasses.replace(model),
        dataclasses.replace(model, config=model.config),
        dataclasses.replace(model, encoder=model.encoder.replace()),
        dataclasses.replace(model, diagnostics={}),
        bvwc_jax.Model(**fields),
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        structure.unflatten(leaves),
        bvwc_jax.load(path),
    ):
        assert_same(said(other), wanted)
        assert other.predict(IMAGES, unknown=0.2) == model.predict(IMAGES, unknown=0.2)
        assert bvwc_jax.evaluate(other, IMAGES, tested).metrics == metrics


def test_a_detector_stops_a_blank_frame_everywhere_and_explains_a_good_one_as_good():
    model, (good, black) = trained("detector"), PIXELS[2:4]
    assert model.predict([good, black]) == ["normal", "anomalous"]
    blind = blind_to_patches(model)
    patches_alone = float(blind.head.margins(blind.encoder(black)[None])[0, 0])
    assert patches_alone < 0 < jax.jit(blind)(black)[0]
    why = bvwc_jax.explain(blind, black)
    assert why.whole == pytest.approx(why.score - patches_alone, abs=1e-3)
    assert bvwc_jax.explain(model, good).title.startswith("normal: score -")
    assert bvwc_jax.explain(model, good, "anomalous").title.startswith("not anomalous")
    for pixels in (good, black):
        slopes = jax.grad(lambda m, x: m(x)[0], (0, 1))(model, pixels)
        assert all(np.isfinite(x).all() for x in jax.tree.leaves(slopes))


def test_other_settings_keep_the_novelty_reference(tmp_path):
    model = trained("detector")
    config = bvwc_jax.get_config(model.config, {"pooling.strangest": 3})
    replaced = dataclasses.replace(model, config=config)
    edited = dataclasses.replace(model, config={"pooling.strangest": 3})
    edited.save(tmp_path / "model.npz")
    assert model.config.pooling.strangest == 10
    assert abs(replaced.scores(IMAGES) - model.scores(IMAGES)).max() > 0.1
    for other in (replaced, edited, bvwc_jax.load(tmp_path / "model.npz")):
        assert_same(other.reference, model.reference)
        assert_same(said(other), said(replaced))
        assert other.predict(IMAGES[3]) == ["anomalous"]


def test_an_encoder_that_is_given_with_a_config_keeps_its_own_settings():
    model = trained("svm")
    config = bvwc_jax.get_config(model.config, {"coding.theta": 1, "classifier.c": 3})
    other = dataclasses.replace(model, config=config, encoder=model.encoder.replace())
    assert (other.config.coding.theta, other.config.classifier.c) == (10, 3)
    assert_same(other.scores(IMAGES), model.scores(IMAGES))


def test_a_copy_needs_a_name_for_each_class():
    with pytest.raises(bvwc_jax.InputError, match="classes to name"):
        dataclasses.replace(trained("svm"), classes=["one"])
