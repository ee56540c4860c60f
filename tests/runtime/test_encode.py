import threading

import numpy as np
import pytest

import bvwc_jax
import bvwc_jax as bv
from bvwc_jax import native
from bvwc_jax.datasets import synthetic
from bvwc_jax.encoder import steps
from bvwc_jax.images import loading as images_module
from bvwc_jax.runtime import parallel, plan
from bvwc_jax.runtime.batching import few_shapes
from bvwc_jax.runtime.judging import judge_images
from tests import oracles
from tests.helpers import compilations, reconfigured, textures

IMAGES = [
    *textures(2, 5)[0],
    synthetic.draw("dots", np.random.default_rng(0), (40, 55)),
]


def test_padded_pipeline_matches_the_unpadded_oracle(model):
    image, (words, projection) = IMAGES[0], model.vocabulary[:2]
    patches = [
        (descriptor, np.add(corner, size / 2 + 0.5))
        for size in (16, 25, 31)
        for corner, descriptor in oracles.hog(image / 255, size, 8).items()
    ]
    descriptors, positions = map(np.array, zip(*patches, strict=True))
    codes = oracles.local_codes(descriptors @ projection, words, 5, oracles.soft)
    wanted = oracles.pyramid(codes, positions, image.shape, [(1, 1), (2, 2), (4, 4)])
    np.testing.assert_allclose(model.encode(image)[0], wanted, atol=1e-5)


def test_order_batch_size_and_threads_change_nothing(model):
    wanted = model.encode(IMAGES)
    np.testing.assert_array_equal(model.encode(IMAGES[::-1]), wanted[::-1])
    features = reconfigured(model, {"runtime": {"batch_size": 4, "threads": 3}}).encode(
        IMAGES
    )
    np.testing.assert_allclose(features, wanted, atol=1e-6)


def test_an_arrays_layout_in_memory_changes_nothing(model):
    for image in (IMAGES[0], np.dstack([IMAGES[0]] * 3)):
        features = model.encode(
            [image, np.asfortranarray(image), np.flip(image[::-1], 0)]
        )
        np.testing.assert_array_equal(features[1:], features[[0, 0]])


def test_steps_that_share_no_input_start_at_once():
    """So that they compile at once. One after the other, these would never meet."""
    meeting = threading.Barrier(2, timeout=20)

    def branch(inputs, gain):
        meeting.wait()
        return gain * inputs[0]

    steps = [branch, branch, lambda inputs, _: sum(inputs)]
    calls = [plan._Call(None, None, plan._frozen(x)) for x in ([0], [0], [1, 2])]
    wanted = plan._frozen({"sum": 3})
    assert plan._side_by_side(steps, calls, wanted, 1, [2, 3, None], 1) == {"sum": 5}


def test_the_accelerators_batching_gives_the_same_features(model, monkeypatch):
    wanted = model.encode(IMAGES[:3])
    monkeypatch.setattr(parallel, "on_cpu", lambda: False)
    np.testing.assert_allclose(model.encode(IMAGES[:3]), wanted, atol=1e-5)


def test_encoders_share_equal_steps_and_each_gets_its_own_result(
    model, model_path, monkeypatch
):
    encoders = [
        model.encoder,
        reconfigured(bvwc_jax.load(model_path), {"coding.method": "llc"}).encoder,
        reconfigured(model, {"image.max_side": 100}).encoder,
        model.encoder.replace(words=model.vocabulary.words[::-1]),
    ]
    wanted, calls, batched = (
        [x.encode(IMAGES[0])[0] for x in encoders],
        [],
        parallel.batched,
    )
    monkeypatch.setattr(plan, "_MOST_JOINED", 0)  # So that each step is one call.
    monkeypatch.setattr(
        parallel,
        "batched",
        lambda step, *static: (
            lambda *x: calls.append(step) or batched(step, *static)(*x)
        ),
    )
    (together,) = bvwc_jax.stream_features(IMAGES[0], encoders)
    np.testing.assert_array_equal(together, wanted)
    assert len({feature.tobytes() for feature in wanted}) == 4
    assert [calls.count(x) for x in (steps.describe, steps.locate, steps.finish)] == [
        2,
        3,
        4,
    ]


@pytest.mark.parametrize("shape", [(1, 1), (7, 9), (2, 5000), (100, 100)])
@pytest.mark.parametrize("value", [0, 128])
def test_flat_tiny_and_thin_images_give_unit_features(model, shape, value):
    feature = model.encode([np.full(shape, value, np.uint8)])
    assert np.linalg.norm(feature) == pytest.approx(1, abs=1e-5)


def test_compilations_are_bounded_in_pure_jax(model):
    sides = {few_shapes([side], 300)[0] for side in range(1, 301)}
    assert sides == {60, 120, 180, 240, 300}
    model = reconfigured(model, {"descriptor.stride": 11, "runtime.threads": 1})
    rng = np.random.default_rng(0)
    images = [rng.random(rng.integers(61, 121, 2)) for _ in range(30)]
    with native.using(native.JAX), compilations() as compiled:
        model.encode(images)
    assert 1 <= len(compiled) <= 3


def test_scoring_reads_a_file_once_and_still_names_every_fault(
    model, data, tmp_path, monkeypatch
):
    good, reads, read = bv.list_images(data / "test")[:3], [], images_module.decode_file
    monkeypatch.setattr(
        images_module, "decode_file", lambda *a: reads.append(a[0]) or read(*a)
    )
    wanted = model.scores(good)
    assert len(reads) == 3
    bad = [tmp_path / "first.png", tmp_path / "last.png"]
    for path in bad:
        path.write_text("no image")
    mixed = [bad[0], *good * 20, bad[1]]
    with pytest.raises(bv.InputError, match="(?s)2 images.*first.png.*last.png"):
        model.scores(mixed)
    runtime = model.encoder.runtime
    scanned, (scores, *_) = judge_images(model, mixed, runtime, skip_unreadable=True)
    assert scanned.rows == list(range(1, 61))
    np.testing.assert_allclose(scores, np.tile(wanted, (20, 1)), atol=1e-6)


def test_an_accelerator_sends_back_scores_and_no_features(model, monkeypatch):
    images, shapes, unstack = textures(1, 0)[0], [], parallel.unstack
    wanted = model.scores(images)
    monkeypatch.setattr(parallel, "on_cpu", lambda: False)
    monkeypatch.setattr(
        parallel, "unstack", lambda x, n: shapes.append(x[0].shape) or unstack(x, n)
    )
    np.testing.assert_allclose(model.scores(images), wanted, atol=1e-5)
    assert shapes == [(16, len(model.classes))]
