"""Times DINOv2's forward pass beside PyTorch and ONNX Runtime, on an idle CPU.

Usage: python -m experiments.speed.network_speed --workdir=DIR
"""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags

import bvwc_jax
from bvwc_jax import mains
from experiments import machine, tables
from experiments.timing import timed
from third_party import dinov2_peers

FLAGS = flags.FlagValues()
_WORKDIR = flags.DEFINE_string("workdir", None, "For network_speed.json.", FLAGS)
_TURNS = flags.DEFINE_integer("turns", 11, "Runs of each.", 1, flag_values=FLAGS)

_NAME = "facebook/dinov2-small"
_IMAGES = 6


def main(_: mains.Arguments) -> None:
    """Runs the contenders in turns, one image at a time and several at once."""
    (workdir,) = mains.require(_WORKDIR)
    images = np.random.default_rng(0).random((_IMAGES, 224, 224, 3), np.float32)
    batch, weights = dinov2_peers.standardised(images), bvwc_jax.load_dinov2(_NAME)
    singles = list(batch[:, None])

    def ours(image: np.ndarray) -> np.ndarray:
        patches, class_token = jax.device_get(bvwc_jax.dense_dinov2(image, weights))
        return np.vstack([class_token, patches.descriptors])

    torch = dinov2_peers.in_pytorch(_NAME)
    onnx, onnx_batch = (
        dinov2_peers.in_onnx_runtime(_NAME, x) for x in (singles[0], batch)
    )
    pool = ThreadPoolExecutor((os.cpu_count() or 1) + 1)
    contenders: dict[tuple[str, str], Callable[[], Any]] = {
        ("bvwc_jax", "alone"): lambda: list(map(ours, images)),
        ("PyTorch", "alone"): lambda: [torch(x)[0] for x in singles],
        ("ONNX Runtime", "alone"): lambda: [onnx(x)[0] for x in singles],
        ("bvwc_jax", "together"): lambda: list(pool.map(ours, images)),
        ("PyTorch", "together"): lambda: torch(batch),
        ("ONNX Runtime", "together"): lambda: onnx_batch(batch),
    }
    wanted, rows = torch(batch), dict[str, Any]()
    for (name, mode), run in contenders.items():
        row = rows.setdefault(name, {"difference": 0.0})
        row["difference"] = max(row["difference"], float(np.abs(run() - wanted).max()))
        row[mode] = []
    for _turn in range(_TURNS.value):
        for (name, mode), run in contenders.items():
            time.sleep(0.2)  # Lets the last one's worker threads stop spinning.
            rows[name][mode].append(round(1000 * timed(run)[0] / _IMAGES, 1))
    peers = ("torch", "transformers", "onnxruntime")
    results = {
        "milliseconds": rows,
        "machine": machine.describe() | {x: metadata.version(x) for x in peers},
    }
    mains.write_json(Path(workdir, "network_speed.json"), results)
    print(tables.network_table(results))


if __name__ == "__main__":
    mains.run(main, FLAGS, __doc__)
