"""BVWC's codebooks: words of each class, their clusters, and the projection."""

from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.codebooks import projection, spectral
from bvwc_jax.pipeline import clustering, parallel
from bvwc_jax.pipeline.features import aligned_zeros
from bvwc_jax.pipeline.stages import Arrays
from bvwc_jax.pipeline.training_set import POINTS_PER_WORD, TrainingSet
from bvwc_jax.progress import log

_TRIPLETS_PER_DESCRIPTOR = 20
_NOTABLE_SHARE = 0.05


def _words_per_class(training: TrainingSet, config: ConfigDict) -> int:
    needed = -(-POINTS_PER_WORD * config.codebook.size // len(training.dataset.classes))
    return max(config.codebook.words_per_class, needed)


def _sample_classes(training: TrainingSet, config: ConfigDict) -> list[np.ndarray]:
    pools = [np.flatnonzero(column > 0) for column in training.dataset.targets.T]
    size = _words_per_class(training, config) * config.codebook.samples_per_word
    return training.sampler.of_pools(config, pools, size)


def _bilevel_inputs(training: TrainingSet, config: ConfigDict, *keys: str) -> list[Any]:
    inputs = training.inputs(config, "samples_per_word", *keys)
    return [inputs, _words_per_class(training, config), training.dataset.targets]


def _first_level(training: TrainingSet, config: ConfigDict) -> Arrays:
    """Each class's words, [classes, h, d], and which of them have members."""

    def compute() -> Arrays:
        samples = _sample_classes(training, config)
        size = _words_per_class(training, config)
        if size > config.codebook.words_per_class:
            log.info(
                "With %d classes, %d words need up to %d first-level words a class",
                len(samples),
                config.codebook.size,
                size,
            )
        size = max(1, min(size, max(map(len, samples)) // POINTS_PER_WORD))
        words, counts = clustering.cluster_each(
            training.key(3),
            samples,
            size,
            config.codebook.iterations,
            config.runtime.threads,
        )
        return {"words": words, "used": counts > 0}

    return training.stages.run(
        "first_level", _bilevel_inputs(training, config), compute
    )


def kmeans_codebook(training: TrainingSet, config: ConfigDict) -> Arrays:
    """k-means of the first-level words."""

    def compute() -> Arrays:
        first = _first_level(training, config)
        points = first["words"][first["used"]]
        return training.cluster(config, points, config.codebook.size)

    inputs = _bilevel_inputs(training, config, "size")
    return training.stages.run("second_level", inputs, compute)


def spectral_codebook(training: TrainingSet, config: ConfigDict) -> Arrays:
    """Spectral clusters of the first-level words, and the way into their space."""
    codebook, method = config.codebook, config.projection.method
    inputs = _bilevel_inputs(training, config, "size", "embedding_dim", "scaling")

    def compute() -> Arrays:
        first = _first_level(training, config)
        points = first["words"][first["used"]]
        embedding = spectral.spectral_embedding(
            points, codebook.embedding_dim, scaling=codebook.scaling
        ).points
        return training.cluster(config, np.asarray(embedding), codebook.size) | {
            "first_level": points,
            "embedding": embedding,
            "projection": projection.regress_projection(points, embedding),
        }

    found = dict(training.stages.run("spectral", inputs, compute))
    if (lost := np.mean(~found["embedding"].any(1))) > _NOTABLE_SHARE:
        log.warning(
            "The spectral embedding lost %.0f%% of the first-level words: it needs "
            "descriptors that are neither blank nor signed. For colour or whitened "
            "ones, take codebook.method=bilevel_kmeans or kmeans.",
            100 * lost,
        )
    if method == "first_level_search":
        del found["projection"]
        return found
    # With no more words than neighbours, there is no negative to learn from.
    if method == "passive_aggressive" and len(found["words"]) > config.coding.neighbors:
        found |= training.stages.run(
            "projection",
            [inputs, config.projection, config.coding.neighbors],
            lambda: _learn_projection(training, config, found),
        )
    del found["first_level"], found["embedding"]
    return found


def _learn_projection(
    training: TrainingSet, config: ConfigDict, second: Arrays
) -> Arrays:
    first, settings = _first_level(training, config), config.projection
    samples = _sample_classes(training, config)
    longest = max(map(len, samples))
    starts = np.concatenate([[0], np.cumsum(first["used"].sum(1))])

    def rule_of(label: int) -> np.ndarray:
        # Repeating a class's words gives all classes one compiled shape.
        own = np.resize(np.arange(*starts[label : label + 2]), first["used"].shape[1])
        rule = projection.rule_words(
            clustering.padded(samples[label], longest)[0],
            second["first_level"][own],
            second["embedding"][own],
            second["words"],
            neighbors=config.coding.neighbors,
        )
        return np.asarray(rule)[: len(samples[label])]

    rules = parallel.thread_map(rule_of, range(len(samples)), config.runtime.threads)
    rule = np.concatenate(list(rules))
    joined = aligned_zeros(len(rule), samples[0].shape[1])
    result = projection.learn_projection(
        training.key(4),
        second["projection"],
        jax.device_put(np.concatenate(samples, out=joined)),
        rule,
        second["words"],
        steps=min(settings.steps, _TRIPLETS_PER_DESCRIPTOR * len(rule)),
        margin=settings.margin,
        aggressiveness=settings.aggressiveness,
        hard_negatives=settings.hard_negatives,
        average=settings.average,
    )
    log.info(
        "Projection: loss %.4f, %.1f%% of triplets active, recall %.3f (from %.3f)",
        result.loss,
        100 * result.active_share,
        result.recall,
        result.initial_recall,
    )
    scalars = {f"projection_{k}": v for k, v in result._asdict().items() if not v.ndim}
    return {"projection": result.projection, **scalars}
