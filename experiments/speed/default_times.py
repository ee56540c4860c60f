"""Times what a new user does with the defaults: train, predict and export to ONNX.

Usage: python -m experiments.speed.default_times --photos=FOLDER[,FOLDER] \\
    --good=FOLDER --workdir=DIR

Run it on an idle machine. Results: docs/measurements/speed.md.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from absl import flags
from PIL import Image

import bvwc_jax
from bvwc_jax import mains
from experiments import machine, tables, timing

FLAGS = flags.FlagValues()
_PHOTOS = flags.DEFINE_list("photos", [], "Folders with one for each class.", FLAGS)
_GOOD = flags.DEFINE_list("good", [], "Folders of good images, for detectors.", FLAGS)
_WORKDIR = flags.DEFINE_string("workdir", None, "For default_times.json.", FLAGS)

_BVWC = [sys.executable, "-m", "bvwc_jax"]
_HEIGHT, _WIDTH, _ONNX_RUNS, _MOST_FILES = 240, 300, 9, 750
_ERRORS_ONLY = 3


def _training(folder: str, model: Path, *options: str) -> dict[str, float]:
    """From the start of a process, with an empty compile cache."""
    command = [*_BVWC, "train", f"--data={folder}", f"--model={model}", *options]
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        seconds, (_, peak) = timing.timed(
            lambda: machine.run_measured(command, env=settings)
        )
    return {"seconds": round(seconds, 2), "peak_gb": peak}


def _predict_ms(path: Path, files: list[Any]) -> float:
    """From a file to its scores, once everything is compiled."""
    model = bvwc_jax.load(path)
    model.scores(files)
    return round(1000 * timing.timed(lambda: model.scores(files))[0] / len(files), 2)


def _onnx_ms(model: Path, file: Path) -> float:
    """The median time for one image in ONNX Runtime, on one thread."""
    exported, size = model.with_suffix(".onnx"), f"--size={_HEIGHT},{_WIDTH}"
    command = [*_BVWC, "export", f"--model={model}", f"--output={exported}", size]
    subprocess.run(command, check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, _ERRORS_ONLY
    session = onnxruntime.InferenceSession(exported, options, ["CPUExecutionProvider"])
    mode = "RGB" if len(session.get_inputs()[0].shape) == 3 else "L"
    image = Image.open(file).convert(mode).resize((_WIDTH, _HEIGHT))
    inputs = {"pixels": np.asarray(image, np.float32) / 255}
    runs = [timing.timed(lambda: session.run(None, inputs)) for _ in range(_ONNX_RUNS)]
    return round(1000 * float(np.median([seconds for seconds, _ in runs])), 1)


def _measure(folder: str, detector: bool, with_onnx: bool) -> dict[str, Any]:
    files = bvwc_jax.list_images(folder)
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model.npz")
        row: dict[str, Any] = {"images": len(files), "detector": detector}
        row |= _training(folder, model, f"--normal_only={detector}")
        row["predict_ms"] = _predict_ms(model, files[:: -(-len(files) // _MOST_FILES)])
        row["onnx_ms"] = _onnx_ms(model, files[0]) if with_onnx else None
    return row


def main(_: mains.Arguments) -> None:
    """Times the folders that default_times.json lacks, and exports one of each kind."""
    path = Path(mains.require(_WORKDIR)[0], "default_times.json")
    results = json.loads(path.read_text()) if path.exists() else {"runs": {}}
    results["machine"] = machine.describe()
    for folders, detector in ((_PHOTOS.value, False), (_GOOD.value, True)):
        for folder in folders:
            if (name := Path(folder).name) not in results["runs"]:
                results["runs"][name] = _measure(folder, detector, folder == folders[0])
                mains.write_json(path, results)
    print(tables.default_times_table(results))


if __name__ == "__main__":
    mains.run(main, FLAGS, __doc__)
