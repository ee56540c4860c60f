"""The base classes of coders, which turn descriptors into weights on words."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

from jax import Array

from bvwc_jax.coding.codes import Codes
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core.errors import require
from bvwc_jax.core.settings import setting
from bvwc_jax.core.stages import Stage


class Coder(Stage):
    """The base class of coders, which turn descriptors into sparse weights on words.

    To add one, subclass it, define `__call__`, and `register` the subclass.

    Attributes:
      needs: The arrays besides `words` that the codebook must give.
      differentiable: False if the weights are constants, so gradients are zero.

    Examples:
      >>> @bv.register("most_aligned")
      ... class MostAligned(bv.Coder):
      ...     def __call__(self, points, vocabulary, indices):
      ...         weights, indices = jax.lax.top_k(points @ vocabulary.words.T, 3)
      ...         return bv.Codes(indices, weights)
      >>> config = bv.get_config("llc", {"coding.method": "most_aligned"})
    """

    section = "coding"
    selector = "coding.method"
    registry: ClassVar[dict[str, Any]] = {}

    needs: ClassVar[tuple[str, ...]] = ()
    differentiable: ClassVar[bool] = True

    @property
    def signed(self) -> bool:
        """Whether a weight can be negative."""
        return False

    @property
    def nearest(self) -> int:
        """How many nearest words it needs. With 0, no search is run for it."""
        return 0

    def __call__(
        self, points: Array, vocabulary: Vocabulary, indices: Array | None
    ) -> Codes:
        """Codes [n, d] points, each on its own. `indices` is [n, nearest], or None."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")

    def check_reach(self, reach: int) -> None:
        """Raises `InputError` if it needs more words than the `reach` of one search."""

    def fitted(self, words: Array, reach: int, points: Callable[[], Array]) -> Self:
        """Returns a copy with the settings that depend on the learned words filled in.

        Args:
          words: [m, d].
          reach: How many of them one search covers.
          points: Gives shuffled training descriptors in the words' space.
        """
        return self


class LocalCoder(Coder):
    """A `Coder` that is given each descriptor's `coding.neighbors` nearest words.

    Examples:
      >>> @bv.register("even")
      ... class Even(bv.LocalCoder):
      ...     def __call__(self, points, vocabulary, indices):
      ...         return bv.Codes(indices, jnp.ones(indices.shape) / self.neighbors)
      >>> config = bv.get_config("llc", {"coding.method": "even"})
    """

    neighbors: int = setting(5, above=0)

    @property
    def nearest(self) -> int:
        return self.neighbors

    def check_reach(self, reach: int) -> None:
        require(
            self.neighbors <= reach,
            f"coding.neighbors ({self.neighbors}) exceeds the {reach} words to choose "
            "from: raise codebook.size.",
        )

    def fitted(self, words: Array, reach: int, points: Callable[[], Array]) -> Self:
        return dataclasses.replace(self, neighbors=min(self.neighbors, reach))
