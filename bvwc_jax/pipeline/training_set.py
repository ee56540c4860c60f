"""What every way of learning a codebook draws on."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from bvwc_jax.data.dataset import Dataset
from bvwc_jax.pipeline import clustering
from bvwc_jax.pipeline.sampling import Sampler
from bvwc_jax.pipeline.stages import Arrays, Stages, fingerprint
from bvwc_jax.progress import log

# A clustering needs this many points for each word to be more than a copy.
POINTS_PER_WORD = 3


class TrainingSet:
    """One set of images and one seed, with their samples and finished stages."""

    def __init__(
        self, dataset: Dataset, hashes: Sequence[str], seed: int, stages: Stages
    ) -> None:
        self.dataset, self.seed, self.stages = dataset, seed, stages
        content = fingerprint(list(hashes), seed)
        self.sampler = Sampler(dataset.images, content, seed, stages)

    def key(self, purpose: int) -> Array:
        """The seed's random key for one numbered use."""
        return jax.random.fold_in(jax.random.PRNGKey(self.seed), purpose)

    def inputs(self, config: ConfigDict, *keys: str) -> list[Any]:
        """What a stage's result depends on, given the codebook keys that it reads."""
        settings = [config.codebook[key] for key in ("iterations", *keys)]
        return [self.sampler.inputs(config), settings]

    def cluster(self, config: ConfigDict, points: np.ndarray, size: int) -> Arrays:
        """k-means with up to `size` words: fewer if the points are few."""
        size = max(1, min(size, len(points) // POINTS_PER_WORD))
        result = clustering.cluster(
            self.key(0),
            points,
            size,
            config.codebook.iterations,
            config.runtime.threads,
        )
        log.info("k-means: %d words, objective %.4g", size, result.objective)
        return {"words": result.words, "kmeans_objective": result.objective}
