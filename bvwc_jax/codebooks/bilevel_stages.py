"""The two-level codebooks as stages that a config can name, with their settings."""

from collections.abc import Iterator

from jax import Array

from bvwc_jax.codebooks import bilevel, projection, spectral
from bvwc_jax.codebooks.codebook import (
    POINTS_PER_WORD,
    Arrays,
    Codebook,
    Note,
    TrainingData,
)
from bvwc_jax.codebooks.spectral import Embedding
from bvwc_jax.coding.coder import LocalCoder
from bvwc_jax.core.compiling import quick_jit
from bvwc_jax.core.errors import require
from bvwc_jax.core.settings import Settings, narrowed, setting
from bvwc_jax.core.stages import register

_LOST_SHARE_TO_WARN = 0.05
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

    def class_words(self, num_classes: int) -> int:
        """Returns h, the number of first-level words for each class.

        With few classes it is raised, so that the second level has enough points.
        """
        return max(self.words_per_class, -(-POINTS_PER_WORD * self.size // num_classes))

    def sample_size(self, num_classes: int) -> int:
        return self.class_words(num_classes) * self.samples_per_word

    def learn(self, training: TrainingData) -> Arrays:
        size = self.class_words(len(training.by_class))
        words = bilevel.first_level_words(
            training.key(3), training.by_class, size, self.iterations
        )
        return training.cluster(words.reshape(-1, training.width), self.size)


class Projection(Settings):
    """The settings of the projection from descriptors to the second-level words."""

    section = "projection"

    method: str = setting("passive_aggressive", choices=_ROUTES)
    steps: int = setting(2_000_000, above=0)
    margin: float = setting(0.1, least=0, traced=True)
    aggressiveness: float = setting(0.01, above=0, traced=True)
    hard_negatives: int = setting(0, least=0)
    average: bool = False
    rule: LocalCoder = LocalCoder()


@register("bilevel_spectral")
class BilevelCodebook(BilevelKMeans):
    """BVWC's codebook, learned by `bilevel_codebook`.

    To change one step, subclass it, define `embed` or `step`, and `register` that.
    `embed(self, first_level, dim)` gives the [n, dim] embedding. `step(self, ...)`
    has the arguments of `passive_aggressive_step`, and gives the new projection and the
    loss.

    Examples:
      >>> @bv.register("bilevel_first_columns")
      ... class FirstColumns(bv.BilevelCodebook):
      ...     def embed(self, first_level, dim):
      ...         return first_level[:, :dim]
      >>> config = bv.get_config("bvwc", {"codebook.method": "bilevel_first_columns"})
    """

    embedding_dim: int = setting(32, above=0)
    scaling: str = setting("mean_square", choices=spectral.SCALINGS)
    route: Projection = Projection()

    def embed(self, first_level: Array, dim: int) -> Embedding:
        """The embedding of Eq. 4."""
        return spectral.spectral_embedding(first_level, dim, scaling=self.scaling)

    step = staticmethod(projection.passive_aggressive_step)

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
        route, refined = self.route, _ROUTES[self.route.method][1]
        learned = bilevel.bilevel_codebook(
            training.key(3),
            training.by_class,
            self.size,
            words_per_class=self.class_words(len(training.by_class)),
            embedding_dim=self.embedding_dim,
            iterations=self.iterations,
            neighbors=route.rule.neighbors,
            triplets=route.steps if refined else 0,
            embed=self.embed,
            step=self.step,
            **route.without("method", "rule", "steps"),
        )
        kept = {name: getattr(learned, name) for name in ("words", *self.gives)}
        lost = _lost_share(learned.embedding)
        return kept | learned.diagnostics | {"embedding_lost_share": lost}

    def notes(self, learned: Arrays) -> Iterator[Note]:
        yield from super().notes(learned)
        if (lost := learned.get("embedding_lost_share", 0)) > _LOST_SHARE_TO_WARN:
            yield Note(
                f"The spectral embedding lost {lost:.0%} of the first-level words: it "
                "needs descriptors that are neither blank nor signed. For colour or "
                "whitened ones, take codebook.method=bilevel_kmeans or kmeans.",
                is_warning=True,
            )
        if "projection_loss" in learned:
            yield Note(
                "Projection: loss {projection_loss:.4f}, {projection_active_share:.1%} "
                "of triplets active, neighbour recall {projection_recall:.3f} (from "
                "{projection_initial_recall:.3f})".format(**learned)
            )


@quick_jit(4e6)
def _lost_share(embedding: Array) -> Array:
    return (~embedding.any(1)).mean()
