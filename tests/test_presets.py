"""Each preset trains and predicts with its real defaults."""

import numpy as np
import pytest

import bvwc_jax
from bvwc_jax.configs.presets import PRESETS
from tests.helpers import textures

KINDS = ("dots", "stripes")


def tinted(per_class, seed, kinds=KINDS):
    """With some colour, so that no channel is left out, and all of one size."""
    images, labels = textures(per_class, seed, kinds)
    tints = np.random.default_rng(seed).uniform(0.7, 1, (len(images), 1, 1, 3))
    return list(np.uint8(np.stack([x[:90, :90, None] for x in images]) * tints)), labels


@pytest.mark.parametrize("preset", PRESETS)
def test_a_small_run(preset, request, tmp_path):
    if "pretrained" in preset:
        request.getfixturevalue("real")
    detects, (new, truth) = preset.startswith("normal"), tinted(3, 1)
    images, labels = tinted(5, 0, KINDS[detects:])
    model = bvwc_jax.fit(images, labels, config=preset, normal_only=detects)
    model.save(tmp_path / "model.npz")
    scores = bvwc_jax.load(tmp_path / "model.npz").scores(new)
    assert model.novelty(0 * new[0])[0] > model.novelty(images).max()
    assert detects or model.predict(images) == labels
    margins = scores[:, 0] - scores[:, 1]
    assert margins[:3].mean() > margins[3:].mean()
    assert detects or np.mean(np.array(model.predict(new)) == truth) > 0.6


@pytest.mark.parametrize("seed", range(2))
def test_fisher_vectors_tell_apart_classes_that_share_no_gaussian(seed):
    config = {"keep.novelty": False, "keep.signatures": False}
    model = bvwc_jax.fit(*tinted(5, seed), config="fisher", overrides=config)
    new, truth = tinted(20, 9)
    assert np.mean(np.array(model.predict(new)) == truth) >= 0.8
