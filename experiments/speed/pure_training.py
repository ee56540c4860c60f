"""Compares the accuracy, time and memory of `train` and `fit` on images of one size.

Usage: python -m experiments.speed.pure_training \\
    --scenes=PATH --caltech=PATH --workdir=DIR

Results: docs/measurements/speed.md.
"""

import itertools
import json
import sys
from pathlib import Path

import jax
import numpy as np
from absl import flags
from PIL import Image

import bvwc_jax
from bvwc_jax import Dataset, Model, mains
from experiments import machine, timing

FLAGS = flags.FlagValues()
_SCENES = flags.DEFINE_string("scenes", None, "The folder of 15-Scenes.", FLAGS)
_CALTECH = flags.DEFINE_string("caltech", None, "The folder of Caltech-101.", FLAGS)
_WORKDIR = flags.DEFINE_string("workdir", None, "For pure_training.json.", FLAGS)
_ONLY = flags.DEFINE_list("only", None, "SET,PRESET,train or fit: print it.", FLAGS)

_PRESETS, _SEEDS, _SIDE, _COLOR_CLASSES = ("bvwc", "auto"), (0, 1, 2), 160, 20
# Training images of each class, and as many test images.
_PER_CLASS = {"15-Scenes": 50, "Caltech-101": 30}
# `train` keeps neither, so `fit` is spared them too.
_LEAN = {"keep.novelty": False, "keep.signatures": False}


def _read(name: str) -> tuple[Dataset, np.ndarray]:
    """A data set and its resized pixels. Of Caltech-101, it takes 20 large classes."""
    if name == "15-Scenes":
        dataset = bvwc_jax.read_benchmark("scenes15", mains.require(_SCENES)[0])
    else:
        whole = bvwc_jax.read_benchmark("caltech101", mains.require(_CALTECH)[0])
        large = np.flatnonzero(np.bincount(whole.labels) >= 2 * _PER_CLASS[name])
        part = whole.select(
            np.flatnonzero(np.isin(whole.labels, large[-_COLOR_CLASSES:]))
        )
        dataset = Dataset.from_labels(part.images, part.labels)
    mode = "L" if name == "15-Scenes" else "RGB"
    opened = (Image.open(str(path)).convert(mode) for path in dataset.images)
    return dataset, np.stack([np.asarray(x.resize((_SIDE, _SIDE))) for x in opened])


def _runs(name: str, preset: str, way: str) -> dict[str, list[float]]:
    (dataset, images), size = _read(name), _PER_CLASS[name]
    config, labels = bvwc_jax.get_config(preset, _LEAN), dataset.labels

    def learn(rows: np.ndarray, seed: int) -> Model:
        if way == "fit":
            return bvwc_jax.fit(images[rows], labels[rows], config=config, seed=seed)
        given = jax.random.key(seed), images[rows], labels[rows]
        return bvwc_jax.train(*given, num_classes=len(dataset.classes), config=config)

    result: dict[str, list[float]] = {"scores": [], "seconds": []}
    for seed in _SEEDS:
        train, test = bvwc_jax.per_class_split(dataset, [size], size, seed)[size]
        seconds, model = timing.timed(lambda: learn(train, seed))  # noqa: B023
        tested = bvwc_jax.compute_metrics(
            model.scores(images[test]), dataset.select(test)
        )
        result["scores"].append(100 * tested["mean_class_accuracy"])
        result["seconds"].append(seconds)
    return result


def main(_: mains.Arguments) -> None:
    """Runs what pure_training.json lacks, each in a process of its own."""
    if _ONLY.value:
        print(json.dumps(_runs(*_ONLY.value)))
        return
    scenes, caltech, workdir = mains.require(_SCENES, _CALTECH, _WORKDIR)
    command = [sys.executable, "-m", "experiments.speed.pure_training"]
    command += [f"--scenes={scenes}", f"--caltech={caltech}"]
    path = Path(workdir, "pure_training.json")
    results = json.loads(path.read_text()) if path.exists() else {"runs": {}}
    results["machine"] = machine.describe()
    for row in itertools.product(_PER_CLASS, _PRESETS, ("train", "fit")):
        if (name := ",".join(row)) not in results["runs"]:
            printed, peak = machine.run_measured([*command, f"--only={name}"])
            results["runs"][name] = json.loads(printed) | {"peak_gb": peak}
            mains.write_json(path, results)


if __name__ == "__main__":
    mains.run(main, FLAGS, __doc__)
