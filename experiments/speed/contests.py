"""The work that the benchmark times, on one split of Caltech-101.

It times single stages as training runs them, so it alone imports private modules.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

import bvwc_jax
from bvwc_jax import Encoder, native
from bvwc_jax.configs.sections import Runtime
from bvwc_jax.core import loops
from bvwc_jax.descriptors.grid import count_patches
from bvwc_jax.descriptors.hog import Hog
from bvwc_jax.encoder.encoder import describe
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.images.pixels import Picture
from bvwc_jax.method.sampling import Request
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.executor import ParallelExecutor
from bvwc_jax.runtime.plan import run_on
from bvwc_jax.training.sampling import SampleRequest, draw
from experiments.timing import Contest
from third_party import faiss_peer, lars, liblinear, peer_pipeline

_SEED = 100
_IMAGES = 300
_QUERIES = 16_384
_WORDS = 2048
_C = 10.0
_SAME_OBJECTIVE = 1e-3


def _drain(items: Iterable[Any]) -> None:
    for _ in items:
        pass


def _in_parts(function: Callable[[Any], Any], rows: np.ndarray, size: int) -> list[Any]:
    """As the pipeline runs a stage: image-sized parts on the host's threads."""
    parts = [rows[start : start + size] for start in range(0, len(rows), size)]
    return list(
        parallel.thread_map(lambda x: jax.block_until_ready(function(x)), parts)
    )


