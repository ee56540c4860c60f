"""Flipped and cut bytes give a clear refusal, a rebuilt cache or the same answer."""

import jax
import numpy as np
import pytest

import bvwc_jax
from bvwc_jax.cli import process
from bvwc_jax.runtime.cache import Cache
from bvwc_jax.runtime.features import holding
from tests.helpers import RELEASED

ROWS = np.random.default_rng(0).random((20, 300), np.float32)


def damaged(path, count):
    """Writes one damaged form after another. Headers and indexes get most flips."""
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    marks = [i for i in range(len(whole)) if whole[i : i + 2] in (b"PK", b"\x93N")]
    for turn in range(count):
        content, place = bytearray(whole), rng.integers(len(whole))
        if marks and turn % 3:
            place = min(rng.choice(marks) + rng.integers(100), len(whole) - 1)
        content[place] ^= 1 << rng.integers(8)
        path.write_bytes(content[:place] if turn % 6 == 0 else content)
        yield


@pytest.mark.parametrize("resaved", [False, True])
def test_a_model(tmp_path, resaved):
    (path := tmp_path / "m.npz").write_bytes((RELEASED / "bvwc.npz").read_bytes())
    model, refusals = bvwc_jax.load(path), 0
    if resaved:
        model.save(path)
    for _ in damaged(path, 300):
        try:
            opened = bvwc_jax.load(path)
        except bvwc_jax.InputError as error:
            assert str(path) in str(error)
            refusals += 1
            continue
        assert jax.tree.structure(opened) == jax.tree.structure(model)
        assert all(map(np.array_equal, *map(jax.tree.leaves, (opened, model))))
    assert refusals > 150


def test_a_stage(tmp_path):
    def run():
        return Cache(tmp_path).run("x", 1, lambda: {"a": ROWS, "b": ROWS[0], "c": 2})

    wanted = run()
    for _ in damaged(*tmp_path.glob("cache/*"), 300):
        np.testing.assert_equal(run(), wanted)


def test_features(tmp_path):
    def run(stream):
        with holding(stream, *ROWS.shape, 1, tmp_path / "f") as features:
            np.testing.assert_array_equal(features[:], ROWS)

    run(ROWS)
    for _ in damaged(tmp_path / "f", 30):
        run(ROWS)
        run(None)  # It has healed.


def test_compiled_code(tmp_path):
    from jax.experimental.compilation_cache import compilation_cache

    def run():
        def double(x):
            return 2 * x

        with process.keeping_compiled_code():
            np.testing.assert_array_equal(jax.jit(double)(ROWS), 2 * ROWS)

    def use(folder):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        compilation_cache.reset_cache()

    before = jax.config.values["jax_compilation_cache_dir"]
    try:
        use(tmp_path)
        run()
        (entry,) = tmp_path.glob("jit_double*")
        for _ in damaged(entry, 8):
            broken = entry.read_bytes()
            run()  # This deletes it, and the next makes it anew.
            run()
            assert entry.read_bytes() != broken
    finally:
        use(before)
