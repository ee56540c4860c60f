"""The base class of poolings, which turn an image's codes into one feature."""

import math
from typing import Any, ClassVar

import chex
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.coding.codes import Codes
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core.errors import require
from bvwc_jax.core.settings import setting
from bvwc_jax.core.stages import Stage
from bvwc_jax.descriptors.patches import DescribedImage
from bvwc_jax.pooling.cells import cell_of, grid_shapes
from bvwc_jax.pooling.normalization import NORMS, feature_norm, power_normalize

# Finer than any grid of patches. Work and memory grow as cells × patches.
_MOST_CELLS = 1 << 16


class Pooling(Stage):
    """The base class of poolings, which turn an image's codes into one feature.

    To add one, subclass it, define `pool_cell`, and `register` the subclass.

    Attributes:
      needs: The arrays besides `words` that the codebook must give.
      signed: Whether codes without signs can give a negative value.
      reads_points: Whether it looks at the descriptors too, not only their codes.
      for_detector: Whether it measures how unusual an image is, as a detector needs.
      gives_map: Whether its feature is a map of the image, of the shape `map_shape`.

    Examples:
      >>> @bv.register("root_of_squares")
      ... class RootOfSquares(bv.Pooling):
      ...     def pool_cell(self, codes, points, inside, vocabulary):
      ...         dense = codes.dense(len(vocabulary.words))
      ...         return jnp.sqrt(jnp.sum(dense**2, axis=0) + 1e-12)
      >>> config = bv.get_config("llc", {"pooling.method": "root_of_squares"})
    """

    section = "pooling"
    selector = "pooling.method"
    registry: ClassVar[dict[str, Any]] = {}

    needs: ClassVar[tuple[str, ...]] = ()
    signed: ClassVar[bool] = False
    reads_points: ClassVar[bool] = False
    for_detector: ClassVar[bool] = False
    gives_map: ClassVar[bool] = False

    grids: tuple[Any, ...] = (1, 2, 4)
    power: float = setting(1.0, above=0, most=1)
    block_power: float = setting(1.0, least=0, most=1)
    normalization: str = setting("l2", choices=NORMS)

    def block_width(self, word_width: int) -> int:
        """How many values each word gets in each cell."""
        return 1

    def pool_cell(
        self, codes: Codes, points: Array, inside: Array, vocabulary: Vocabulary
    ) -> Array:
        """One cell's [words] or [words, block width] values.

        Args:
          codes: [n, k], with weight 0 outside the cell.
          points: [n, d] descriptors in the words' space.
          inside: [n] which rows lie in the cell. There may be none.
          vocabulary: The channel's arrays.
        """
        raise NotImplementedError(f"{type(self).__name__} must define pool_cell.")

    def __call__(
        self, codes: Codes, image: DescribedImage, vocabulary: Vocabulary
    ) -> Array:
        """[cells × words, block width]. Override it to pool all cells at once."""
        points, positions, _, mask = image.patches
        grids = grid_shapes(self.grids)
        cells = [
            (cell_of(positions, image.size, *grid), math.prod(grid)) for grid in grids
        ]
        members = [cell == jnp.arange(count)[:, None] for cell, count in cells]

        def pool(inside: Array) -> Array:
            in_cell = codes._replace(
                weights=jnp.where(inside[:, None], codes.weights, 0)
            )
            blocks = self.pool_cell(in_cell, points, inside, vocabulary)
            chex.assert_axis_dimension(blocks, 0, len(vocabulary.words))
            return blocks.reshape(len(blocks), -1)

        blocks = lax.map(pool, jnp.concatenate(members) & mask)
        return blocks.reshape(-1, blocks.shape[-1])

    @property
    def cells(self) -> int:
        """How many cells its grids have."""
        return sum(map(math.prod, grid_shapes(self.grids)))

    def width(self, num_words: int, word_width: int) -> int:
        """The length of a feature."""
        return self.cells * num_words * self.block_width(word_width)

    def normalize(self, blocks: Array) -> Array:
        """The feature of pooled blocks."""
        powers = {"power": self.power, "block_power": self.block_power}
        feature = power_normalize(blocks, **powers).ravel()
        return feature / feature_norm(feature, self.normalization)

    def check(self) -> None:
        pairs = [
            grid if isinstance(grid, tuple) else (grid, grid) for grid in self.grids
        ]
        require(
            {len(pair) for pair in pairs} == {2}
            and all(type(n) is int and n > 0 for pair in pairs for n in pair),
            f"pooling.grids must be like 1,2,4 or 1,2,3x1, not {self.grids}.",
        )
        require(
            self.cells <= _MOST_CELLS,
            f"pooling.grids has {self.cells:,} cells, and can have {_MOST_CELLS:,}. A "
            "grid of 4 is 4 × 4 cells.",
        )
        require(
            not self.signed or self.normalization != "sum",
            f"The values of {self.registered_name} pooling have signs, so they need "
            "pooling.normalization l2 or none.",
        )
