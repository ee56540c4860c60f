"""Measures the time and peak memory of the commands on Fashion-MNIST.

    python -m experiments.scale --data=/usr/share/datasets/fashion-mnist --workdir=DIR

Trains on all 60,000 images, whose 10 GB of features go to DIR. Then runs predict and
evaluate on 1,000 and on 10,000 images, and predict on one. Run it on an idle machine.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

from absl import flags
from PIL import Image
from tqdm import tqdm

import bvwc_jax
from bvwc_jax import mains
from bvwc_jax.mains import write_json
from experiments import machine, tables
from experiments.datasets import read_fashion

FLAGS = flags.FlagValues()
_DATA = flags.DEFINE_string("data", None, "The folder of the *-ubyte.gz files.", FLAGS)
_WORKDIR = flags.DEFINE_string("workdir", None, "For images, features, results.", FLAGS)

# Images are enlarged from 28 to 56 pixels. A gap of 1% is plenty for accuracy, and
# every step of the SVM reads the features twice.
_SETTINGS = [
    "--config=bvwc",
    "--config.image.min_side=56",
    "--config.image.max_side=56",
    "--config.descriptor.patch_sizes=12,16,24",
    "--config.descriptor.stride=4",
    "--config.classifier.c=1",
    "--config.classifier.tolerance=0.01",
]


def _write_images(
    data: Path, part: str, folder: Path, limit: int | None = None
) -> Path:
    if not folder.exists():
        staging = folder.with_suffix(".partial")
        images, labels = read_fashion(data, part)
        for index, label in enumerate(tqdm(labels[:limit], "Writing")):
            (staging / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(images[index]).save(staging / str(label) / f"{index}.png")
        staging.rename(folder)
    return folder


def _measure(*arguments: object) -> dict[str, Any]:
    """Runs one command in a process of its own."""
    command = [sys.executable, "-m", "bvwc_jax", *map(str, arguments)]
    started = time.perf_counter()
    _, peak = machine.run_measured(command)
    return {"seconds": round(time.perf_counter() - started, 2), "peak_gb": peak}


def main(_: mains.Arguments) -> None:
    """Runs and records."""
    data, workdir = (Path(x).expanduser() for x in mains.require(_DATA, _WORKDIR))
    path, model = workdir / "scale.json", workdir / "model.npz"
    results = json.loads(path.read_text("utf-8")) if path.exists() else {"runs": {}}
    runs = results["runs"]
    if "train, 60,000 images" not in runs:
        train = _write_images(data, "train", workdir / "train")
        runs["train, 60,000 images"] = _measure(
            "train",
            f"--data={train}",
            f"--model={model}",
            f"--workdir={workdir}",
            *_SETTINGS,
        )
        results |= {
            "settings": _SETTINGS,
            "diagnostics": bvwc_jax.load(model).diagnostics,
        }
        write_json(path, results)

    small, full = (
        _write_images(data, "t10k", workdir / f"test{n}", n) for n in (1000, 10_000)
    )
    flag, one = f"--model={model}", next(small.glob("*/*.png"))
    _measure("evaluate", flag, f"--data={small}", f"--workdir={workdir}")  # Compiles.
    for count, folder in (("1,000", small), ("10,000", full)):
        runs[f"predict, {count} images"] = _measure("predict", flag, folder)
        runs[f"evaluate, {count} images"] = _measure(
            "evaluate", flag, f"--data={folder}", f"--workdir={workdir}"
        )
    singles = [_measure("predict", flag, one) for _ in range(5)]
    runs["predict, 1 image (median of 5)"] = sorted(
        singles, key=lambda r: r["seconds"]
    )[2]
    results["accuracy"] = json.loads((workdir / "metrics.json").read_text("utf-8"))[
        "accuracy"
    ]
    results["machine"] = machine.describe()
    write_json(path, results)
    print(tables.scale_table(results))


if __name__ == "__main__":
    mains.run(main, FLAGS, __doc__)
