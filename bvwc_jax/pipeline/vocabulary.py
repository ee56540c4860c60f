"""Learns the vocabulary that a config asks for."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from bvwc_jax.codebooks import dictionary, llc_online, mixture, projection, spectral
from bvwc_jax.configs.channels import MAIN, channel_configs, channel_key
from bvwc_jax.configs.loading import get_config
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.neighbors import nearest_words
from bvwc_jax.numerics import matmul
from bvwc_jax.pipeline import clustering, parallel
from bvwc_jax.pipeline.channel import Vocabulary
from bvwc_jax.pipeline.encode import Encoder
from bvwc_jax.pipeline.features import aligned_zeros
from bvwc_jax.pipeline.sampling import Sampler
from bvwc_jax.pipeline.stages import Arrays, Stages, fingerprint
from bvwc_jax.progress import log, progress

# A clustering needs this many points for each word to be more than a copy.
_POINTS_PER_WORD = 3
_TRIPLETS_PER_DESCRIPTOR = 20
_CALIBRATION_DESCRIPTORS = 32
_OPTIMIZATION_CHUNK = 1024
_ADJUSTED = ("codebook.size", "coding.neighbors", "coding.sigma")

Diagnostics = dict[str, Any]


class VocabularyLearner:
    """Learns from one training set. Configs share their common stages."""

    def __init__(
        self, dataset: Dataset, hashes: Sequence[str], seed: int, stages: Stages
    ) -> None:
        self._dataset, self._seed, self._stages = dataset, seed, stages
        content = fingerprint(list(hashes), seed)
        self._sampler = Sampler(dataset.images, content, seed, stages)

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
        found = self._codebook(config) if words is None else {"words": words}
        found = found | self._sampler.whitening(config)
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

    def _codebook(self, config: ConfigDict) -> Arrays:
        return {
            "kmeans": self._kmeans,
            "dictionary": self._dictionary,
            "mixture": self._mixture,
            "bilevel_kmeans": self._bilevel_kmeans,
            "bilevel_spectral": self._bilevel_spectral,
        }[config.codebook.method](config)

    def _key(self, purpose: int) -> Array:
        return jax.random.fold_in(jax.random.PRNGKey(self._seed), purpose)

    def _inputs(self, config: ConfigDict, *keys: str) -> list[Any]:
        """What a stage's result depends on, given the codebook keys that it reads."""
        settings = [config.codebook[key] for key in ("iterations", *keys)]
        return [self._sampler.inputs(config), settings]

    def _cluster(self, config: ConfigDict, points: np.ndarray, size: int) -> Arrays:
        size = max(1, min(size, len(points) // _POINTS_PER_WORD))
        result = clustering.cluster(
            self._key(0),
            points,
            size,
            config.codebook.iterations,
            config.runtime.threads,
        )
        log.info("k-means: %d words, objective %.4g", size, result.objective)
        return {"words": result.words, "kmeans_objective": result.objective}

    def _kmeans(self, config: ConfigDict) -> Arrays:
        codebook = config.codebook

        def compute() -> Arrays:
            points, found = self._sampler.of_all(config), {}
            if codebook.pca_dim:
                found["projection"] = spectral.principal_axes(points, codebook.pca_dim)
                points = np.asarray(matmul(points, found["projection"]))
            if codebook.subspaces > 1:
                return found | self._subspaces(config, points)
            return found | self._cluster(config, points, codebook.size)

        inputs = self._inputs(config, "size", "samples", "pca_dim", "subspaces")
        return self._stages.run("kmeans", inputs, compute)

    def _subspaces(self, config: ConfigDict, points: np.ndarray) -> Arrays:
        codebook = config.codebook
        centers = self._cluster(config, points, codebook.subspaces)["words"]
        owners = np.asarray(nearest_words(points, centers, 1).indices[:, 0])
        used = np.unique(owners)
        size = min(codebook.size, len(points) // _POINTS_PER_WORD) // codebook.subspaces
        words, _ = clustering.cluster_each(
            self._key(1),
            [points[owners == subspace] for subspace in used],
            max(1, size),
            codebook.iterations,
            config.runtime.threads,
        )
        return {"words": words.reshape(-1, points.shape[1]), "centers": centers[used]}

    def _dictionary(self, config: ConfigDict) -> Arrays:
        start, coding = self._kmeans(config)["words"], config.coding

        def compute() -> Arrays:
            log.info("Learning the dictionary")
            points = self._sampler.of_all(config)
            words, objectives = dictionary.learn_dictionary(
                self._key(2),
                points,
                start,
                sparsity=coding.sparsity,
                ridge=coding.ridge,
                steps=config.codebook.dictionary_steps,
                batch_size=min(4096, len(points)),
                max_words=coding.max_words,
            )
            return {"words": words, "dictionary_objective": objectives[-1]}

        inputs = [self._inputs(config, "samples", "dictionary_steps"), start, coding]
        return self._stages.run("dictionary", inputs, compute)

    def _mixture(self, config: ConfigDict) -> Arrays:
        def compute() -> Arrays:
            fitted = mixture.fit_mixture(
                self._sampler.of_all(config),
                self._kmeans(config)["words"],
                iterations=config.codebook.mixture_steps,
            )
            names = ("words", "variances", "priors", "mixture_log_likelihood")
            return dict(zip(names, fitted, strict=True))

        inputs = self._inputs(config, "size", "samples", "mixture_steps")
        return self._stages.run("mixture", inputs, compute)

    def _words_per_class(self, config: ConfigDict) -> int:
        needed = -(
            -_POINTS_PER_WORD * config.codebook.size // len(self._dataset.classes)
        )
        return max(config.codebook.words_per_class, needed)

    def _sample_classes(self, config: ConfigDict) -> list[np.ndarray]:
        pools = [np.flatnonzero(column > 0) for column in self._dataset.targets.T]
        size = self._words_per_class(config) * config.codebook.samples_per_word
        return self._sampler.of_pools(config, pools, size)

    def _bilevel_inputs(self, config: ConfigDict, *keys: str) -> list[Any]:
        inputs = self._inputs(config, "samples_per_word", *keys)
        return [inputs, self._words_per_class(config), self._dataset.targets]

    def _first_level(self, config: ConfigDict) -> Arrays:
        """Each class's words, [classes, h, d], and which of them have members."""

        def compute() -> Arrays:
            samples, size = self._sample_classes(config), self._words_per_class(config)
            if size > config.codebook.words_per_class:
                log.info(
                    "With %d classes, %d words need up to %d first-level words a class",
                    len(samples),
                    config.codebook.size,
                    size,
                )
            size = max(1, min(size, max(map(len, samples)) // _POINTS_PER_WORD))
            words, counts = clustering.cluster_each(
                self._key(3),
                samples,
                size,
                config.codebook.iterations,
                config.runtime.threads,
            )
            return {"words": words, "used": counts > 0}

        return self._stages.run("first_level", self._bilevel_inputs(config), compute)

    def _bilevel_kmeans(self, config: ConfigDict) -> Arrays:
        def compute() -> Arrays:
            first = self._first_level(config)
            points = first["words"][first["used"]]
            return self._cluster(config, points, config.codebook.size)

        inputs = self._bilevel_inputs(config, "size")
        return self._stages.run("second_level", inputs, compute)

    def _bilevel_spectral(self, config: ConfigDict) -> Arrays:
        codebook, method = config.codebook, config.projection.method
        inputs = self._bilevel_inputs(config, "size", "embedding_dim", "scaling")

        def compute() -> Arrays:
            first = self._first_level(config)
            points = first["words"][first["used"]]
            embedding = spectral.spectral_embedding(
                points, codebook.embedding_dim, scaling=codebook.scaling
            ).points
            return self._cluster(config, np.asarray(embedding), codebook.size) | {
                "first_level": points,
                "embedding": embedding,
                "projection": projection.regress_projection(points, embedding),
            }

        found = dict(self._stages.run("spectral", inputs, compute))
        if method == "first_level_search":
            del found["projection"]
            return found
        # With no more words than neighbours, there is no negative to learn from.
        if (
            method == "passive_aggressive"
            and len(found["words"]) > config.coding.neighbors
        ):
            found |= self._stages.run(
                "projection",
                [inputs, config.projection, config.coding.neighbors],
                lambda: self._learn_projection(config, found),
            )
        del found["first_level"], found["embedding"]
        return found

    def _learn_projection(self, config: ConfigDict, second: Arrays) -> Arrays:
        first, settings = self._first_level(config), config.projection
        samples = self._sample_classes(config)
        longest = max(map(len, samples))
        starts = np.concatenate([[0], np.cumsum(first["used"].sum(1))])

        def rule_of(label: int) -> np.ndarray:
            # Repeating a class's words gives all classes one compiled shape.
            own = np.resize(
                np.arange(*starts[label : label + 2]), first["used"].shape[1]
            )
            rule = projection.rule_words(
                clustering.padded(samples[label], longest)[0],
                second["first_level"][own],
                second["embedding"][own],
                second["words"],
                neighbors=config.coding.neighbors,
            )
            return np.asarray(rule)[: len(samples[label])]

        rules = parallel.thread_map(
            rule_of, range(len(samples)), config.runtime.threads
        )
        rule = np.concatenate(list(rules))
        joined = aligned_zeros(len(rule), samples[0].shape[1])
        result = projection.learn_projection(
            self._key(4),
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
        scalars = {
            f"projection_{k}": v for k, v in result._asdict().items() if not v.ndim
        }
        return {"projection": result.projection, **scalars}

    def _points(self, config: ConfigDict, found: Arrays) -> np.ndarray:
        """Training descriptors in the space of the words."""
        if "embedding" in found:
            return np.random.default_rng(self._seed).permutation(found["embedding"])
        points = self._sampler.of_all(config)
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

        inputs = self._inputs(config, "samples", "optimize_steps", "optimize_batch")
        settings = [coding.locality, coding.sigma, coding.threshold]
        return self._stages.run(
            "optimized", [inputs, settings, found["words"]], compute
        )
