"""Compares the SVM with least squares on one preset's features, balanced or not.

    python -m experiments.papers.losses \\
    --dataset=caltech101 --data=PATH --workdir=DIR \\
        [--preset=auto]

One pool of images is encoded once, by words from other images, and every split is
drawn from it. Flags such as --config.codebook.size change the features alone.
Writes DIR/losses.json. Results: docs/measurements/presets.md.
"""

from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

import bvwc_jax
from bvwc_jax import Dataset, mains
from experiments import log
from experiments.settings import choosing_c

FLAGS = flags.FlagValues()
_DATASET = flags.DEFINE_enum(
    "dataset", None, ["caltech101", "scenes15"], "Which.", FLAGS
)
_DATA = flags.DEFINE_string("data", None, "The data set's folder.", FLAGS)
_WORKDIR = flags.DEFINE_string("workdir", None, "For the results.", FLAGS)
_PRESET = flags.DEFINE_string("preset", "auto", "Whose features.", FLAGS)

# Of each class: the most that train, and those that test.
_IMAGES = {"caltech101": (20, 10), "scenes15": (70, 50)}
_SPLITS, _FEWEST, _FOR_WORDS = 5, 2, 400
_SQUARES, _PLAIN = {"classifier.loss": "least_squares"}, {"classifier.balance": False}
METHODS: dict[str, dict[str, Any]] = {
    "SVM": _PLAIN,
    "SVM, balanced": {},
    "Least squares": _SQUARES | _PLAIN,
    "Least squares, balanced": _SQUARES,
}


def main(arguments: mains.Arguments) -> None:
    """Encodes the pool, and scores every method on every split."""
    name, data, workdir = mains.require(_DATASET, _DATA, _WORKDIR)
    mains.check_writable(path := Path(workdir).expanduser() / "losses.json")
    dataset, (most, tested) = bvwc_jax.read_benchmark(name, data), _IMAGES[name]
    rows, rest = bvwc_jax.per_class_split(dataset, [most + tested], 0, 0)[most + tested]
    others = np.random.default_rng(0).permutation(rest)[:_FOR_WORDS]
    config = bvwc_jax.get_config(_PRESET.value, arguments.overrides)
    encoder = bvwc_jax.fit_encoder(
        dataset.select(others).images, dataset.labels[others], config=config
    )
    pool = dataset.select(rows)
    features = _narrowed(encoder.encode(pool.images))
    results = {
        "preset": _PRESET.value,
        "config": config.to_dict(),
        "methods": compare(features, pool, most, _SPLITS),
    }
    mains.write_json(path, results)


def _narrowed(features: np.ndarray) -> np.ndarray:
    """[n, n] rows with the same inner products, which is all a classifier sees."""
    gram = np.asarray(bvwc_jax.kernel_matrix(features, features), np.float64)
    values, vectors = np.linalg.eigh(gram)
    return (vectors * np.sqrt(values.clip(0))).astype(np.float32)


def compare(
    features: np.ndarray, pool: Dataset, most: int, splits: int
) -> dict[str, Any]:
    """By method and split: the scores with `most` images a class, and with fewer."""
    methods: dict[str, Any] = {name: {"splits": {}} for name in METHODS}
    for seed in range(splits):
        rng, count = np.random.default_rng(seed), len(pool.classes)
        orders = [
            rng.permutation(np.flatnonzero(pool.labels == c)) for c in range(count)
        ]
        uneven = rng.permutation(np.geomspace(_FEWEST, most, count).round())
        test = np.concatenate([order[most:] for order in orders])
        for title, sizes in {"even": np.full(count, most), "uneven": uneven}.items():
            train = np.concatenate(
                [x[: int(n)] for x, n in zip(orders, sizes, strict=True)]
            )
            for name, changes in METHODS.items():
                if title == "even" and name.endswith("balanced"):
                    continue  # It does nothing there.
                fitted = bvwc_jax.fit_classifier(
                    features[train],
                    pool.select(train),
                    config=choosing_c() | changes,
                    seed=seed,
                )
                metrics = bvwc_jax.compute_metrics(
                    fitted.scores(features[test]), pool.select(test)
                )
                score = round(100 * metrics["mean_class_accuracy"], 4)
                log.info("Split %d, %s, %s: %.2f", seed, title, name, score)
                split = methods[name]["splits"].setdefault(str(seed), {"scores": {}})
                split["scores"][title] = score
                if title == "uneven":  # Were test images as uneven as training's.
                    recalls = [row["recall"] for row in metrics["per_class"]]
                    split["by_frequency"] = round(
                        100 * np.average(recalls, weights=sizes), 4
                    )
    return methods


if __name__ == "__main__":
    mains.run(main, FLAGS, __doc__)
