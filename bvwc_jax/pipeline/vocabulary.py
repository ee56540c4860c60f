"""Learns the vocabulary that a config asks for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.codebooks import llc_online
from bvwc_jax.configs.channels import MAIN, channel_configs, channel_key
from bvwc_jax.configs.loading import get_config
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.pipeline import bilevel, single_level
from bvwc_jax.pipeline.channel import Vocabulary
from bvwc_jax.pipeline.encode import Encoder
from bvwc_jax.pipeline.stages import Arrays, Stages
from bvwc_jax.pipeline.training_set import TrainingSet
from bvwc_jax.progress import log, progress

_CODEBOOKS = {
    "kmeans": single_level.kmeans_codebook,
    "dictionary": single_level.sparse_dictionary,
    "mixture": single_level.gaussian_mixture,
    "bilevel_kmeans": bilevel.kmeans_codebook,
    "bilevel_spectral": bilevel.spectral_codebook,
}
_CALIBRATION_DESCRIPTORS = 32
_OPTIMIZATION_CHUNK = 1024
_ADJUSTED = ("codebook.size", "coding.neighbors", "coding.sigma")

Diagnostics = dict[str, Any]


class VocabularyLearner:
    """Learns from one training set. Configs share their common stages."""

    def __init__(
        self, dataset: Dataset, hashes: Sequence[str], seed: int, stages: Stages
    ) -> None:
        self._training = TrainingSet(dataset, hashes, seed, stages)

    def learn(
        self, config: ConfigDict, words: np.ndarray | None = None
    ) -> tuple[Encoder, Diagnostics]:
        """Gives the encoder, whose config has every adjusted value, and diagnostics.

        `words` is a ready codebook, which takes the place of clustering.
        """
        vocabularies, adjusted, diagnostics = {}, dict[str, Any](), Diagnostics()
        for name, channel in channel_configs(config).items():
            (resolved, vocabularies[name]), scalars = self._learn_channel(
                channel, words
            )
            adjusted |= {channel_key(name, key): resolved[key] for key in _ADJUSTED}
            diagnostics |= {channel_key(name, key): x for key, x in scalars.items()}
        main = vocabularies.pop(MAIN)._replace(channels=vocabularies or None)
        return Encoder(get_config(config, adjusted), main), diagnostics

    def _learn_channel(
        self, config: ConfigDict, words: np.ndarray | None
    ) -> tuple[Encoder, Diagnostics]:
        learn = _CODEBOOKS[config.codebook.method]
        found = learn(self._training, config) if words is None else {"words": words}
        found = found | self._training.sampler.whitening(config)
        resolved = get_config(config)
        resolved.codebook.size = len(found["words"])
        if words is None and resolved.codebook.size < config.codebook.size:
            log.warning(
                "The images give too few descriptors for %d words: using %d.",
                config.codebook.size,
                resolved.codebook.size,
            )
        reach = resolved.codebook.size // config.codebook.subspaces
        resolved.coding.neighbors = min(config.coding.neighbors, reach)
        exact = config.codebook.optimize or config.coding.method == "llc_exact"
        if exact and not config.coding.sigma:
            resolved.coding.sigma = self._sigma(config, found)
        if config.codebook.optimize:
            found = {**found, **self._optimized(resolved, found)}
        arrays: dict[str, Any] = {name: found.get(name) for name in Vocabulary._fields}
        scalars = {name: x.item() for name, x in found.items() if np.ndim(x) == 0}
        return Encoder(resolved, Vocabulary(**arrays)), scalars

    def _points(self, config: ConfigDict, found: Arrays) -> np.ndarray:
        """Training descriptors in the space of the words."""
        if "embedding" in found:
            return np.random.default_rng(self._training.seed).permutation(
                found["embedding"]
            )
        points = self._training.sampler.of_all(config)
        return points @ found["projection"] if "projection" in found else points

    def _sigma(self, config: ConfigDict, found: Arrays) -> float:
        sigma = llc_online.calibrate_sigma(
            self._points(config, found)[:_CALIBRATION_DESCRIPTORS],
            found["words"],
            support=config.coding.support,
            locality=config.coding.locality,
        )
        log.info(
            "σ = %.3g, for about %d words a descriptor", sigma, config.coding.support
        )
        return float(sigma)

    def _optimized(self, config: ConfigDict, found: Arrays) -> Arrays:
        codebook, coding = config.codebook, config.coding

        def compute() -> Arrays:
            points = self._points(config, found)[: codebook.optimize_steps]
            batch = min(codebook.optimize_batch, len(points))
            chunk = -(-_OPTIMIZATION_CHUNK // batch) * batch
            words, supports = found["words"], []
            for start in progress(range(0, len(points), chunk), "Algorithm 4.1"):
                words, support = llc_online.optimize_codebook(
                    points[start : start + chunk],
                    words,
                    locality=coding.locality,
                    sigma=coding.sigma,
                    threshold=coding.threshold,
                    batch_size=batch,
                    steps_before=start,
                )
                supports.append(np.asarray(support))
            low, median, high = np.percentile(np.concatenate(supports), [5, 50, 95])
            log.info("Algorithm 4.1: %d to %d words a descriptor", low, high)
            if not high:
                log.warning("Algorithm 4.1 changed almost nothing: lower coding.sigma.")
            return {
                "words": words,
                "support_5th_percentile": low,
                "support_median": median,
                "support_95th_percentile": high,
            }

        inputs = self._training.inputs(
            config, "samples", "optimize_steps", "optimize_batch"
        )
        settings = [coding.locality, coding.sigma, coding.threshold]
        return self._training.stages.run(
            "optimized", [inputs, settings, found["words"]], compute
        )
