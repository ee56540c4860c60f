"""A detector's pooling: a map of how far each part of an image is from its words."""

import functools
import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.coding.codes import Codes
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core.errors import require
from bvwc_jax.core.numerics import as_float, map_tiles, matmul, safe_sqrt, squared_norm
from bvwc_jax.core.platforms import by_platform
from bvwc_jax.core.settings import setting
from bvwc_jax.core.stages import register
from bvwc_jax.descriptors.patches import DescribedImage
from bvwc_jax.neighbors.exact import nearest_words
from bvwc_jax.pooling.cells import cell_of
from bvwc_jax.pooling.strangeness import Strangeness

# The side of a map's cell, in the pixels that descriptors read.
CELL = 4
# Where no patch has more weight than this, a cell counts as usual.
_LEAST_WEIGHT = 1e-9
_TILE = 64


@register("map")
class DistanceMap(Strangeness):
    """Gives a blurred map that spans the image. A usual value is about 1.

    Attributes:
      map_shape: Its (rows, columns). Training sets it from the images' shape.
      blur: The standard deviation of the Gaussian that spreads a patch's value, in
        cells.
    """

    needs = ("spreads", "places")
    gives_map = True

    map_shape: tuple[int, ...] = setting((80, 80), above=0)
    blur: float = setting(1.5, above=0)

    def width(self, num_words: int, word_width: int) -> int:
        return math.prod(self.map_shape)

    def __call__(
        self, codes: Codes, image: DescribedImage, vocabulary: Vocabulary
    ) -> Array:
        points, positions, _, mask = image.patches
        distances = _distances(points, positions, image, vocabulary)
        values = jnp.where(mask, distances * codes.weights.sum(1), 0)
        shares = (positions - 0.5) / as_float(image.size)

        def weights(axis: int) -> Array:
            length = self.map_shape[axis]
            apart = shares[:, axis] * length - (jnp.arange(length)[:, None] + 0.5)
            return jnp.where(mask, jnp.exp(-0.5 * (apart / self.blur) ** 2), 0)

        down, across = weights(0), weights(1).T
        sums, totals = matmul(down * values, across), matmul(down, across)
        return ((sums + _LEAST_WEIGHT) / (totals + _LEAST_WEIGHT)).reshape(-1, 1)

    def check(self) -> None:
        super().check()
        require(len(self.map_shape) == 2, "pooling.map_shape must be rows,columns.")


def _distances(
    points: Array, positions: Array, image: DescribedImage, vocabulary: Vocabulary
) -> Array:
    """Returns each patch's distance to the nearest word that occurs near its place.

    The distance is divided by that word's usual one.
    """
    words = jnp.asarray(vocabulary.words)
    extras = dict[str, Any](vocabulary.extras or {})
    rows, columns, _ = (places := jnp.asarray(extras["places"]) > 0).shape
    cells = cell_of(positions, image.size, rows, columns).clip(0, rows * columns - 1)
    nearest = by_platform(
        *lax.stop_gradient((points, words)),
        cells,
        places.reshape(rows * columns, -1),
        image.patches.mask,
        cpu=functools.partial(_nearest_in_two_steps, count=image.count),
        accelerator=lambda *inputs: _nearest_in_place(*inputs[:-1]),
    )
    apart = safe_sqrt(squared_norm(points - words[nearest]))
    return apart / jnp.asarray(extras["spreads"])[nearest]


def _nearest_in_place(
    points: Array, words: Array, cells: Array, places: Array
) -> Array:
    """Each point's nearest word among those that [cells, words] `places` allows it."""
    squares = squared_norm(words) - 2 * matmul(points, words.T)
    return lax.argmin(jnp.where(places[cells], squares, jnp.inf), 1, jnp.int32)


def _nearest_in_two_steps(
    points: Array,
    words: Array,
    cells: Array,
    places: Array,
    mask: Array,
    count: Array | None,
) -> Array:
    """Like `_nearest_in_place`, but faster on a CPU.

    The nearest of all words is usually allowed, so only the other patches are searched
    again.
    """
    nearest = nearest_words(points, words, 1, count=count).indices[:, 0]
    misplaced = mask & ~places[cells, nearest]
    (rows,) = jnp.nonzero(misplaced, size=len(points), fill_value=len(points))

    def search(some: Array) -> Array:
        return _nearest_in_place(points[some], words, cells[some], places)

    found = map_tiles(search, rows, _TILE, misplaced.sum())
    return nearest.at[rows].set(found, mode="drop")
