"""The defaults on small images, rare classes, thresholds and other colours.

Usage: python -m experiments.papers.defaults \\
    --fashion=PATH --scenes=PATH --caltech=PATH \\
    --workdir=DIR [--parts=small,rare,threshold,color]

Results: docs/measurements/presets.md and docs/measurements/inspection.md.
"""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from sklearn.metrics import roc_auc_score

import bvwc_jax
from bvwc_jax import Dataset, mains
from experiments import machine
from experiments.datasets import read_fashion
from experiments.papers import defaults_tables

FLAGS = flags.FlagValues()
_PATHS = {
    name: flags.DEFINE_string(name, None, f"The folder of {what}.", FLAGS)
    for name, what in {
        "fashion": "Fashion-MNIST's *-ubyte.gz files",
        "scenes": "15-Scenes",
        "caltech": "Caltech-101",
        "workdir": "defaults.json",
    }.items()
}
_PARTS = flags.DEFINE_list("parts", list(defaults_tables.TABLES), "Which.", FLAGS)
_FIRST_SEED = flags.DEFINE_integer("first_seed", 0, "100 to develop.", 0, None, FLAGS)

_GOALS = {"recall": 0.9, "false_alarms": 0.1, "precision": 0.9}
_VIVID = ("sunflower", "strawberry")
_COLORFUL = {
    "two vivid classes": _VIVID,
    "with two dull ones": (*_VIVID, "Leopards", "Faces"),
}


def _path(name: str) -> Path:
    return Path(mains.require(_PATHS[name])[0]).expanduser()


@functools.cache
def _scenes() -> Dataset:
    return bvwc_jax.read_benchmark("scenes15", _path("scenes"))


def _score(config: Any, train: Dataset, test: Dataset, seed: int) -> float:
    lean = {"keep.novelty": False, "keep.signatures": False}
    model = bvwc_jax.fit(train, config=bvwc_jax.get_config(config, lean), seed=seed)
    metrics = bvwc_jax.compute_metrics(model.scores(test.images), test)
    return metrics["mean_class_accuracy"]


def _small(seed: int) -> dict[str, float]:
    pool, test = (
        Dataset.from_labels(list(images), labels)
        for images, labels in (
            read_fashion(_path("fashion"), x) for x in ("train", "t10k")
        )
    )
    train = pool.select(bvwc_jax.per_class_split(pool, [100], 1, seed)[100][0])
    return {name: _score(name, train, test, seed) for name in ("auto", "bvwc")}


def _rare(seed: int) -> dict[str, float]:
    scenes, rng = _scenes(), np.random.default_rng(seed)
    common, rare = (
        rng.permutation(np.flatnonzero(scenes.labels == label))
        for label in rng.permutation(len(scenes.classes))[:2]
    )
    train, test = (
        Dataset.from_labels(scenes.select(rows).images, scenes.labels[rows])
        for rows in (np.r_[common[:100], rare[:5]], np.r_[common[100:200], rare[5:105]])
    )
    configs = {"auto": "auto", "bvwc": "bvwc", "fast": "fast"}
    scores = {name: _score(x, train, test, seed) for name, x in configs.items()}
    plain = bvwc_jax.get_config("fast", {"classifier.balance": False})
    return scores | {"fast, unbalanced": _score(plain, train, test, seed)}


@functools.cache
def _scene_features() -> tuple[np.ndarray, np.ndarray]:
    """Of the images that the words have not seen, with their labels."""
    scenes = _scenes()
    few, rest = bvwc_jax.per_class_split(scenes, [10], 0, _FIRST_SEED.value)[10]
    encoder = bvwc_jax.fit_encoder(scenes.select(few).images, config="fast")
    return encoder.encode(scenes.select(rest).images), scenes.labels[rest]


def _threshold(seed: int) -> dict[str, Any]:
    """Three random classes are to be caught among the others."""
    (features, labels), rng = _scene_features(), np.random.default_rng(seed)
    caught = np.isin(labels, rng.permutation(labels.max() + 1)[:3])
    train = np.concatenate(
        [rng.permutation(np.flatnonzero(caught == x))[:100] for x in (True, False)]
    )
    # As many of each side as in training, since precision depends on that.
    fresh = [np.setdiff1d(np.flatnonzero(caught == x), train) for x in (True, False)]
    result = {}
    for goal, rate in _GOALS.items():
        config = {"classifier": {goal: rate, "positive": "True"}}
        fitted = bvwc_jax.fit_classifier(
            features[train], caught[train].tolist(), config=config, seed=seed
        )
        flagged = fitted.scores(features).argmax(1) == 1
        recall, alarms = (float(flagged[rows].mean()) for rows in fresh)
        rates = {"recall": recall, "false_alarms": alarms}
        rates["precision"] = recall / ((recall + alarms) or 1)
        stated = fitted.diagnostics["operating_points"][0][goal]
        result[goal] = {"asked": rate, "stated": stated, "fresh": rates[goal]}
    return result


def _color(seed: int) -> dict[str, float]:
    return {f"auto, {title}": _swapped(x, seed) for title, x in _COLORFUL.items()}


def _swapped(classes: tuple[str, ...], seed: int) -> float:
    """Novelty's AUC for test photos against the same with red and blue swapped."""
    caltech = bvwc_jax.read_benchmark("caltech101", _path("caltech"))
    names = np.array(caltech.classes)[caltech.labels]
    rows = np.flatnonzero(np.isin(names, classes))
    known = Dataset.from_labels(caltech.select(rows).images, names[rows])
    train, test = map(known.select, bvwc_jax.per_class_split(known, [20], 15, seed)[20])
    usual = [bvwc_jax.read_image(image, color=True) for image in test.images]
    both = usual + [image[..., ::-1] for image in usual]
    novelty = bvwc_jax.fit(train, seed=seed).novelty(both)
    return roc_auc_score(np.arange(len(both)) >= len(usual), novelty)


_RUNS = {"small": (_small, 5), "rare": (_rare, 10), "threshold": (_threshold, 50)}
_RUNS |= {"color": (_color, 5)}


def main(_: mains.Arguments) -> None:
    """Runs what defaults.json lacks."""
    path = _path("workdir") / "defaults.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    for part in _PARTS.value:
        (run, count), done = _RUNS[part], results.setdefault(part, {})
        for seed in range(_FIRST_SEED.value, _FIRST_SEED.value + count):
            if str(seed) not in done:
                done[str(seed)] = run(seed)
                mains.write_json(path, results | {"machine": machine.describe()})
        print(defaults_tables.TABLES[part](done))


if __name__ == "__main__":
    mains.run(main, FLAGS, __doc__)
