"""`train` against `fit` on 15-Scenes at one size, and what a sweep costs.

Usage: python -m experiments.speed.pure_training --data=PATH --workdir=DIR

Results: docs/measurements/speed.md.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags
from PIL import Image

import bvwc_jax
from bvwc_jax import mains
from experiments import machine, timing

FLAGS = flags.FlagValues()
_DATA = flags.DEFINE_string("data", None, "15-Scenes, with a folder train.", FLAGS)
_WORKDIR = flags.DEFINE_string("workdir", None, "For pure_training.json.", FLAGS)
_ONLY = flags.DEFINE_list("only", None, "PRESET,train or PRESET,fit: print it.", FLAGS)

_PRESETS, _SEEDS, _SIDE, _PER_CLASS = ("bvwc", "llc", "fisher"), (0, 1, 2), 224, 100
# `train` keeps neither, so `fit` is spared them too.
_LEAN = {"keep.novelty": False, "keep.signatures": False}
_GRID = ["--grid=coding.theta=2.5,5,10,20", "--grid=classifier.c=1,3,10,30"]


def _runs(data: str, preset: str, way: str) -> dict[str, list[float]]:
    dataset = bvwc_jax.read_benchmark("scenes15", data)
    images, labels = np.empty((len(dataset), _SIDE, _SIDE), np.uint8), dataset.labels
    for row, path in enumerate(dataset.images):
        grey = Image.open(str(path)).convert("L")
        images[row] = np.asarray(grey.resize((_SIDE, _SIDE)))
    config, count = bvwc_jax.get_config(preset, _LEAN), len(dataset.classes)

    def learn(rows: np.ndarray, seed: int) -> Any:
        if way == "fit":
            return bvwc_jax.fit(images[rows], labels[rows], config=config, seed=seed)
        given = jax.random.key(seed), images[rows], labels[rows]
        return bvwc_jax.train(*given, num_classes=count, config=config)

    result: dict[str, list[float]] = {"scores": [], "seconds": []}
    for seed in _SEEDS:
        split = bvwc_jax.per_class_split(dataset, [_PER_CLASS], _PER_CLASS, seed)
        train, test = split[_PER_CLASS]
        seconds, model = timing.timed(lambda: learn(train, seed))  # noqa: B023
        tested = bvwc_jax.compute_metrics(
            model.scores(images[test]), dataset.select(test)
        )
        result["scores"].append(100 * tested["mean_class_accuracy"])
        result["seconds"].append(seconds)
    return result


def _crossval_seconds(data: str, *grid: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        words = ["crossval", f"--data={data}", f"--workdir={folder}", *grid]
        command = [sys.executable, "-m", "bvwc_jax", *words]
        return timing.timed(lambda: machine.run_measured(command)[1])[0]


def main(_: mains.Arguments) -> None:
    """Runs what pure_training.json lacks, each in a process of its own."""
    (data,) = mains.require(_DATA)
    if _ONLY.value:
        print(json.dumps(_runs(data, *_ONLY.value)))
        return
    path = Path(mains.require(_WORKDIR)[0], "pure_training.json")
    results = json.loads(path.read_text()) if path.exists() else {"runs": {}}
    results["machine"] = machine.describe()
    for name in (f"{x},{way}" for x in _PRESETS for way in ("train", "fit")):
        if name not in results["runs"]:
            words = [
                "-m",
                "experiments.speed.pure_training",
                f"--data={data}",
                f"--only={name}",
            ]
            printed, peak = machine.run_measured([sys.executable, *words])
            results["runs"][name] = json.loads(printed) | {"peak_gb": peak}
            mains.write_json(path, results)
    if "sweep" not in results:
        # The grid goes first, so that it pays for any compiling.
        grid, point = _crossval_seconds(data, *_GRID), _crossval_seconds(data)
        mains.write_json(path, results | {"sweep": {"grid": grid, "point": point}})


if __name__ == "__main__":
    mains.run(main, FLAGS, __doc__)
