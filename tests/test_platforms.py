"""The core lowers for accelerators, at full precision, with the same answers."""

import functools
import re

import jax
import numpy as np
import pytest

import bvwc_jax as bv
from bvwc_jax import native
from bvwc_jax.configs.sections import Runtime
from bvwc_jax.core.platforms import as_accelerator
from bvwc_jax.model.encoder import from_record
from bvwc_jax.model.record import Record
from bvwc_jax.runtime import batching, memory, parallel
from tests.helpers import released, released_images, run_python, unit_rows

CODERS = ("llc", "llc_exact", "posteriors", "soft_assignment", "sparse_code", "vq")
KEY = np.zeros(2, np.uint32)
POINTS, WORDS = np.ones((64, 128), np.float32), np.ones((32, 128), np.float32)
TARGETS = np.ones((64, 3), np.float32)
SORT = r"(?i)stablehlo\.sort|top_?k"
SCATTER_ADD = r"stablehlo\.scatter.*\n.*\n.*stablehlo\.add.*<f32>"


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
    **{name: (getattr(bv, name), POINTS, WORDS) for name in CODERS},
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
    "gram": (lambda x: bv.kernel_matrix(x, x), POINTS),
    "dual": (bv.fit_svm_dual, POINTS, TARGETS),
    "primal": (bv.fit_svm_primal, POINTS, TARGETS),
}


def assert_full_precision(text):
    products = re.findall(r"stablehlo\.(?:dot|convolution).*", text)
    assert products
    assert [line for line in products if line.count("HIGHEST") != 2] == []


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("name", CORE)
def test_lowers_with_every_product_at_full_precision(name, platform):
    function, *arguments = CORE[name]
    lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,))
    assert_full_precision(lowered.as_text())


@pytest.mark.parametrize("name", ["bvwc", "chi_square", "two channels"])
def test_a_whole_model_lowers_by_the_accelerators_branches(named, name):
    model = named(name)
    traced = jax.jit(jax.vmap(model)).trace(np.ones((2, 40, 40, 3), np.float32))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert_full_precision(text)
    assert not re.search(SORT, text) and not re.search(SCATTER_ADD, text)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_batch_is_searched_and_summed_without_a_sort_or_a_scatter(platform):
    def lowered(function, *arguments):
        traced = jax.jit(jax.vmap(function)).trace(*(x[None] for x in arguments))
        return traced.lower(lowering_platforms=(platform,)).as_text()

    assert not re.search(
        SORT, lowered(lambda *x: bv.nearest_words(*x, 5), POINTS, WORDS)
    )
    for name in ("kmeans", "vlad", "fisher"):
        assert not re.search(SCATTER_ADD, lowered(*CORE[name]))
    assert re.search(SORT, lowered(lambda x: jax.lax.top_k(x, 5), POINTS))
    assert re.search(SCATTER_ADD, lowered(lambda x: x.at[KEY].add(1), POINTS))


def test_the_accelerators_branches_give_the_same_answers():
    def exact(points):
        return bv.llc_exact(points, unit_rows(1, 30, 12)).dense(30)

    model, image = released("bvwc"), released_images()[0][:67, :61]
    wanted = model.scores(image)[0], exact(unit_rows(0, 40, 12))
    with native.using(native.JAX), as_accelerator():
        np.testing.assert_allclose(model(image), wanted[0], atol=1e-3)
        np.testing.assert_allclose(exact(unit_rows(0, 40, 12)), wanted[1], atol=2e-4)


@pytest.mark.parametrize(("preset", "width"), [("llc", 128), ("fisher", 64)])
def test_the_memory_estimate_covers_what_an_accelerators_batch_holds(preset, width):
    config, small = bv.get_config(preset), released(preset).vocabulary
    words, rows = config.codebook.size, np.ones((config.codebook.size, width), "f")
    arrays = small._replace(words=rows)
    if small.variances is not None:
        whitening = np.ones((128, width - 2), "f")
        arrays = arrays._replace(variances=rows, priors=rows[:, 0], whitening=whitening)
    encoder, images = (
        from_record(arrays, Record.of(config)),
        np.ones((16, 300, 300), "f"),
    )
    with native.using(native.JAX), as_accelerator():
        compiled = jax.jit(jax.vmap(encoder)).lower(images).compile()
    held = compiled.memory_analysis().temp_size_in_bytes
    patches = encoder.structure[0][1].descriptor.count((300, 300)) * 128 * 4 * 16
    estimate = memory._PATCH_COPIES * patches + memory.search_bytes(words, 16)
    assert held <= estimate <= 2 * held


def test_importing_changes_no_jax_setting():
    script = (
        "import jax; before = dict(jax.config.values); import bvwc_jax, pkgutil;"
        "[__import__(x.name) for x in pkgutil.walk_packages(bvwc_jax.__path__, "
        "'bvwc_jax.')];"
        "print([k for k, v in before.items() if jax.config.values[k] != v])"
    )
    assert run_python("-c", script).strip() == "[]"


def test_a_gpu_is_charged_only_for_the_images_that_it_holds_at_once(monkeypatch):
    monkeypatch.setattr(parallel, "on_cpu", lambda: False)
    runtime = Runtime(threads=32)
    batch = batching.device_batch(runtime)
    assert batching.images_at_once(40, runtime) == batch
    assert batching.images_at_once(10**6, runtime) <= 4 * batch
