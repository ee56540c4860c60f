"""What a codebook says about itself, and what training offers it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Protocol

from jax import Array

from bvwc_jax.coding.llc_exact import ExactLlc
from bvwc_jax.core.errors import require
from bvwc_jax.core.settings import setting
from bvwc_jax.core.stages import Stage

Arrays = dict[str, Any]

# A clustering needs this many points for each word to be more than a copy.
POINTS_PER_WORD = 3


def cluster_count(wanted: int, points: int) -> int:
    """How many of the words that are wanted so many points can give."""
    return max(1, min(wanted, points // POINTS_PER_WORD))


class TrainingData(Protocol):
    """One channel's training descriptors, and the means to learn from them.

    In `fit` its arrays are NumPy's, with threads, a cache and a log behind them. In
    `train` they are traced.

    Attributes:
      arrays: The descriptor's arrays and the whitening, as a `Vocabulary` has them.
    """

    num_classes: int
    width: int
    arrays: Arrays

    def key(self, purpose: int) -> Array:
        """The seed's random key for one numbered use."""

    def points(self) -> Any:
        """Up to `codebook.samples` shuffled, transformed descriptors."""

    def places(self) -> Any:
        """[n, 4] for each of the `points` its position, and its image's size."""

    def points_by_class(self, count: int) -> list[Any]:
        """Up to `count` of them for each class, if the codebook `needs_labels`."""

    def cluster(self, points: Any, size: int) -> Arrays:
        """k-means: up to `size` `words`, and their `kmeans_objective`."""

    def cluster_each(
        self, key: Array, point_sets: Sequence[Any], size: int
    ) -> tuple[Any, Any]:
        """k-means of each set: [sets, size, d] words, and their member counts."""

    def rows_of(self, mask: Any) -> Any:
        """Where an [n] mask holds. In static shapes, those repeat to fill n rows."""

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Maps over threads. In `train`, the items must be arrays of one shape."""

    def join(self, parts: Sequence[Any]) -> Any:
        """Joins arrays of 32-bit rows."""

    def chunks(self, length: int, size: int, title: str) -> Iterable[slice]:
        """Parts of long work, where its progress can be shown."""

    def serially(self, arrays: Any) -> Any:
        """The arrays, placed where many tiny steps run fastest."""

    def remember(self, name: str, inputs: Any, compute: Callable[[], Arrays]) -> Arrays:
        """What `compute` gives, or gave before for these descriptors and inputs."""

    def note(
        self, message: str, *, warning: bool = False, when: Any = True, **values: Any
    ) -> None:
        """Tells the user, where that can be done. `values` fill in the message."""


class Codebook(Stage):
    """Learns the words. Subclass it, and `register` that.

    Attributes:
      needs_labels: Whether it reads `points_by_class`.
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
        """The length of a word, if descriptors have this one."""
        return point_width

    def reach(self, num_words: int) -> int:
        """How many of the words one search covers."""
        return num_words

    def learn(self, training: TrainingData) -> Arrays:
        """`words` and what it `gives`, by name. Single numbers become diagnostics."""
        raise NotImplementedError(f"{type(self).__name__} must define learn.")

    def check(self) -> None:
        enough = self.needs_labels or self.samples >= self.size
        require(enough, "codebook.samples must be at least codebook.size.")
