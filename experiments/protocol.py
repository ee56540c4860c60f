"""One split of the papers' protocol, for several methods and training sizes."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

import bvwc_jax
from bvwc_jax import Dataset, Encoder
from experiments import log, machine
from experiments.datasets import Split
from experiments.settings import Peer

_SCORING_BATCH = 128
# The features of a pass are in memory, so their solver need not stream them.
_IN_MEMORY = {"runtime.memory_gb": 1e6}


def learn_encoders(
    dataset: Dataset,
    split: Split,
    pipelines: Mapping[str, ConfigDict],
    seed: int,
    workdir: Path,
) -> dict[str, Encoder]:
    """Learns from the smallest training set, which no size tests on."""
    smallest = dataset.select(split[min(split)][0])
    return {
        name: bvwc_jax.fit_encoder(smallest, config=config, seed=seed, workdir=workdir)
        for name, config in pipelines.items()
    }


def run_split(
    dataset: Dataset,
    split: Split,
    pipelines: Mapping[str, ConfigDict],
    seed: int,
    workdir: Path,
    memory_gb: float,
    peers: Mapping[str, Peer | None] | None = None,
) -> Iterator[dict[str, dict[str, Any]]]:
    """Yields results by method, for as many methods at a time as fit in memory."""
    shared = {name: x for name, x in pipelines.items() if _can_share(x)}
    encoders = learn_encoders(dataset, split, shared, seed, workdir)
    for names in _passes(encoders, memory_gb * 1e9 / 4 / len(split[max(split)][0])):
        log.info("Split %d: %s", seed, ", ".join(names))
        methods = [(encoders[name], (peers or {}).get(name)) for name in names]
        results = _run_pass(dataset, split, methods, seed)
        yield dict(zip(names, results, strict=True))
    for name, pipeline in pipelines.items():
        if name not in shared:
            log.info("Split %d: %s", seed, name)
            yield {name: _run_alone(dataset, split, pipeline, seed)}


def _can_share(config: ConfigDict) -> bool:
    """Whether one encoder serves every training size."""
    choose, classifier = config.choose, config.classifier
    return not (
        choose.positions
        or choose.views
        or config.channels
        or config.finetune.epochs
        or classifier.solver == "primal"
    )


def _run_alone(
    dataset: Dataset, split: Split, config: ConfigDict, seed: int
) -> dict[str, Any]:
    """Trains and scores as a user would, from the files, for each size."""
    started, scores = time.perf_counter(), []
    for train, test in split.values():
        model = bvwc_jax.fit(dataset.select(train), config=config, seed=seed)
        scores.append(model.scores(dataset.select(test).images))
    return {
        **_score(dataset, split, scores),
        "diagnostics": model.diagnostics,
        "seconds": round(time.perf_counter() - started),
        "peak_gb": machine.peak_gigabytes(),
    }


def _passes(encoders: Mapping[str, Encoder], total_width: float) -> list[list[str]]:
    """Groups methods that share descriptors, keeping a codebook's users together."""
    passes: list[list[str]] = []

    def pixels(name: str) -> str:
        config = encoders[name].config
        # One run of a network gives its class token too.
        shared = {k: x for k, x in config.descriptor.items() if k != "class_token"}
        return str([config.image, shared])

    for name in sorted(
        encoders, key=lambda n: (pixels(n), encoders[n].vocabulary.words.tobytes())
    ):
        last = passes[-1] if passes else []
        width = sum(encoders[other].width for other in [*last, name])
        if last and pixels(last[0]) == pixels(name) and width <= total_width:
            last.append(name)
        else:
            passes.append([name])
    return passes


class _Fitted(NamedTuple):
    scores: Callable[[np.ndarray], np.ndarray]
    diagnostics: dict[str, Any]