class Contests:
    """Builds each contest, and what it needs, when it is asked for."""

    def __init__(self, root: str, workdir: str) -> None:
        dataset = bvwc_jax.read_benchmark("caltech101", root)
        self.dataset = dataset
        self.train, self.test = map(
            dataset.select, bvwc_jax.per_class_split(dataset, [30], 50, _SEED)[30]
        )
        self._workdir, self._config = workdir, bvwc_jax.get_config()
        chosen = np.random.default_rng(0).choice(len(dataset), _IMAGES, replace=False)
        self._pixels = [bvwc_jax.read_image(dataset.images[row]) for row in chosen]
        self._pictures = [Picture(pixels) for pixels in self._pixels]
        self._patches = sum(
            count_patches(x.shape, (16, 25, 31), 8) for x in self._pixels
        )

    def by_name(self) -> dict[str, Callable[[], Contest]]:
        """Every contest."""
        return {
            "bvwc": functools.partial(self._encoding, "bvwc"),
            "llc": functools.partial(self._encoding, "llc"),
            "hog": self._hog,
            "search128": functools.partial(self._search, "llc"),
            "search32": functools.partial(self._search, "bvwc"),
            "kmeans": self._kmeans,
            "svm": self._svm,
            "sparse": self._sparse,
            "split": self._split,
        }

    def encoder(self, preset: str, **codebook: Any) -> Encoder:
        config = bvwc_jax.get_config(preset, {"codebook": codebook})
        return bvwc_jax.fit_encoder(
            self.train, config=config, seed=_SEED, workdir=self._workdir
        )

    @functools.cached_property
    def _descriptors(self) -> np.ndarray:
        """Of test images, so that no codebook has seen them."""
        request = Request(200_000, self._config.codebook.samples_per_image, False)
        images = self.test.select(np.arange(0, len(self.test), 4))
        wanted, preprocessing = (
            [SampleRequest(Hog(), None, request)],
            Preprocessing(300, least_side=16),
        )
        (sample,) = draw(
            jax.random.PRNGKey(0), images, wanted, preprocessing, Runtime()
        )
        return sample.descriptors[0]

    def _hog(self) -> Contest:
        encoder = self.encoder("bvwc")
        return Contest(
            lambda: _drain(run_on(self._pictures, describe, encoder, Runtime())),
            lambda: _drain(
                peer_pipeline.on_every_core(peer_pipeline.describe, self._pixels)
            ),
            quality=lambda *_: {
                "descriptors": self._patches,
                "peer_descriptors": sum(
                    len(peer_pipeline.describe(x)[0]) for x in self._pixels
                ),
            },
        )

    def _encoding(self, preset: str) -> Contest:
        encoder = self.encoder(preset)
        words, projection = encoder.vocabulary[:2]
        peer = functools.partial(
            peer_pipeline.encode, words=words, projection=projection
        )
        return Contest(
            lambda: _drain(bvwc_jax.stream_features(self._pictures, [encoder])),
            lambda: _drain(peer_pipeline.on_every_core(peer, self._pixels)),
            quality=lambda *_: {"least_cosine_with_pure_jax": self._cosine(encoder)},
        )

    def _cosine(self, encoder: Encoder) -> float:
        with native.using(native.JAX):
            wanted = encoder.encode(self._pixels)
        return float(np.sum(encoder.encode(self._pixels) * wanted, 1).min())

    def _search(self, preset: str) -> Contest:
        words, projection = self.encoder(preset).vocabulary[:2]
        points = self._descriptors[:_QUERIES]
        points = points if projection is None else points @ projection
        parts = np.array_split(points, peer_pipeline.CORES)

        def quality(ours: Any, peer: Any) -> dict[str, Any]:
            own = np.concatenate([part.distances for part in ours])
            wanted = np.concatenate([part[0] for part in peer])
            return {"largest_distance_difference": float(np.abs(own - wanted).max())}

        def search() -> list[Any]:
            # The kernel spreads one call over the cores. Pure JAX needs a call on each.
            size = 2048 if native.path() == native.JAX else len(points)
            return _in_parts(
                lambda x: bvwc_jax.nearest_words(x, words, 5), points, size
            )

        return Contest(
            search,
            lambda: list(
                peer_pipeline.on_every_core(
                    lambda x: faiss_peer.search(x, words, 5), parts
                )
            ),
            quality=quality,
        )

    def _kmeans(self) -> Contest:
        points, iterations = self._descriptors, self._config.codebook.iterations

        def objective(words: np.ndarray) -> float:
            return float(faiss_peer.search(points, words, 1)[0].mean())

        def cluster() -> np.ndarray:
            with loops.run_by(ParallelExecutor()):  # As `fit` runs it.
                key = jax.random.PRNGKey(0)
                result = bvwc_jax.kmeans(key, points, _WORDS, iterations=iterations)
            return np.asarray(result.words)

        return Contest(
            cluster,
            lambda: faiss_peer.kmeans(points, _WORDS),
            every_path=False,
            long=True,
            quality=lambda a, b: {
                "objective": objective(a),
                "peer_objective": objective(b),
            },
        )

    def _svm(self) -> Contest:
        features, targets = (
            self.encoder("bvwc").encode(self.train.images),
            self.train.targets,
        )

        sparse = liblinear.as_sparse(features)

        def objective(svm: Any) -> float:
            weights, bias = (np.asarray(x) for x in svm[:2])
            slack = np.maximum(1 - targets * (features @ weights + bias), 0)
            terms = [0.5 * weights**2, 0.5 * bias**2, _C * slack**2]
            return float(sum(term.sum(dtype=np.float64) for term in terms))

        def ours() -> Any:
            return bvwc_jax.fit_svm_dual(features, targets, c=_C)

        def peer() -> Any:
            return liblinear.fit(
                sparse, self.train.labels, _C, tolerance, peer_pipeline.CORES
            )

        # The peer gets the loosest tolerance that comes within 0.1% of our objective.
        goal = objective(ours()) * (1 + _SAME_OBJECTIVE)
        tolerance = 0.1
        while objective(peer()) > goal:
            tolerance /= 2
        return Contest(
            ours,
            peer,
            every_path=False,
            long=True,
            quality=lambda a, b: {
                "objective": objective(a),
                "peer_objective": objective(b),
                "peer_tolerance": tolerance,
            },
        )

    def _sparse(self) -> Contest:
        points = self._descriptors[: _QUERIES // 4]
        words = self.encoder("llc").vocabulary.words
        words = words / np.linalg.norm(words, axis=1, keepdims=True)

        def objective(codes: np.ndarray) -> float:
            errors = 0.5 * np.sum((points - codes @ words) ** 2)
            return float(errors + 0.15 * np.abs(codes).sum()) / len(points)

        # LARS is the faster of scikit-learn's solvers here. It has no
        # ridge, so ours has almost none.
        code = functools.partial(bvwc_jax.sparse_code, words=words, ridge=1e-6)
        return Contest(
            lambda: _in_parts(code, points, 512),
            lambda: lars.sparse_code(points, words, 0.15, peer_pipeline.CORES),
            every_path=False,
            quality=lambda ours, peer: {
                "objective": objective(
                    np.concatenate([x.dense(len(words)) for x in ours])
                ),
                "peer_objective": objective(peer),
            },
        )

    def _split(self) -> Contest:
        train, test = self.train, self.test
        few = train.select(np.arange(0, len(train), 5))

        def accuracy(scores: np.ndarray) -> float:
            return bvwc_jax.compute_metrics(scores, test)["mean_class_accuracy"]

        def ours() -> np.ndarray:
            return bvwc_jax.fit(train, config="bvwc", seed=_SEED).scores(test.images)

        return Contest(
            ours,
            lambda: peer_pipeline.bvwc_scores(
                train.images,
                train.labels,
                test.images,
                self._config.codebook.iterations,
                0.1,
            ),
            long=True,
            every_path=False,
            warm_up=lambda: bvwc_jax.fit(few, encoder=self.encoder("bvwc")),
            quality=lambda ours, peer: {
                "accuracy": accuracy(ours),
                "peer_accuracy": accuracy(peer),
            },
        )
