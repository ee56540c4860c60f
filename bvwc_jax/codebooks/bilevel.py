"""BVWC's codebooks: words of each class, their clusters, and the way to those."""

import functools
from typing import Any

import numpy as np

from bvwc_jax.codebooks import projection, spectral
from bvwc_jax.codebooks.codebook import (
    POINTS_PER_WORD,
    Arrays,
    Codebook,
    TrainingData,
    cluster_count,
)
from bvwc_jax.coding.coder import LocalCoder
from bvwc_jax.core.errors import require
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
    needs_host = None

    words_per_class: int = setting(500, above=0)
    samples_per_word: int = setting(20, above=0)

    def learn(self, training: TrainingData) -> Arrays:
        def compute() -> Arrays:
            return training.cluster(self._first_words(training), self.size)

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
            size = cluster_count(size, max(map(len, samples)))
            words, counts = training.cluster_each(training.key(3), samples, size)
            return {"words": words, "used": counts > 0}

        return training.remember("first_level", self._class_inputs(training), compute)

    def _first_words(self, training: TrainingData) -> Any:
        """Those that have members, class by class: B₁."""
        first = self._first_level(training)
        rows = training.rows_of(first["used"].ravel())
        return first["words"].reshape(first["used"].size, -1)[rows]


class Projection(Settings):
    """How descriptors reach the spectral words."""

    section = "projection"

    method: str = setting("passive_aggressive", choices=_ROUTES)
    steps: int = setting(2_000_000, above=0)
    margin: float = setting(0.1, least=0, traced=True)
    aggressiveness: float = setting(0.01, above=0, traced=True)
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
        lost = (~second["embedding"].any(1)).mean()
        training.note(
            "The spectral embedding lost {lost:.0%} of the first-level words: it needs "
            "descriptors that are neither blank nor signed. For colour or whitened "
            "ones, take codebook.method=bilevel_kmeans or kmeans.",
            warning=True,
            when=lost > _NOTABLE_SHARE,
            lost=lost,
        )
        route, refined = _ROUTES[self.route.method]
        kept = {name: second[name] for name in ("words", "kmeans_objective", *route)}
        # With no more words than neighbours, there is no negative to learn from.
        if refined and len(second["words"]) > self.route.rule.neighbors:
            refine = functools.partial(self._refine, training, second)
            kept |= training.remember("projection", [inputs, self.route], refine)
        return kept

    def _cluster(self, training: TrainingData) -> Arrays:
        points = self._first_words(training)
        embedding = spectral.spectral_embedding(
            points, self.embedding_dim, scaling=self.scaling
        ).points
        return training.cluster(embedding, self.size) | {
            "first_level": points,
            "embedding": embedding,
            "projection": projection.regress_projection(points, embedding),
        }

    def _refine(self, training: TrainingData, second: Arrays) -> Arrays:
        used, route = self._first_level(training)["used"], self.route
        samples = self._class_points(training)
        longest, counts = max(map(len, samples)), used.sum(1)
        starts, turns = counts.cumsum() - counts, np.arange(used.shape[1])

        def of_class(label: int) -> tuple[Any, ...]:
            # Repeating a class's words and rows gives all classes one shape.
            own = starts[label] + turns % counts[label]
            rows = samples[label][np.arange(longest) % len(samples[label])]
            return rows, second["first_level"][own], second["embedding"][own]

        def rule_of(own: tuple[Any, ...]) -> Any:
            neighbors = route.rule.neighbors
            return projection.rule_words(*own, second["words"], neighbors=neighbors)

        rules = training.map(rule_of, map(of_class, range(len(samples))))
        rule = training.join([x[: len(y)] for x, y in zip(rules, samples, strict=True)])
        inputs = second["projection"], training.join(samples), rule, second["words"]
        steps = min(route.steps, _TRIPLETS_PER_DESCRIPTOR * len(rule))
        settings = route.without("method", "rule") | {"steps": steps}
        placed = training.serially((training.key(4), *inputs))
        result = projection.learn_projection(*placed, **settings)._asdict()
        learned = {"projection": result.pop("projection")}
        training.note(
            "Projection: loss {loss:.4f}, {active_share:.1%} of triplets active, "
            "recall {recall:.3f} (from {initial_recall:.3f})",
            **result,
        )
        return learned | {f"projection_{name}": x for name, x in result.items()}
