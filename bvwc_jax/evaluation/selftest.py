"""Runs each stage on every device and kernel, and compares it with pure JAX."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from bvwc_jax import native
from bvwc_jax.core.errors import InputError
from bvwc_jax.core.platforms import as_accelerator
from bvwc_jax.evaluation.selftest_stages import Check, checks

REFERENCE = "cpu:0, pure JAX"


class Outcome(NamedTuple):
    """One stage on one path. `error` is relative to the reference's size."""

    path: str
    stage: str
    agrees: bool
    error: float | None
    tolerance: float
    milliseconds: float | None
    failure: str | None = None


def _paths() -> dict[str, tuple[Any, str, Callable[[], Any]]]:
    """Returns each way to compute: its device, its kernels, and a context to run in."""
    try:
        cpus = jax.local_devices(backend="cpu")
    except RuntimeError:
        raise InputError(
            "The reference needs the CPU: add it to JAX_PLATFORMS."
        ) from None
    plain: Any = contextlib.nullcontext
    paths = {REFERENCE: (cpus[0], native.JAX, plain)}
    for device in dict.fromkeys([*cpus, *jax.local_devices()]):
        kernels = native.path() if device in cpus else native.JAX
        how = "pure JAX" if kernels == native.JAX else f"{kernels} kernels"
        kind = how if device in cpus else device.device_kind
        paths[f"{device.platform}:{device.id}, {kind}"] = device, kernels, plain
    paths["cpu:0, accelerators' forms"] = cpus[0], native.JAX, as_accelerator
    return paths


def _timed(check: Check, device: Any, usual: bool) -> tuple[list[np.ndarray], float]:
    function: Callable[..., Any]
    function, inputs = jax.jit(check.function), jax.device_put(check.inputs, device)
    if usual and check.on_host:
        function, inputs = check.on_host, check.inputs
    jax.block_until_ready(function(*inputs))  # Compiles.
    started = time.perf_counter()
    result = jax.block_until_ready(function(*inputs))
    milliseconds = 1000 * (time.perf_counter() - started)
    return [
        np.asarray(leaf, np.float64) for leaf in jax.tree.leaves(result)
    ], milliseconds


def outcomes() -> Iterator[Outcome]:
    """Yields each stage's outcome on the reference path, and then on every other."""
    paths, wanted = _paths(), dict[str, list[np.ndarray]]()
    with jax.default_device(paths[REFERENCE][0]), native.using(native.JAX):
        stages = checks()
    usual = [
        path
        for path, (device, _, forms) in paths.items()
        if device == jax.local_devices()[0] and forms is not as_accelerator
    ][-1]
    for path, (device, kernels, forms) in paths.items():
        for stage, check in stages.items():
            outcome = functools.partial(Outcome, path, stage, tolerance=check.tolerance)
            try:
                with jax.default_device(device), native.using(kernels), forms():
                    result, milliseconds = _timed(check, device, path == usual)
            except Exception as error:  # A device's compiler can fail in any way.
                if path == REFERENCE:
                    raise
                cause = f"{type(error).__name__}: {error}".splitlines()[0]
                yield outcome(False, None, milliseconds=None, failure=cause)
                continue
            pairs = zip(result, wanted.setdefault(stage, result), strict=True)
            worst = np.max(
                [np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in pairs]
            )
            agrees = bool(worst <= check.tolerance)
            if np.isfinite(worst):
                yield outcome(agrees, float(worst), milliseconds=milliseconds)
            else:
                yield outcome(
                    False, None, milliseconds=milliseconds, failure="NaN or ∞"
                )
