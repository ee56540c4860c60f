"""BVWC's codebooks: words of each class, their clusters, and the way to those."""

import functools
from typing import Any

import jax
import numpy as np

from bvwc_jax.codebooks import projection, spectral
from bvwc_jax.codebooks.codebook import POINTS_PER_WORD, Arrays, Codebook, TrainingData
from bvwc_jax.coding.coder import LocalCoder
from bvwc_jax.core.errors import require
from bvwc_jax.core.numerics import aligned_zeros
from bvwc_jax.core.settings import Settings, narrowed, setting
from bvwc_jax.core.stages import register

_TRIPLETS_PER_DESCRIPTOR = 20
_NOTABLE_SHARE = 0.05
# The arrays that take a descriptor to the words' space, and whether to refine them.
_ROUTES = {
    "passive_aggressive": (("projection",), True),
    "regression": (("projection",), False),
    "first_level_search": (("first_level", "embedding"), False),
}


@register("bilevel_kmeans")
class BilevelKMeans(Codebook):
    """k-means of the first-level words."""

    needs_labels = True

    words_per_class: int = setting(500, above=0)
    samples_per_word: int = setting(20, above=0)

    def learn(self, training: TrainingData) -> Arrays:
        def compute() -> Arrays:
            first = self._first_level(training)
            return training.cluster(first["words"][first["used"]], self.size)

        inputs = [self._class_inputs(training), self.size]
        return training.remember("second_level", inputs, compute)

    def _class_words(self, training: TrainingData) -> int:
        needed = -(-POINTS_PER_WORD * self.size // training.num_classes)
        return max(self.words_per_class, needed)

    def _class_inputs(self, training: TrainingData) -> list[Any]:
        return [self._class_words(training), self.samples_per_word]

    def _class_points(self, training: TrainingData) -> list[np.ndarray]:
        count = self._class_words(training) * self.samples_per_word
        return training.points_by_class(count)

    def _first_level(self, training: TrainingData) -> Arrays:
        """Each class's words, [classes, h, d], and which of them have members."""

        def compute() -> Arrays:
            samples, size = self._class_points(training), self._class_words(training)
            if size > self.words_per_class:
                training.note(
                    f"With {len(samples)} classes, {self.size} words need up to {size} "
                    "first-level words a class"
                )
            size = max(1, min(size, max(map(len, samples)) // POINTS_PER_WORD))
            words, counts = training.cluster_each(training.key(3), samples, size)
            return {"words": words, "used": counts > 0}

        return training.remember("first_level", self._class_inputs(training), compute)


class Projection(Settings):
    """How descriptors reach the spectral words."""

    section = "projection"

    method: str = setting("passive_aggressive", choices=_ROUTES)
    steps: int = setting(2_000_000, above=0)
    margin: float = setting(0.1, least=0)
    aggressiveness: float = setting(0.01, above=0)
    hard_negatives: int = setting(0, least=0)
    average: bool = False
    rule: LocalCoder = LocalCoder()


@register("bilevel_spectral")
class BilevelSpectral(BilevelKMeans):
    """Spectral clusters of the first-level words, and the way into their space."""

    embedding_dim: int = setting(32, above=0)
    scaling: str = setting("mean_square", choices=spectral.SCALINGS)
    route: Projection = Projection()

    @property
    def gives(self) -> tuple[str, ...]:
        return _ROUTES[self.route.method][0]

    def word_width(self, point_width: int) -> int:
        return narrowed(point_width, self.embedding_dim, "codebook.embedding_dim")

    def check(self) -> None:
        require(
            not self.optimize,
            "codebook.optimize needs words in the descriptors' space: "
            "try --config=llc.",
        )

    def learn(self, training: TrainingData) -> Arrays:
        inputs = [*self._class_inputs(training), self.size]
        inputs += [self.embedding_dim, self.scaling]
        second = training.remember("spectral", inputs, lambda: self._cluster(training))
        if (lost := np.mean(~second["embedding"].any(1))) > _NOTABLE_SHARE:
            training.note(
                f"The spectral embedding lost {lost:.0%} of the first-level words: it "
                "needs descriptors that are neither blank nor signed. For colour or "
                "whitened ones, take codebook.method=bilevel_kmeans or kmeans.",
                warning=True,
            )
        route, refined = _ROUTES[self.route.method]
        kept = {name: second[name] for name in ("words", "kmeans_objective", *route)}
        # With no more words than neighbours, there is no negative to learn from.
        if refined and len(second["words"]) > self.route.rule.neighbors:
            refine = functools.partial(self._refine, training, second)
            kept |= training.remember("projection", [inputs, self.route], refine)
        return kept

    def _cluster(self, training: TrainingData) -> Arrays:
        first = self._first_level(training)
        points = first["words"][first["used"]]
        embedding = spectral.spectral_embedding(
            points, self.embedding_dim, scaling=self.scaling
        ).points
        return training.cluster(np.asarray(embedding), self.size) | {
            "first_level": points,
            "embedding": embedding,
            "projection": projection.regress_projection(points, embedding),
        }

    def _refine(self, training: TrainingData, second: Arrays) -> Arrays:
        used, route = self._first_level(training)["used"], self.route
        samples = self._class_points(training)
        longest = max(map(len, samples))
        starts = np.concatenate([[0], np.cumsum(used.sum(1))])

        def rule_of(label: int) -> np.ndarray:
            # Repeating a class's words gives all classes one compiled shape.
            own = np.resize(np.arange(*starts[label : label + 2]), used.shape[1])
            count = len(samples[label])
            rows = np.pad(samples[label], ((0, longest - count), (0, 0)))
            level = second["first_level"][own], second["embedding"][own]
            words, neighbors = second["words"], route.rule.neighbors
            rule = projection.rule_words(rows, *level, words, neighbors=neighbors)
            return np.asarray(rule)[:count]

        rule = np.concatenate(training.map(rule_of, range(len(samples))))
        joined = aligned_zeros(len(rule), samples[0].shape[1])
        np.concatenate(samples, out=joined)
        inputs = training.key(4), second["projection"], joined, rule, second["words"]
        steps = min(route.steps, _TRIPLETS_PER_DESCRIPTOR * len(rule))
        settings = route.without("method", "rule") | {"steps": steps}
        placed = jax.device_put(inputs, _serial_device())
        result = projection.learn_projection(*placed, **settings)
        training.note(
            f"Projection: loss {result.loss:.4f}, {result.active_share:.1%} of triplets"
            f" active, recall {result.recall:.3f} (from {result.initial_recall:.3f})"
        )
        scalars = {f"projection_{k}": getattr(result, k) for k in result._fields[1:]}
        return {"projection": result.projection, **scalars}


def _serial_device() -> Any:
    """The CPU, if JAX may use it: an accelerator pays a launch for every tiny step."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None
