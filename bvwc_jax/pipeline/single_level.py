"""Codebooks learned from one pool of descriptors, whatever their class."""

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.codebooks import dictionary, mixture, spectral
from bvwc_jax.neighbors import nearest_words
from bvwc_jax.numerics import matmul
from bvwc_jax.pipeline import clustering
from bvwc_jax.pipeline.stages import Arrays
from bvwc_jax.pipeline.training_set import POINTS_PER_WORD, TrainingSet
from bvwc_jax.progress import log


def kmeans_codebook(training: TrainingSet, config: ConfigDict) -> Arrays:
    """k-means, perhaps after PCA or within subspaces."""
    codebook = config.codebook

    def compute() -> Arrays:
        points, found = training.sampler.of_all(config), {}
        if codebook.pca_dim:
            found["projection"] = spectral.principal_axes(points, codebook.pca_dim)
            points = np.asarray(matmul(points, found["projection"]))
        if codebook.subspaces > 1:
            return found | _subspaces(training, config, points)
        return found | training.cluster(config, points, codebook.size)

    inputs = training.inputs(config, "size", "samples", "pca_dim", "subspaces")
    return training.stages.run("kmeans", inputs, compute)


def _subspaces(training: TrainingSet, config: ConfigDict, points: np.ndarray) -> Arrays:
    codebook = config.codebook
    centers = training.cluster(config, points, codebook.subspaces)["words"]
    owners = np.asarray(nearest_words(points, centers, 1).indices[:, 0])
    used = np.unique(owners)
    size = min(codebook.size, len(points) // POINTS_PER_WORD) // codebook.subspaces
    words, _ = clustering.cluster_each(
        training.key(1),
        [points[owners == subspace] for subspace in used],
        max(1, size),
        codebook.iterations,
        config.runtime.threads,
    )
    return {"words": words.reshape(-1, points.shape[1]), "centers": centers[used]}


def sparse_dictionary(training: TrainingSet, config: ConfigDict) -> Arrays:
    """Sparse coding's dictionary, started from k-means."""
    start, coding = kmeans_codebook(training, config)["words"], config.coding

    def compute() -> Arrays:
        log.info("Learning the dictionary")
        points = training.sampler.of_all(config)
        words, objectives = dictionary.learn_dictionary(
            training.key(2),
            points,
            start,
            sparsity=coding.sparsity,
            ridge=coding.ridge,
            steps=config.codebook.dictionary_steps,
            batch_size=min(4096, len(points)),
            max_words=coding.max_words,
        )
        return {"words": words, "dictionary_objective": objectives[-1]}

    inputs = [training.inputs(config, "samples", "dictionary_steps"), start, coding]
    return training.stages.run("dictionary", inputs, compute)


def gaussian_mixture(training: TrainingSet, config: ConfigDict) -> Arrays:
    """Fisher vectors' mixture, started from k-means."""

    def compute() -> Arrays:
        fitted = mixture.fit_mixture(
            training.sampler.of_all(config),
            kmeans_codebook(training, config)["words"],
            iterations=config.codebook.mixture_steps,
        )
        names = ("words", "variances", "priors", "mixture_log_likelihood")
        return dict(zip(names, fitted, strict=True))

    inputs = training.inputs(config, "size", "samples", "mixture_steps")
    return training.stages.run("mixture", inputs, compute)
