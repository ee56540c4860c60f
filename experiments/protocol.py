"""One split of the papers' protocol, for several methods and training sizes."""

import itertools
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.classifiers import dual, kernels
from bvwc_jax.data import benchmarks, voc
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.splits import per_class_split
from bvwc_jax.pipeline import scoring
from bvwc_jax.pipeline.classifier import Classifier, svm_diagnostics
from bvwc_jax.pipeline.encode import Encoder, encode_with_each
from bvwc_jax.pipeline.features import aligned_zeros
from bvwc_jax.pipeline.fit import fit
from bvwc_jax.pipeline.scan import scan
from bvwc_jax.pipeline.stages import Stages, fingerprint
from bvwc_jax.pipeline.vocabulary import VocabularyLearner
from bvwc_jax.progress import log
from experiments import machine

_SCORING_BATCH = 128

# For each training size, the rows that train and those that test.
Split = dict[int, tuple[np.ndarray, np.ndarray]]


class Benchmark(NamedTuple):
    """All images of a data set, and its official split if it has one."""

    dataset: Dataset
    official: Split | None

    @classmethod
    def read(cls, config: ConfigDict, root: str) -> "Benchmark":
        """Reads the data set that an experiment names."""
        if config.dataset != "voc2007":
            found = benchmarks.read_benchmark(
                config.dataset, root, clutter=config.clutter
            )
            return cls(found, None)
        train, test = voc.read_voc(root, "trainval"), voc.read_voc(root, "test")
        targets = np.concatenate([train.targets, test.targets])
        both = Dataset([*train.images, *test.images], train.classes, targets)
        rows = np.arange(len(both))
        return cls(both, {len(train): (rows[: len(train)], rows[len(train) :])})

    def split(self, config: ConfigDict, seed: int) -> Split:
        """The split of this seed, the smallest training size first."""
        if self.official:
            return self.official
        sizes, within = sorted(config.train_sizes), config.validate_within
        if not within:
            return per_class_split(self.dataset, sizes, config.max_test, seed)
        split = per_class_split(self.dataset, [*sizes, within], 0, seed)
        return {
            n: (split[n][0], np.setdiff1d(split[within][0], split[n][0])) for n in sizes
        }


def learn_encoders(
    dataset: Dataset,
    split: Split,
    pipelines: Mapping[str, ConfigDict],
    seed: int,
    stages: Stages,
) -> dict[str, tuple[Encoder, dict[str, Any]]]:
    """Learns from the smallest training set, which no size tests on."""
    smallest = dataset.select(split[min(split)][0])
    hashes = scan(smallest.images, next(iter(pipelines.values()))).hashes
    learner = VocabularyLearner(smallest, hashes, seed, stages)
    return {name: learner.learn(pipeline) for name, pipeline in pipelines.items()}


def run_split(
    dataset: Dataset,
    split: Split,
    pipelines: Mapping[str, ConfigDict],
    seed: int,
    stages: Stages,
    memory_gb: float,
) -> Iterator[dict[str, dict[str, Any]]]:
    """Yields results by method, for as many methods at a time as fit in memory."""
    shared = {name: x for name, x in pipelines.items() if _can_share(x)}
    if shared:
        yield from _run_shared(dataset, split, shared, seed, stages, memory_gb)
    for name, pipeline in pipelines.items():
        if name not in shared:
            log.info("Split %d: %s", seed, name)
            yield {name: _run_alone(dataset, split, pipeline, seed)}


def _can_share(config: ConfigDict) -> bool:
    """Whether one encoder and one Gram matrix serve every training size."""
    choose, classifier = config.choose, config.classifier
    return not (
        choose.positions
        or choose.views
        or config.channels
        or config.finetune.epochs
        or classifier.c_grid
        or classifier.solver == "primal"
    )


def _run_alone(
    dataset: Dataset, split: Split, config: ConfigDict, seed: int
) -> dict[str, Any]:
    """Trains and scores as a user would, from the files, for each size."""
    started = time.perf_counter()
    scores = np.zeros((len(dataset), len(split), len(dataset.classes)))
    for index, (train, test) in enumerate(split.values()):
        model = fit(dataset.select(train), config=config, seed=seed)
        scores[test, index] = model.scores(dataset.select(test).images)
    return {
        **_score(dataset, split, scores.reshape(len(dataset), -1)),
        "diagnostics": model.diagnostics,
        "seconds": round(time.perf_counter() - started),
        "peak_gb": machine.peak_gigabytes(),
    }


