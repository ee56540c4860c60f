"""Scores detectors' maps on real defects, and times the default beside PatchCore.

Usage: python -m experiments.inspection.defects \\
    --bottle=PATH --toothbrush=PATH --tiles=PATH \\
           --workdir=DIR [--parts=scores,conditions,speed] [--peer_python=PATH]

Writes DIR/defects.json, and picks up from it. Results: docs/measurements/inspection.md.
"""

import functools
import io
import itertools
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from PIL import Image, ImageOps

import bvwc_jax
from bvwc_jax import Dataset, mains
from experiments import machine
from experiments.inspection.inspection_tables import DEFECT_TABLES
from experiments.inspection.tiles import GOOD, read_tiles, split_tiles
from experiments.timing import timed
from third_party import patchcore

FLAGS = flags.FlagValues()
_PATHS = {
    name: flags.DEFINE_string(name, None, f"The folder of the set {name}.", FLAGS)
    for name in ("bottle", "toothbrush", "tiles")
}
_WORKDIR = flags.DEFINE_string("workdir", None, "For defects.json.", FLAGS)
_PARTS = flags.DEFINE_list("parts", "scores,conditions,speed", "Which.", FLAGS)
_CONFIGS = flags.DEFINE_list("config", "normal,pretrained", "Presets.", FLAGS)
_SEEDS = flags.DEFINE_list("seeds", "0,1,2", "From 100, to develop.", FLAGS)
_PEER = flags.DEFINE_string("peer_python", sys.executable, "With anomalib.", FLAGS)
_SHARE = flags.DEFINE_float("coreset_share", 1, "Of the peer's steps.", 0, 1, FLAGS)

_DEFECTIVE_SHARE = 0.05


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


@functools.lru_cache(maxsize=1)
def _detector(name: str, config: str, seed: int) -> bvwc_jax.Model:
    return bvwc_jax.fit(
        split(name, seed)[0], config=config, seed=seed, normal_only=True
    )


def _scores(name: str, config: str, seed: int) -> dict[str, Any]:
    _, test, good = split(name, seed)
    model = _detector(name, config, seed)
    metrics = bvwc_jax.evaluate(model, test, normal=good).metrics
    if metrics["faulty_masks"]:
        raise bvwc_jax.InputError(f"Masks are at fault: {metrics['faulty_masks']}")
    figures = metrics | metrics["operating_points"][0]
    return {
        x: figures[x] for x in ("auc", "pixel_auc", "aupro", "recall", "false_alarms")
    } | {
        "named": len(model.diagnostics["outliers"]),
        "trained": model.diagnostics["images"],
    }


def _as_jpeg(image: Image.Image) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=70)
    return Image.open(file)


_CONDITIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "As trained": lambda image: image,
    "Twice the resolution": lambda image: ImageOps.scale(image, 2),
    "JPEG quality 70": _as_jpeg,
    "10% more light": lambda image: image.point(lambda x: min(round(1.1 * x), 255)),
    "10% less light": lambda image: image.point(lambda x: round(0.9 * x)),
}


def _conditions(name: str, config: str, seed: int) -> dict[str, Any]:
    """False alarms and recall under each change, and after training on some defects."""
    (train, test, good), model = split(name, seed), _detector(name, config, seed)
    bad = test.labels != test.classes.index(good)
    decoded = [Image.open(str(path)).convert("RGB") for path in test.images]

    def rates(model: Any, images: list[Any], among: Any = True) -> dict[str, float]:
        stopped = model.scores(images)[:, 0] > 0
        return {
            "false_alarms": stopped[~bad].mean(),
            "recall": stopped[bad & among].mean(),
        }

    results = {k: rates(model, list(map(x, decoded))) for k, x in _CONDITIONS.items()}
    count = round(_DEFECTIVE_SHARE * len(train) / (1 - _DEFECTIVE_SHARE))
    added = np.random.default_rng(seed).permutation(np.flatnonzero(bad))[:count]
    images = [*train.images, *test.select(added).images]
    mixed = bvwc_jax.fit(images, config=config, seed=seed, normal_only=True)
    others = ~np.isin(np.arange(len(test)), added)
    return results | {
        "On the other defects, trained clean": rates(model, decoded, others),
        "On those, with 5% defects in training": rates(mixed, decoded, others),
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
    names = [name for name in _PATHS if _PATHS[name].value]
    for config, name, seed in itertools.product(_CONFIGS.value, names, _SEEDS.value):
        parts = {"scores": _scores}
        if config == "normal" and name != "tiles":
            parts["conditions"] = _conditions
        for part in (x for x in parts if x in _PARTS.value):
            own = (
                results.setdefault(part, {}).setdefault(config, {}).setdefault(name, {})
            )
            if seed not in own:
                own[seed] = parts[part](name, config, int(seed))
                mains.write_json(path, results)
    for part in _PARTS.value:
        print(DEFECT_TABLES[part](results[part]))


if __name__ == "__main__":
    mains.run(main, FLAGS, __doc__)
