"""Times contenders in turn."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from bvwc_jax import native

_SLOWER_PATHS = ("avx2", native.JAX)


class Contest(NamedTuple):
    """One row of the benchmark.

    Attributes:
      ours: Does the work.
      peer: Does the same work with other tools.
      long: Whether it takes long enough to be run fewer times.
      quality: Compares the two results, outside the timing.
      every_path: Whether to time ours with AVX2 alone and in pure JAX too.
      warm_up: In place of one run of each contender, which compiles.
    """

    ours: Callable[[], Any]
    peer: Callable[[], Any]
    long: bool = False
    quality: Callable[[Any, Any], dict[str, Any]] | None = None
    every_path: bool = True
    warm_up: Callable[[], Any] | None = None


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that a call takes, and its result."""
    started = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - started, result


def run_contest(contest: Contest, runs: int) -> dict[str, Any]:
    """Runs the contenders in turns."""
    best, *others = native.available()
    slower = [x for x in _SLOWER_PATHS if x in others and contest.every_path]
    paths = {"ours": best} | dict(zip(slower, slower, strict=True))

    def run(name: str) -> tuple[float, Any]:
        time.sleep(0.2)  # Lets the last one's worker threads stop spinning.
        with native.using(paths.get(name, best)):
            return timed(contest.ours if name in paths else contest.peer)

    if contest.warm_up:
        contest.warm_up()
    else:
        for name in paths if contest.long else [*paths, "peer"]:
            run(name)
    seconds: dict[str, list[float]] = {name: [] for name in [*paths, "peer"]}
    results = {}
    for _ in range(runs):
        for name in seconds:
            elapsed, results[name] = run(name)
            seconds[name].append(round(elapsed, 5))
    peer = np.median(seconds["peer"])
    speedups = {
        name: round(float(peer / np.median(seconds[name])), 2) for name in paths
    }
    return {
        "path": best,
        "seconds": seconds,
        "speedup": speedups.pop("ours"),
        "slower_paths": speedups,
        "quality": contest.quality(results["ours"], results["peer"])
        if contest.quality
        else {},
    }