def _run_shared(
    dataset: Dataset,
    split: Split,
    pipelines: Mapping[str, ConfigDict],
    seed: int,
    stages: Stages,
    memory_gb: float,
) -> Iterator[dict[str, dict[str, Any]]]:
    learned = learn_encoders(dataset, split, pipelines, seed, stages)
    encoders = {name: encoder for name, (encoder, _) in learned.items()}
    for names in _passes(encoders, memory_gb * 1e9 / 4 / len(split[max(split)][0])):
        log.info("Split %d: %s", seed, ", ".join(names))
        results = _run_pass(dataset, split, [encoders[name] for name in names])
        yield {
            name: {**result, "diagnostics": learned[name][1]}
            for name, result in zip(names, results, strict=True)
        }


def _passes(encoders: Mapping[str, Encoder], total_width: float) -> list[list[str]]:
    """Groups methods that share descriptors, keeping a codebook's users together."""
    passes: list[list[str]] = []

    def pixels(name: str) -> str:
        return fingerprint(
            encoders[name].config.image, encoders[name].config.descriptor
        )

    def order(name: str) -> tuple[str, str]:
        return pixels(name), fingerprint(encoders[name].vocabulary.words)

    for name in sorted(encoders, key=order):
        last = passes[-1] if passes else []
        width = sum(encoders[other].width for other in [*last, name])
        if last and pixels(last[0]) == pixels(name) and width <= total_width:
            last.append(name)
        else:
            passes.append([name])
    return passes


def _run_pass(
    dataset: Dataset, split: Split, encoders: list[Encoder]
) -> list[dict[str, Any]]:
    # Each training set is a prefix of this order, so one Gram matrix serves all.
    train = list(dict.fromkeys(np.concatenate([rows for rows, _ in split.values()])))
    rest = np.setdiff1d(np.concatenate([rows for _, rows in split.values()]), train)
    features = [aligned_zeros(len(train), encoder.width) for encoder in encoders]
    for row, found in enumerate(
        encode_with_each(dataset.select(train).images, encoders)
    ):
        for matrix, feature in zip(features, found, strict=True):
            matrix[row] = feature

    lengths = [len(rows) for rows, _ in split.values()]
    scores = np.zeros((len(encoders), len(dataset), len(split) * len(dataset.classes)))
    classifiers, fits = [], []
    for index, encoder in enumerate(encoders):
        classifier, scores[index, train], svms = _fit_each_size(
            features.pop(0), dataset.targets[train], lengths, encoder.config.classifier
        )
        classifiers.append(classifier)
        fits.append(svms)

    stream = encode_with_each(dataset.select(rest).images, encoders)
    for start in range(0, len(rest), _SCORING_BATCH):
        batches = zip(*itertools.islice(stream, _SCORING_BATCH), strict=True)
        for index, batch in enumerate(batches):
            scores[index, rest[start : start + _SCORING_BATCH]] = classifiers[
                index
            ].scores(np.stack(batch), encoders[index].config.classifier.kernel)
    return [
        {
            **_score(dataset, split, found),
            "svm": dict(zip(map(str, split), svms, strict=True)),
        }
        for found, svms in zip(scores, fits, strict=True)
    ]


def _fit_each_size(
    features: np.ndarray, targets: np.ndarray, lengths: list[int], settings: ConfigDict
) -> tuple[Classifier, np.ndarray, list[dict[str, Any]]]:
    """All sizes' SVMs side by side, their scores of `features`, and diagnostics."""
    on_device = jax.device_put(features)
    gram = np.asarray(kernels.gram_matrix(on_device, kernel=settings.kernel))
    svms = [
        dual.fit_kernel_svm(
            gram[:length, :length],
            targets[:length],
            c=settings.c,
            tolerance=settings.tolerance,
            max_iterations=settings.max_iterations,
        )
        for length in lengths
    ]
    coefficients = np.hstack(
        [
            np.pad(svm.weights, ((0, len(gram) - len(svm.weights)), (0, 0)))
            for svm in svms
        ]
    )
    bias = np.hstack([svm.bias for svm in svms])
    if settings.kernel == "linear":
        classifier = Classifier(dual.primal_weights(on_device, coefficients), bias)
    else:
        classifier = Classifier(coefficients, bias, on_device)
    return (
        classifier,
        gram @ coefficients + bias,
        [svm_diagnostics(svm) for svm in svms],
    )


def _score(dataset: Dataset, split: Split, scores: np.ndarray) -> dict[str, Any]:
    result: dict[str, Any] = {"scores": {}}
    for size, part in zip(split, np.hsplit(scores, len(split)), strict=True):
        test = split[size][1]
        found, targets = part[test], dataset.targets[test]
        score = scoring.headline(found, targets, dataset.multilabel)
        result["scores"][str(size)] = round(100 * score, 4)
        if dataset.multilabel:
            result["average_precision"] = {
                name: 100 * scoring.average_precision(found[:, c], targets[:, c])
                for c, name in enumerate(dataset.classes)
            }
    return result