def _fit(
    features: np.ndarray, train: Dataset, encoder: Encoder, peer: Peer | None, seed: int
) -> _Fitted:
    config = bvwc_jax.get_config(encoder.config, _IN_MEMORY)
    if peer:
        c = config.classifier.c
        return _Fitted(peer(features, train.labels, c), {"c": c})
    gain = _gain(features, config)
    scaled = features if gain == 1 else features * gain
    ours = bvwc_jax.fit_classifier(scaled, train, config=config, seed=seed)
    if gain == 1:
        return _Fitted(ours.scores, ours.diagnostics)
    return _Fitted(lambda x: ours.scores(x * gain), ours.diagnostics | {"gain": gain})


def _gain(features: np.ndarray, config: ConfigDict) -> float:
    """One factor for all images, so that a grid of C suits every norm alike.

    Features that sum to 1 are so short that a linear SVM would need a C near a million,
    at which float32 cannot solve it.
    """
    classifier = config.classifier
    if config.pooling.normalization == "l2" or not classifier.c_grid:
        return 1
    squares = float(np.einsum("nd,nd->n", features, features).mean())
    return squares**-0.5 if squares and classifier.kernel == "linear" else 1


def _run_pass(
    dataset: Dataset,
    split: Split,
    methods: list[tuple[Encoder, Peer | None]],
    seed: int,
) -> list[dict[str, Any]]:
    """Encodes each image once, for all these methods and every training size."""
    encoders = [encoder for encoder, _ in methods]
    # Each training set is a prefix of this order.
    train = list(dict.fromkeys(np.concatenate([rows for rows, _ in split.values()])))
    rest = np.setdiff1d(np.concatenate([rows for _, rows in split.values()]), train)
    matrices = [np.empty((len(train), each.width), np.float32) for each in encoders]
    for row, features in enumerate(
        bvwc_jax.stream_features(dataset.select(train).images, encoders)
    ):
        for matrix, feature in zip(matrices, features, strict=True):
            matrix[row] = feature

    scores = np.zeros((len(encoders), len(split), *dataset.targets.shape), np.float32)
    fitted = []
    for method, own in zip(methods, scores, strict=True):
        matrix = matrices.pop(0)
        fitted.append(
            [
                _fit(
                    matrix[: len(rows)],
                    dataset.select(train[: len(rows)]),
                    *method,
                    seed,
                )
                for rows, _ in split.values()
            ]
        )
        # The larger training sets hold test images of the smaller ones.
        for index, each in enumerate(fitted[-1][:-1]):
            own[index, train] = each.scores(matrix)

    stream = bvwc_jax.stream_features(dataset.select(rest).images, encoders)
    for start in range(0, len(rest), _SCORING_BATCH):
        batches = map(
            np.stack, zip(*itertools.islice(stream, _SCORING_BATCH), strict=True)
        )
        for own, by_size, batch in zip(scores, fitted, batches, strict=True):
            own[:, rest[start : start + _SCORING_BATCH]] = [
                x.scores(batch) for x in by_size
            ]
    return [
        {
            **_score(
                dataset,
                split,
                [x[test] for x, (_, test) in zip(own, split.values(), strict=True)],
            ),
            "svm": {str(n): x.diagnostics for n, x in zip(split, by_size, strict=True)},
            "diagnostics": encoder.diagnostics,
        }
        for encoder, own, by_size in zip(encoders, scores, fitted, strict=True)
    ]


def _score(dataset: Dataset, split: Split, scores: list[np.ndarray]) -> dict[str, Any]:
    result: dict[str, Any] = {"scores": {}}
    for (size, (_, test)), part in zip(split.items(), scores, strict=True):
        metrics = bvwc_jax.compute_metrics(part, dataset.select(test))
        score = metrics.get("mean_average_precision") or metrics["mean_class_accuracy"]
        result["scores"][str(size)] = round(100 * score, 4)
        if "mean_average_precision" in metrics:
            result["average_precision"] = {
                row["class"]: 100 * row["average_precision"]
                for row in metrics["per_class"]
                if row["images"]
            }
    return result
