"""The core lowers for accelerators, at full precision, and keeps to its layer."""

import ast
import functools
import re

import jax
import numpy as np
import pytest

import bvwc_jax as bv
from bvwc_jax.coding import CODERS
from tests.helpers import ROOT, run_python

KEY = np.zeros(2, np.uint32)
POINTS, WORDS = np.ones((64, 128), np.float32), np.ones((32, 128), np.float32)
TARGETS = np.ones((64, 3), np.float32)


def encode(image, words):
    patches = bv.dense_hog(image)
    codes = bv.llc(patches.descriptors, words, constraint="nonnegative")
    return bv.spatial_pyramid(codes, patches.positions, image.shape, len(words))


def project(points, words):
    embedding = bv.spectral_embedding(points, 8).points
    rule = bv.rule_words(points, points, embedding, words[:, :8])
    start = bv.regress_projection(points, embedding)
    return bv.learn_projection(KEY, start, points, rule, words[:, :8], steps=1)


def fisher(image, words):
    patches = bv.dense_color(image)
    points = bv.root_sift(patches.descriptors)
    points = bv.whiten(points, bv.fit_whitening(points, 6))
    points = bv.append_position(points, patches.positions, image.shape[:2])
    means, variances, priors, _ = bv.fit_mixture(points, words[:, :8])
    codes = bv.posteriors(points, means, variances=variances, priors=priors)
    return bv.fisher_vector(codes, points, means, variances, priors)


def vlad(image, words):
    points = bv.dense_curvature(image, patch_sizes=(40,)).descriptors
    return bv.power_normalize(bv.vlad(bv.vq(points, words), points, words))


CORE = {
    "fisher": (fisher, np.ones((40, 40, 3), np.float32), WORDS),
    "vlad": (vlad, np.ones((40, 40), np.float32), WORDS),
    **{name: (coder, POINTS, WORDS) for name, coder in CODERS.items()},
    "encode": (jax.vmap(encode, (0, None)), np.ones((2, 40, 40), np.float32), WORDS),
    "hierarchical": (
        functools.partial(bv.nearest_words_hierarchical, k=3),
        POINTS,
        WORDS[:2],
        WORDS,
    ),
    "kmeans": (functools.partial(bv.kmeans, num_words=4), KEY, POINTS),
    "projection": (project, POINTS, WORDS),
    "online": (bv.optimize_codebook, POINTS, WORDS),
    "dictionary": (bv.learn_dictionary, KEY, POINTS, WORDS),
    "dual": (bv.fit_svm_dual, POINTS, TARGETS),
    "primal": (bv.fit_svm_primal, POINTS, TARGETS),
}


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("name", CORE)
def test_lowers_with_every_product_at_full_precision(name, platform):
    function, *arguments = CORE[name]
    lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,))
    products = re.findall(r"stablehlo\.(?:dot|convolution).*", lowered.as_text())
    assert products
    assert [line for line in products if "HIGHEST" not in line] == []


def test_imports_point_upward():
    layers = ["configs", "data", "pipeline", "evaluation", "cli"]
    host = ["errors", "files", "progress", "absl", "logging", "ml_collections", "PIL"]
    for path in (ROOT / "bvwc_jax").rglob("*.py"):
        own = path.relative_to(ROOT / "bvwc_jax").parts[0].removesuffix(".py")
        if own in ("__main__", "sklearn"):
            continue
        banned = layers[layers.index(own) + 1 :] if own in layers else layers
        banned = banned if own in layers + host else banned + host
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = getattr(node, "module", None) or node.names[0].name
                assert module.removeprefix("bvwc_jax.").split(".")[0] not in banned, (
                    path
                )


def test_importing_changes_no_jax_setting():
    script = (
        "import jax; before = dict(jax.config.values); from bvwc_jax import *;"
        "print([k for k, v in before.items() if jax.config.values[k] != v])"
    )
    assert run_python("-c", script).strip() == "[]"
