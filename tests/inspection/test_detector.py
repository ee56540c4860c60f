import dataclasses
import json

import numpy as np
import pytest
from PIL import Image

import bvwc_jax
from bvwc_jax.configs.detectors import detector_config
from bvwc_jax.configs.presets import PRESETS
from tests.helpers import SMALL, small_config, textures

GOOD = textures(8, 0, ("stripes",))[0]
CONFIG = small_config("normal", image={"min_side": 0})


@pytest.mark.parametrize("preset", PRESETS)
def test_it_is_the_same_however_its_preset_is_named(preset, tmp_path):
    whole, file = bvwc_jax.get_config(preset), tmp_path / "config.py"
    file.write_text(f"get_config = lambda: {whole.to_dict()}")
    wanted = detector_config(preset).to_dict()
    for config in (whole, whole.to_dict(), file, detector_config(preset)):
        assert detector_config(config).to_dict() == wanted


@pytest.mark.parametrize(
    ("preset", "own"),
    [(name, "normal") for name in ("bvwc", "llc", "vlad", "fast", "accurate")]
    + [("pretrained", "normal_pretrained")],
)
def test_it_has_its_own_preset_with_what_the_user_changed(preset, own):
    changes = {"pooling.strangest": 3, "image.max_side": 500, "codebook.size": 99}
    for asked in ({}, changes):
        wanted = bvwc_jax.get_config(own, asked).to_dict()
        assert detector_config(bvwc_jax.get_config(preset, asked)).to_dict() == wanted
        assert detector_config(preset, asked).to_dict() == wanted


def test_a_setting_that_the_user_gave_is_used():
    blurred = SMALL | {"pooling.blur": 9, "image.min_side": 0}
    for given in ({"config": blurred}, {"overrides": blurred}):
        model = bvwc_jax.fit(GOOD, normal_only=True, **given)
        assert {x.pooling.blur for _, x in model.encoder.channels} == {9}
    # 2,048 is what auto has anyway, so only the override tells that it is wanted.
    named = bvwc_jax.get_config("auto", {"codebook.size": 2048})
    for config in (named, bvwc_jax.get_config(named, {})):
        assert detector_config(config).codebook.size == 2048
    assigned = bvwc_jax.get_config("auto")
    assigned.pooling.blur = 4.0
    config = detector_config(assigned, {"channels.spots.codebook.size": 7})
    assert (config.pooling.blur, config.channels.spots.codebook.size) == (4, 7)
    assert config.codebook.size == 1024


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("classifier.c", 3),
        ("choose.views", True),
        ("finetune.epochs", 2),
        ("pooling.grids", (1, 2)),
        ("pooling.method", "vlad"),
        ("pooling.normalization", "sum"),
        ("codebook.method", "kmeans"),
        ("channels.spots.pooling.method", "max"),
    ],
)
@pytest.mark.parametrize("preset", ["auto", "normal"])
def test_or_it_is_refused_by_name(key, value, preset):
    with pytest.raises(bvwc_jax.InputError, match=key):
        bvwc_jax.fit(GOOD, config=preset, overrides={key: value}, normal_only=True)
    with pytest.raises(bvwc_jax.InputError, match=key):
        bvwc_jax.fit(GOOD, config={key: value}, normal_only=True)


def test_fit_goes_by_that_config():
    named, whole = SMALL, bvwc_jax.get_config("bvwc", SMALL)
    first, second = (
        bvwc_jax.fit(GOOD, config=x, normal_only=True) for x in (named, whole)
    )
    assert second.config.descriptor.patch_sizes == (24,)
    np.testing.assert_array_equal(first.scores(GOOD), second.scores(GOOD))


@pytest.mark.parametrize(
    ("folder", "classes", "good"),
    [
        ("scratch/ok", ["ok", "scratch"], ["ok"]),
        ("scratch/Fine", ["fine", "scratch"], ["fine"]),
        ("scratch/train", ["good", "scratch"], ["good"]),
        ("scratch/train", ["fine", "scratch"], None),
        ("scratch", ["good", "scratch"], None),
    ],
)
def test_only_its_own_folder_names_the_good_class(folder, classes, good, tmp_path):
    (tmp_path / folder).mkdir(parents=True)
    for row, image in enumerate(GOOD):
        Image.fromarray(image).save(tmp_path / folder / f"{row}.png")
    model = bvwc_jax.fit(tmp_path / folder, config=CONFIG, normal_only=True)
    if good is None:
        with pytest.raises(bvwc_jax.InputError, match="is the good one"):
            bvwc_jax.evaluate(model, GOOD[:2], classes)
    else:
        tested = bvwc_jax.evaluate(model, GOOD[:2], classes).dataset
        assert [x for x, c in zip(classes, tested.labels, strict=True) if c] == good


@pytest.mark.parametrize("normal_only", [False, True])
def test_with_nothing_kept_no_name_is_saved(normal_only, tmp_path):
    images, labels = textures(6, 0)
    paths = [tmp_path / f"Jo Doe {row}.png" for row in range(len(images) + 1)]
    for image, path in zip(images, paths, strict=False):  # The last one is missing.
        Image.fromarray(image).save(path)
    labels = ["good"] * 19 if normal_only else [*labels, "dots"]
    groups = [f"Jo Doe {row // 2}" for row in range(19)]

    def has_names(model):
        model.save(tmp_path / "model.npz")
        with np.load(tmp_path / "model.npz") as stored:
            header = json.loads(stored["header"].item())
            assert len(header["diagnostics"]["skipped"]) == 1
            return "Doe" in str(header) or any("kept" in name for name in stored)

    for keep in (False, True):
        config = bvwc_jax.get_config(CONFIG if normal_only else small_config("vq"))
        config.keep.novelty = keep
        options = {
            "groups": groups,
            "skip_unreadable": True,
            "normal_only": normal_only,
        }
        model = bvwc_jax.fit(paths, labels, config=config, **options)
        assert has_names(model) == keep
    assert not has_names(dataclasses.replace(model, config={"keep.novelty": False}))
