"""Search by example on INRIA Holidays, or a subset of it.

Usage: python -m experiments.search.holidays \\
    --data=PATH --workdir=DIR [--config=pretrained]

Settings are chosen with --develop, which sees only every third scene.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

import bvwc_jax
from bvwc_jax import mains
from experiments import machine, tables

FLAGS = flags.FlagValues()
_DATA = flags.DEFINE_string("data", None, "The folder of photos.", FLAGS)
_WORKDIR = flags.DEFINE_string("workdir", None, "For holidays.json.", FLAGS)
_CONFIG = flags.DEFINE_string("config", "search", "A preset.", FLAGS)
_DEVELOP = flags.DEFINE_bool("develop", False, "Use the development scenes.", FLAGS)


def average_precision(relevant: list[bool]) -> float:
    """By trapezoids, as the data set's authors do. No relevant one is missing."""
    ranks = np.flatnonzero(relevant)
    before = np.arange(len(ranks))
    left = np.where(ranks > 0, before / np.maximum(ranks, 1), 1)
    return float(np.mean((left + (before + 1) / (ranks + 1)) / 2))


def _scene(image: Any) -> int:
    return int(image.name[:4])


def main(arguments: mains.Arguments) -> None:
    """Indexes the photos, and searches for the first of each scene."""
    data, workdir = mains.require(_DATA, _WORKDIR)
    images = [
        x for x in bvwc_jax.list_images(data) if not (_DEVELOP.value and _scene(x) % 3)
    ]
    queries = [image for image in images if image.stem.endswith("00")]
    unseen = np.array([_scene(query) % 3 > 0 for query in queries])
    config = bvwc_jax.get_config(_CONFIG.value, arguments.overrides)
    with tempfile.TemporaryDirectory() as folder:
        index = bvwc_jax.build_index(
            images, folder, config=config, seed=100 * _DEVELOP.value
        )
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        row: dict[str, Any] = {
            "images": len(images),
            "bytes_per_image": size // len(images),
        }
        for name, options in {"signatures": {"verify": 0}, "verified": {}}.items():
            found = index.search(queries, top=len(images), **options)
            scores = np.array(
                [
                    average_precision(
                        [
                            _scene(x.image) == _scene(query)
                            for x in hits
                            if x.image.name != query.name
                        ]
                    )
                    for query, hits in zip(queries, found, strict=True)
                ]
            )
            row[name] = {
                "all": round(100 * scores.mean(), 2),
                "unseen": round(100 * scores[unseen].mean(), 2)
                if unseen.any()
                else None,
            }
    path = Path(workdir, "holidays.json")
    results = json.loads(path.read_text()) if path.exists() else {}
    results[_CONFIG.value] = row | {"machine": machine.describe()}
    mains.write_json(path, results)
    print(tables.holidays_table(results))


if __name__ == "__main__":
    mains.run(main, FLAGS, __doc__)
