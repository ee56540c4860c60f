"""Leaks, thresholds and unknown images, on real data.

Usage: python -m experiments.inspection.leaks_and_novelty \\
    --tiles=PATH --workdir=DIR [--parts=leak,...]

The part novelty also needs --neu, --scenes and --caltech.
Results: docs/measurements/inspection.md.
"""

import itertools
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from sklearn.metrics import roc_auc_score

import bvwc_jax
from bvwc_jax import Dataset, mains
from experiments import machine
from experiments.inspection import inspection_tables
from experiments.inspection.tiles import GOOD, read_tiles, split_tiles

FLAGS = flags.FlagValues()
_PATHS = {
    name: flags.DEFINE_string(name, None, f"The folder of {what}.", FLAGS)
    for name, what in {
        "tiles": "the magnetic tiles",
        "neu": "NEU's images",
        "scenes": "15-Scenes",
        "caltech": "Caltech-101",
    }.items()
}
_WORKDIR = flags.DEFINE_string("workdir", None, "For inspection.json.", FLAGS)
_PARTS = flags.DEFINE_list("parts", "leak,threshold,novelty", "Which.", FLAGS)
_CONFIGS = flags.DEFINE_list("config", "bvwc", "Presets.", FLAGS)
_FIRST_SEED = flags.DEFINE_integer(
    "first_seed", 0, "100 to develop.", flag_values=FLAGS
)
_SEEDS = flags.DEFINE_integer("seeds", 5, "How many splits.", 1, flag_values=FLAGS)

_RECALL, _FALSE_ALARMS = 0.95, 0.05


def _path(name: str) -> str:
    return mains.require(_PATHS[name])[0]


def _leak(config: Any, seed: int) -> dict[str, Any]:
    """`bvwc crossval` on all the photos: split at random, by default, and by tile."""
    tiles, folder = read_tiles(_path("tiles")), Path(str(_WORKDIR.value), "leak")
    folder.mkdir(parents=True, exist_ok=True)
    results = []
    leaky, unsigned = "--nogroup_duplicates", "--config.keep.signatures=false"
    for grouped, more in ((False, [leaky]), (False, []), (True, [unsigned])):
        rows = [("path", "label", "group")] + [
            (Path(str(x)).resolve(), tiles.classes[label], group)
            for x, label, group in zip(
                tiles.images, tiles.labels, tiles.groups or (), strict=True
            )
        ]
        lines = [",".join(map(str, row[: 2 + grouped])) for row in rows]
        (manifest := folder / "tiles.csv").write_text("\n".join(lines))
        words = [
            f"--data={manifest}",
            f"--workdir={folder}",
            f"--seed={seed}",
            f"--config={config}",
            *more,
        ]
        subprocess.run(
            [sys.executable, "-m", "bvwc_jax", "crossval", *words], check=True
        )
        results.append(json.loads((folder / "crossval.json").read_text()))
    plain, corrected, by_tile = (x["configs"][config] for x in results)
    return {
        "images": len(tiles),
        "near_duplicates": results[0]["near_duplicates"],
        "plain": plain["score"],
        "corrected": corrected["score"],
        "by_tile": by_tile["score"],
    }


def _threshold(config: Any, seed: int) -> dict[str, Any]:
    """Training is not told which photos are of one tile."""
    train, test = split_tiles(read_tiles(_path("tiles")), seed)
    goal = {
        "classifier.recall": _RECALL,
        "classifier.negative": GOOD,
        "keep.novelty": False,
    }
    ungrouped = Dataset(train.images, train.classes, train.targets)
    model = bvwc_jax.fit(ungrouped, config=bvwc_jax.get_config(config, goal), seed=seed)
    return {
        "stated": model.diagnostics["operating_points"][0],
        "unseen": bvwc_jax.evaluate(model, test).metrics["operating_points"][0],
    }


def _novelty(config: Any, seed: int) -> dict[str, Any]:
    """Each set's model, against the test images of each other set."""
    caltech = bvwc_jax.read_benchmark("caltech101", _path("caltech"))
    rows = np.flatnonzero(caltech.labels % 5 == 1)
    labels = [caltech.classes[x] for x in caltech.labels[rows]]
    sets = {"Tiles": split_tiles(read_tiles(_path("tiles")), seed, 1)}
    for name, dataset, size in [
        ("NEU", bvwc_jax.read_dataset(_path("neu"), pattern=r"(?P<label>.+)_\d+"), 40),
        ("15-Scenes", bvwc_jax.read_benchmark("scenes15", _path("scenes")), 20),
        ("Caltech-101", Dataset.from_labels(caltech.select(rows).images, labels), 20),
    ]:
        most = 120 // len(dataset.classes)
        train, test = bvwc_jax.per_class_split(dataset, [size], most, seed)[size]
        sets[name] = dataset.select(train), dataset.select(test)
    rng = np.random.default_rng(seed)
    junk = [np.full((200, 300), level) for level in (0.0, 0.5, 1.0)]
    junk += [
        rng.random((200, 200)),
        rng.random((900, 900, 3)),
        rng.normal(0.5, 0.05, (250, 300)),
    ]
    result = {}
    for name, (known, own) in sets.items():
        model = bvwc_jax.fit(known, config=config, seed=seed)
        novelty = {other: model.novelty(x.images) for other, (_, x) in sets.items()}
        usual = novelty.pop(name)
        result[name] = {
            "auc": {
                other: roc_auc_score([0] * len(usual) + [1] * len(x), np.r_[usual, x])
                for other, x in novelty.items()
            },
            "false_alarms": _unknown(model, own.images),
            "junk": _unknown(model, junk),
        }
    return result


def _unknown(model: Any, images: Any) -> float:
    return model.predict(images, unknown=_FALSE_ALARMS).count(None) / len(images)


def main(arguments: mains.Arguments) -> None:
    """Runs what inspection.json lacks."""
    path = Path(mains.require(_WORKDIR)[0], "inspection.json")
    results = json.loads(path.read_text()) if path.exists() else {}
    parts = {
        "leak": _leak,
        "threshold": _threshold,
        "novelty": _novelty,
    }
    seeds = range(_FIRST_SEED.value, _FIRST_SEED.value + _SEEDS.value)
    for part, config, seed in itertools.product(_PARTS.value, _CONFIGS.value, seeds):
        done = results.setdefault(part, {}).setdefault(config, {})
        if str(seed) not in done:
            done[str(seed)] = parts[part](config, seed)
            mains.write_json(path, results | {"machine": machine.describe()})
    for part in _PARTS.value:
        print(inspection_tables.TABLES[part](results[part]))


if __name__ == "__main__":
    mains.run(main, FLAGS, __doc__)
