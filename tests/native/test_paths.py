"""Which path runs, and that nothing but speed depends on it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import bvwc_jax as bv
from bvwc_jax import native
from bvwc_jax.native import loader
from bvwc_jax.runtime.batching import one_shape
from tests.helpers import (
    ROOT,
    compilations,
    instruction_sets,
    released,
    released_images,
    unit_rows,
)

needs_kernels = pytest.mark.skipif(
    not instruction_sets(), reason="No kernels are built."
)
POINTS, WORDS = unit_rows(0, 40, 16), unit_rows(1, 20, 16)


@pytest.fixture
def best_path():
    with native.using(native.available()[0]):
        yield


@pytest.fixture
def reload(monkeypatch):
    """Makes the loader start anew, in this test and after it."""
    monkeypatch.delenv(loader.VARIABLE, raising=False)
    caches = loader._announced, loader._default, loader._library
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


def weights(points):
    return bv.soft_assignment(points, WORDS).weights


def kernels_in(text):
    return text.count("custom_call @bvwc_jax")


@needs_kernels
def test_jit_and_vmap_take_the_kernels_and_export_and_gradients_do_not(best_path):
    stack = np.stack([POINTS, POINTS[::-1]])
    for function, points in [(weights, POINTS), (jax.vmap(weights), stack)]:
        traced = jax.jit(function).trace(points)
        assert kernels_in(traced.lower().as_text()) == 2
        assert not kernels_in(traced.lower(lowering_platforms=("cuda",)).as_text())
        exported = jax.export.export(jax.jit(function))(points)
        assert not kernels_in(exported.mlir_module())
        np.testing.assert_allclose(exported.call(points), function(points), atol=1e-5)
        with native.using(native.JAX):
            assert not kernels_in(jax.jit(function).lower(points).as_text())

    slopes = jax.jit(jax.vmap(jax.grad(lambda x: weights(x)[:, 0].sum())))
    with native.using(native.JAX):
        wanted = slopes(stack)
    assert abs(wanted).max() > 0.1
    np.testing.assert_allclose(slopes(stack), wanted, atol=1e-5)


@needs_kernels
def test_they_work_under_shard_map_and_without_jit(best_path):
    mesh, rows = jax.make_mesh((1,), ("rows",)), jax.P("rows")
    sharded = jax.shard_map(weights, mesh=mesh, in_specs=rows, out_specs=rows)
    placed = jax.device_put(POINTS, jax.NamedSharding(mesh, rows))
    np.testing.assert_array_equal(jax.jit(sharded)(placed), weights(POINTS))
    with jax.disable_jit():
        rooted = bv.root_sift(POINTS)
    np.testing.assert_allclose(rooted, bv.root_sift(POINTS), atol=1e-6)


@needs_kernels
@pytest.mark.parametrize("name", ["bvwc", "two channels"])
def test_both_paths_give_the_same_features(named, name, best_path):
    encoder, images = named(name).encoder, released_images()
    with native.using(native.JAX):
        wanted = encoder.encode(images)
    assert np.sum(encoder.encode(images) * wanted, 1).min() > 0.9995


@needs_kernels
def test_a_new_image_size_compiles_nothing(best_path):
    model, rng = released("bvwc"), np.random.default_rng(0)
    images = [rng.random(shape) for shape in [(5, 7), (300, 41), (170, 900), (64, 64)]]
    model.scores(images[-1])
    with compilations() as compiled:
        model.scores(images)
        assert not compiled
        jax.jit(lambda x: x + 1)(1)
    assert compiled


def test_a_small_image_never_gets_a_huge_canvas():
    sides = {one_shape((side, 1), 4096)[0] for side in range(1, 4097)}
    assert sides == {512, 1024, 2048, 4096}
    for most in (300, 513, 1025):
        for n in range(1, most + 1):
            rows, columns = one_shape((1, n), most)
            assert rows <= 512 and n <= columns <= most


def test_the_variable_chooses_and_the_version_tells(reload, monkeypatch, bvwc):
    assert native.available()[0] in bvwc("--version").out
    for value, status, words in [("jax", 0, "pure JAX: set by"), ("sse", 1, "one of")]:
        loader._default.cache_clear()
        monkeypatch.setenv(loader.VARIABLE, value)
        outcome = bvwc("--version")
        assert outcome.status == status
        assert words in outcome.out + outcome.err


def refuse(*_):
    raise jax.errors.JaxRuntimeError("INVALID_ARGUMENT: another FFI version\nand more")


@needs_kernels
@pytest.mark.parametrize(
    ("owner", "name", "fake", "cause"),
    [
        (loader, "sources_checksum", lambda: 0, "other sources"),
        (jax.ffi, "register_ffi_target", refuse, "another FFI version"),
        (loader.importlib.util, "find_spec", lambda _: None, "were not built"),
    ],
)
def test_unusable_kernels_give_one_line(
    reload, monkeypatch, caplog, owner, name, fake, cause
):
    monkeypatch.setattr(owner, name, fake)
    assert native.path() == native.path() == native.JAX
    (line,) = caplog.text.splitlines()
    assert cause in line
    assert ("compiler" in line) == (cause == "were not built")
    assert ("--no-build-isolation" in line) == (cause == "another FFI version")
    assert line.endswith("-e .")


@pytest.mark.skipif(len(instruction_sets()) < 2, reason="It needs two libraries.")
@pytest.mark.skipif(sys.platform != "linux", reason="It needs ELF files.")
def test_a_library_that_is_cut_short_gives_way_to_the_next(
    reload, monkeypatch, caplog, tmp_path
):
    (best, second, *_), find = native.available(), loader.importlib.util.find_spec
    spec = find(f"bvwc_jax.native.kernels._{best}")
    (tmp_path / "cut.so").write_bytes(Path(spec.origin).read_bytes()[:50_000])
    spec.origin = str(tmp_path / "cut.so")
    monkeypatch.setattr(
        loader.importlib.util,
        "find_spec",
        lambda x: spec if x == spec.name else find(x),
    )
    loader._library.cache_clear()
    assert native.path() == second
    assert "cut short" in caplog.text


def test_without_a_compiler_it_builds_and_past_a_damaged_library_it_runs(tmp_path):
    ignored = shutil.ignore_patterns("*.so")
    shutil.copytree(ROOT / "bvwc_jax", tmp_path / "bvwc_jax", ignore=ignored)
    for name in ("setup.py", "README.md", "requirements.txt"):
        shutil.copy(ROOT / name, tmp_path)
    missing = str(tmp_path / "no-compiler")
    environment = {**os.environ, "CC": missing, "CXX": missing, loader.VARIABLE: ""}

    def run(*arguments):
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        )

    run("setup.py", "build_ext", "--inplace")
    assert not list(tmp_path.rglob("*.so"))
    (tmp_path / "bvwc_jax/native/kernels/_portable.so").write_text("damaged")
    outcome = run("-c", "import bvwc_jax as b, numpy; print(b.root_sift(numpy.eye(1)))")
    assert outcome.stdout == "[[1.]]\n"
    (line,) = outcome.stderr.splitlines()
    assert "do not load" in line
