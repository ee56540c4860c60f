"""Scores detectors' maps on real defects, and times the default beside PatchCore.

Usage: python -m experiments.defects --bottle=PATH --toothbrush=PATH --tiles=PATH \\
           --workdir=DIR [--parts=scores,speed] [--peer_python=PATH]

Writes DIR/defects.json, and picks up from it. Results: docs/measurements/inspection.md.
"""

import itertools
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

import bvwc_jax
from bvwc_jax import Dataset, mains
from experiments import machine
from experiments.inspection_tables import DEFECT_TABLES
from experiments.tiles import GOOD, read_tiles, split_tiles
from experiments.timing import timed
from third_party import patchcore

FLAGS = flags.FlagValues()
_PATHS = {
    name: flags.DEFINE_string(name, None, f"The folder of the set {name}.", FLAGS)
    for name in ("bottle", "toothbrush", "tiles")
}
_WORKDIR = flags.DEFINE_string("workdir", None, "For defects.json.", FLAGS)
_PARTS = flags.DEFINE_list("parts", "scores,speed", "Which.", FLAGS)
_CONFIGS = flags.DEFINE_list("config", "normal,pretrained", "Presets.", FLAGS)
_SEEDS = flags.DEFINE_list("seeds", "0,1,2", "From 100, to develop.", FLAGS)
_PEER = flags.DEFINE_string("peer_python", sys.executable, "With anomalib.", FLAGS)
_SHARE = flags.DEFINE_float("coreset_share", 1, "Of the peer's steps.", 0, 1, FLAGS)


def split(name: str, seed: int) -> tuple[Dataset, Dataset, str]:
    """The good images to train on, the test images, and their good class."""
    root = Path(mains.require(_PATHS[name])[0])
    if name == "tiles":
        train, test = split_tiles(read_tiles(str(root)), seed)
        rows = np.flatnonzero(train.labels == train.classes.index(GOOD))
        good = train.select(rows)
        return (
            Dataset.from_labels(good.images, [GOOD] * len(rows), good.groups),
            test,
            GOOD,
        )
    images = bvwc_jax.list_images(root / "train" / "good")
    if name == "bottle":
        test = bvwc_jax.read_dataset(root / "test")
    else:  # This copy lacks the good test images, so a third of the others stand in.
        order = np.random.default_rng(seed).permutation(len(images))
        held = [images[row] for row in order[::3]]
        images = [image for image in images if image not in held]
        bad = bvwc_jax.list_images(root / "train" / "defective")
        test = Dataset.from_labels(
            held + bad, ["good"] * len(held) + ["bad"] * len(bad)
        )
    return Dataset.from_labels(images, ["good"] * len(images)), test, "good"


def _scores(name: str, config: str, seed: int) -> dict[str, Any]:
    train, test, good = split(name, seed)
    model = bvwc_jax.fit(train, config=config, seed=seed, normal_only=True)
    metrics = bvwc_jax.evaluate(model, test, normal=good).metrics
    if metrics["faulty_masks"]:
        raise bvwc_jax.InputError(f"Masks are at fault: {metrics['faulty_masks']}")
    figures = metrics | metrics["operating_points"][0]
    return {
        x: figures[x] for x in ("auc", "pixel_auc", "aupro", "recall", "false_alarms")
    }


def _speed(folder: Path) -> dict[str, Any]:
    """From files. Ours includes compiling in its training, and all held-out folds."""
    train, test, _ = split("bottle", 0)
    training, model = timed(lambda: bvwc_jax.fit(train, normal_only=True))
    model.maps(test.images[:1])
    scoring = timed(lambda: model.maps(test.images))[0]
    model.save(path := folder / "bottle.npz")
    job = {"good": train.images, "tested": test.images, "share": _SHARE.value}
    peer = subprocess.run(
        [_PEER.value, patchcore.__file__],
        input=json.dumps(job, default=str),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    ours = {"training_seconds": training, "milliseconds": 1000 * scoring / len(test)}
    return {
        "ours": ours | {"bytes": path.stat().st_size},
        "patchcore": json.loads(peer.stdout.splitlines()[-1]),
        "machine": machine.describe(),
    }


def main(_: mains.Arguments) -> None:
    """Runs what defects.json lacks."""
    path = Path(mains.require(_WORKDIR)[0], "defects.json")
    results = json.loads(path.read_text()) if path.exists() else {}
    if "speed" in _PARTS.value and "speed" not in results:
        mains.write_json(path, results := results | {"speed": _speed(path.parent)})
    names = [x for x in _PATHS if _PATHS[x].value and "scores" in _PARTS.value]
    for config, name in itertools.product(_CONFIGS.value, names):
        own = results.setdefault("scores", {}).setdefault(config, {})
        for seed in (x for x in _SEEDS.value if x not in own.setdefault(name, {})):
            own[name][seed] = _scores(name, config, int(seed))
            mains.write_json(path, results)
    for part in _PARTS.value:
        print(DEFECT_TABLES[part](results[part]))


if __name__ == "__main__":
    mains.run(main, FLAGS, __doc__)
