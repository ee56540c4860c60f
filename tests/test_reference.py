"""Against the outputs of the LLC authors' released code."""

import functools

import jax
import numpy as np
import pytest
import scipy.io

import bvwc_jax
from tests.helpers import SHARED, needs_shared

REFERENCE = SHARED / "reference"
CODEBOOK = REFERENCE / "Caltech101_SIFT_Kmeans_1024.mat"

pytestmark = [needs_shared, pytest.mark.parametrize("name", ["accordion", "stop_sign"])]


def in_their_order(name, sizes, stride):
    """Yields our descriptors, and theirs, for each patch size."""
    stored = np.load(REFERENCE / f"{name}.npz")
    describe = functools.partial(bvwc_jax.dense_hog, patch_sizes=sizes, stride=stride)
    patches = jax.device_get(
        jax.jit(describe)(bvwc_jax.read_image(REFERENCE / f"{name}.png"))
    )
    for size in sizes:
        own = patches.sizes == size
        corners = map(tuple, patches.positions[own] - size / 2 - 0.5)
        ours = dict(zip(corners, patches.descriptors[own], strict=True))
        theirs = stored[f"p{size}s{stride}_corners"]
        assert len(ours) == len(theirs)
        yield (
            np.stack([ours[tuple(c)] for c in theirs]),
            stored[f"p{size}s{stride}_descriptors"],
        )


def test_descriptors(name):
    for ours, theirs in in_their_order(name, (16, 25, 31), 8):
        assert np.abs(ours - theirs).max() < 1e-5


def test_codes(name):
    ((ours, theirs),) = in_their_order(name, (16,), 6)
    assert np.abs(ours - theirs).max() < 1e-5
    codes = bvwc_jax.llc(ours, scipy.io.loadmat(CODEBOOK)["B"].T).dense(1024)
    assert np.abs(codes - np.load(REFERENCE / f"{name}.npz")["codes"]).max() < 1e-3


def test_encode_command_gives_their_feature(name, bvwc, tmp_path):
    output = tmp_path / "features.npz"
    flags = ["--config=llc2010", f"--codebook={CODEBOOK}", f"--output={output}"]
    assert bvwc("encode", *flags, REFERENCE / f"{name}.png").status == 0
    wanted = np.load(REFERENCE / f"{name}.npz")["feature"]
    assert np.linalg.norm(np.load(output)["features"][0] - wanted) < 1e-3
