"""The base class of codebooks, and the sample of descriptors that they learn from."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jax import Array

from bvwc_jax.codebooks.kmeans import kmeans
from bvwc_jax.coding.llc_exact import ExactLlc
from bvwc_jax.core.errors import require
from bvwc_jax.core.settings import setting
from bvwc_jax.core.stages import Stage
from bvwc_jax.core.types import AnyArray

Arrays = dict[str, Any]

# A clustering needs this many points for each word to be more than a copy.
POINTS_PER_WORD = 3


def cluster_count(wanted: int, points: int) -> int:
    """Returns the number of words to learn: `wanted`, or fewer if points are few."""
    return max(1, min(wanted, points // POINTS_PER_WORD))


def pooled(by_class: AnyArray, limit: int) -> Any:
    """Up to `limit` rows of a [classes, n, ...] sample, with the classes mixed."""
    if len(by_class) == 1:
        return by_class[0]
    rows = by_class.reshape(-1, *by_class.shape[2:])
    return rows[np.random.default_rng(0).permutation(len(rows))[:limit]]


class Note(NamedTuple):
    """A line for the training log."""

    text: str
    is_warning: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingData:
    """A view of one channel's sample. Its arrays are traced in `train`.

    Attributes:
      by_class: [classes, n, d] shuffled, transformed descriptors. A class that has
        fewer repeats them. Unless the codebook `needs_labels`, all are one class.
      places_by_class: [classes, n, 4] each one's position, and its image's size.
      root_key: The random key of the whole training.
      codebook: The `Codebook` that is being learned.
    """

    by_class: Any
    places_by_class: Any
    root_key: Array
    codebook: "Codebook"

    @property
    def width(self) -> int:
        """The length of a descriptor."""
        return self.by_class.shape[2]

    def key(self, purpose: int) -> Array:
        """A random key for one numbered use."""
        return jax.random.fold_in(self.root_key, purpose)

    def points(self) -> Any:
        """Up to `codebook.samples` shuffled descriptors, [n, d]."""
        return pooled(self.by_class, self.codebook.samples)

    def places(self) -> Any:
        """[n, 4] for each of the `points` its position, and its image's size."""
        return pooled(self.places_by_class, self.codebook.samples)

    def points_by_class(self, count: int) -> list[Any]:
        """Up to `count` descriptors of each class."""
        needs_labels = self.codebook.needs_labels
        require(needs_labels, "To read classes, set needs_labels = True.")
        return list(self.by_class[:, :count])

    def cluster(self, points: AnyArray, size: int) -> Arrays:
        """k-means: up to `size` `words`, and their `kmeans_objective`."""
        size, steps = cluster_count(size, len(points)), self.codebook.iterations
        result = kmeans(self.key(0), points, size, iterations=steps)
        return {"words": result.words, "kmeans_objective": result.objective}

    def remember(self, name: str, inputs: Any, compute: Callable[[], Arrays]) -> Arrays:
        """Returns `compute()`. A work folder caches the whole result of `learn`."""
        return compute()


class Codebook(Stage):
    """The base class of codebooks, which learn the visual words.

    To add one, subclass it, define `learn`, and `register` the subclass.

    Attributes:
      needs_labels: Whether it reads `points_by_class`.

    Examples:
      >>> @bv.register("sampled")
      ... class Sampled(bv.Codebook):
      ...     def learn(self, training):
      ...         return {"words": training.points()[: self.size]}
      >>> config = bv.get_config("llc", {"codebook.method": "sampled"})
    """

    section = "codebook"
    selector = "codebook.method"
    registry: ClassVar[dict[str, Any]] = {}

    needs_labels: ClassVar[bool] = False

    size: int = setting(2048, above=0)
    samples: int = setting(200_000, above=0)
    samples_per_image: int = setting(32, above=0)
    iterations: int = setting(12, above=0)
    shortlist: int = setting(0, least=0)
    # LLC's Algorithm 4.1 can refine any codebook's words.
    optimize: bool = False
    optimize_steps: int = setting(30_000, above=0)
    optimize_batch: int = setting(1, above=0)
    optimize_coder: ExactLlc = ExactLlc()

    @property
    def gives(self) -> tuple[str, ...]:
        """The arrays that it learns besides `words`."""
        return ()

    def word_width(self, point_width: int) -> int:
        """Returns the length of a word, given the length of a descriptor."""
        return point_width

    def reach(self, num_words: int) -> int:
        """How many of the words one search covers."""
        return num_words

    def sample_size(self, num_classes: int) -> int:
        """How many descriptors to draw: of each class, if it `needs_labels`."""
        return -(-self.samples // num_classes) if self.needs_labels else self.samples

    def notes(self, learned: Arrays) -> Iterator[Note]:
        """Yields the lines for the training log about what was learned."""
        if (size := len(learned["words"])) < self.size:
            few = f"The images give too few descriptors for {self.size} words"
            yield Note(f"{few}: using {size}.", is_warning=True)
        if (objective := learned.get("kmeans_objective")) is not None:
            yield Note(f"k-means: {size} words, objective {objective:.4g}")
        if (most := learned.get("support_95th_percentile")) is not None:
            yield Note(
                f"Algorithm 4.1, σ = {learned['optimize_sigma']:.3g}: "
                f"{learned['support_5th_percentile']:.0f} to {most:.0f} words a "
                "descriptor"
            )
        if most == 0:
            idle = "Algorithm 4.1 changed almost nothing: lower coding.sigma."
            yield Note(idle, is_warning=True)

    def learn(self, training: TrainingData) -> Arrays:
        """Returns `words` and the arrays in `gives`, by name.

        Any further scalars are kept as diagnostics.
        """
        raise NotImplementedError(f"{type(self).__name__} must define learn.")

    def check(self) -> None:
        enough = self.needs_labels or self.samples >= self.size
        require(enough, "codebook.samples must be at least codebook.size.")
