"""Times two contenders in turn."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np


class Contest(NamedTuple):
    """One row of the benchmark.

    Attributes:
      ours: Does the work.
      peer: Does the same work with other tools.
      target: The speed-up that we aim for, if any.
      operations: The work's floating-point operations, for its floor.
      long: Whether it takes long enough to be run fewer times.
      quality: Compares the two results, outside the timing.
    """

    ours: Callable[[], Any]
    peer: Callable[[], Any]
    target: float | None = None
    operations: float | None = None
    long: bool = False
    quality: Callable[[Any, Any], dict[str, Any]] | None = None


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that a call takes, and its result."""
    started = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - started, result


def product_rate() -> float:
    """The best float32 operations per second of a large product, in JAX or NumPy."""
    side = 3072
    matrix = np.random.default_rng(0).random((side, side), np.float32)
    on_device = jax.device_put(matrix)
    contenders: list[Callable[[], Any]] = [
        lambda: jax.numpy.matmul(on_device, on_device, precision="highest")
    ] * 4
    contenders += [lambda: matrix @ matrix] * 4
    return 2 * side**3 / min(timed(function)[0] for function in contenders)


def run_contest(contest: Contest, runs: int) -> dict[str, Any]:
    """Compiles afresh, then interleaves the runs."""
    rate = product_rate()
    jax.clear_caches()
    first, _ = timed(contest.ours)
    if not contest.long:
        contest.peer()
    seconds: dict[str, list[float]] = {"ours": [], "peer": []}
    results = {}
    for _ in range(runs):
        for name, function in (("ours", contest.ours), ("peer", contest.peer)):
            time.sleep(0.2)  # Lets the other's worker threads stop spinning.
            elapsed, results[name] = timed(function)
            seconds[name].append(round(elapsed, 5))
    ours, peer = (float(np.median(times)) for times in seconds.values())
    return {
        "seconds": seconds,
        "speedup": round(peer / ours, 2),
        "target": contest.target,
        "compile_seconds": round(max(0, first - ours), 2),
        "product_gflops": round(rate / 1e9),
        "floor_seconds": contest.operations and round(contest.operations / rate, 5),
        "quality": contest.quality(results["ours"], results["peer"])
        if contest.quality
        else {},
    }
