"""An edit of the mathematics takes effect, whatever stands in for it."""

import functools
import shutil

import jax
import numpy as np
import pytest

import bvwc_jax as bv
from bvwc_jax.codebooks import projection
from bvwc_jax.core import numerics
from bvwc_jax.core.definitions import function_digest
from bvwc_jax.descriptors import hog
from bvwc_jax.descriptors.canvas import Canvas
from bvwc_jax.native import loader
from tests.helpers import (
    ROOT,
    instruction_sets,
    run_python,
    small_config,
    textures,
    unit_rows,
)

KEY, NOTICE = jax.random.key(0), "so it runs in place of the kernel"
START, POINTS, WORDS = unit_rows(0, 12, 4), unit_rows(1, 60, 12), unit_rows(2, 20, 4)
RULE = np.random.default_rng(0).permuted(np.tile(np.arange(20), (60, 1)), axis=1)[:, :3]
IMAGES, LABELS = textures(3, 0)
needs_kernels = pytest.mark.skipif(not instruction_sets(), reason="None are built.")


@pytest.fixture(autouse=True)
def nothing_said_yet():
    loader.announce_edit.cache_clear()


def learn(**options):
    return bv.learn_projection(KEY, START, POINTS, RULE, WORDS, steps=1024, **options)


def idle(projection, *_, **__):
    return projection, 0.0


def test_a_digest_is_the_same_however_jax_names_its_array(monkeypatch):
    digests = set()
    for name in ("Array", "jaxlib._jax.Array"):
        monkeypatch.setattr(numerics, "Array", type(name, (), {}))
        digests.add(function_digest(numerics.as_float))
    assert len(digests) == 1


def test_a_step_that_is_given_or_replaced_runs_and_one_line_says_so(
    monkeypatch, caplog
):
    usual = learn().projection
    assert not np.allclose(usual, START) and NOTICE not in caplog.text
    np.testing.assert_array_equal(learn(step=idle).projection, START)
    for step in (
        idle,
        functools.wraps(bv.passive_aggressive_step)(lambda *x, **_: idle(*x)),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(projection, "passive_aggressive_step", step)
            np.testing.assert_array_equal(learn().projection, START)
    np.testing.assert_array_equal(learn().projection, usual)
    assert caplog.text.count(f"passive_aggressive has been changed, {NOTICE}") == 2


@pytest.mark.parametrize(
    ("name", "value"), [("_CLIP", 0.05), ("normalize", lambda raw, _: raw)]
)
def test_a_replaced_helper_or_constant_outlives_no_compiled_program(
    name, value, monkeypatch, model
):
    pixels = np.float32(IMAGES[0] / 255)

    def answers():
        return bv.dense_hog(pixels).descriptors, model(pixels), model.scores(pixels)

    usual = answers()
    with monkeypatch.context() as patch:
        patch.setattr(hog, name, value)
        assert not any(map(np.allclose, answers(), usual))
    np.testing.assert_equal(*jax.device_get((answers(), usual)))


def test_a_subclass_does_not_inherit_a_kernel_for_other_mathematics():
    @bv.register("raw")
    class Raw(hog.Hog):
        @staticmethod
        def finish(raw, threshold):
            return 0 * raw + 7

    image = Canvas(np.float32(IMAGES[0] / 255), None, np.array(IMAGES[0].shape))
    assert (Raw()(image, None).descriptors == 7).all()


def test_a_replacement_invalidates_a_work_folder(monkeypatch, tmp_path, caplog):
    def fitted():
        model = bv.fit(IMAGES, LABELS, config=small_config(), workdir=tmp_path)
        return model.vocabulary.projection, model.diagnostics["projection_loss"]

    usual = fitted()
    np.testing.assert_equal(fitted(), usual)
    assert "Reusing the finished stage bilevel_spectral" in caplog.text
    monkeypatch.setattr(projection, "passive_aggressive_step", idle)
    assert fitted()[1] == 0 < usual[1]


SCRIPT = """
import logging, sys
sys.path.insert(0, sys.argv[1])
logging.basicConfig(stream=sys.stdout)
import numpy as np, bvwc_jax
from bvwc_jax.runtime.cache import Cache
print(bvwc_jax.soft_assignment(np.eye(2), np.eye(2), neighbors=2).weights[0, 0] > 0.5)
print(Cache(sys.argv[1]).path("stage", [], "").name)
"""


@needs_kernels
def test_an_edit_of_the_source_runs_and_invalidates_a_work_folder(tmp_path):
    file = shutil.copytree(ROOT / "bvwc_jax", tmp_path / "bvwc_jax") / "coding/soft.py"

    def said(old, new):
        assert old in (source := file.read_text())
        file.write_text(source.replace(old, new))
        return run_python("-B", "-c", SCRIPT, tmp_path, BVWC_KERNELS="").splitlines()

    commented = said("    inputs: Any =", "    # A comment.\n    inputs: Any =")
    edited = said("softmax(-theta", "softmax(theta")
    assert commented[0] == "True" and len(commented) == 2
    assert NOTICE in edited[0] and edited[1] == "False" and edited[2] != commented[1]


@needs_kernels
@pytest.mark.parametrize("preset", ["auto", "llc", "scspm"])
def test_the_definitions_are_those_that_were_tested(preset, caplog):
    """If not, run python -m tests.native.record."""
    config = small_config(preset, codebook={"shortlist": 16 * (preset == "llc")})
    train = functools.partial(bv.train, num_classes=2, config=config)
    jax.eval_shape(train, KEY, np.zeros((64, 70, 70, 3), np.uint8), np.arange(64) % 2)
    assert NOTICE not in caplog.text
