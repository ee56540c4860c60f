"""The detector that also gives a map of where the defects are."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bvwc_jax.core.numerics import as_float
from bvwc_jax.core.settings import STATIC
from bvwc_jax.core.types import AnyArray
from bvwc_jax.heads.coarse_map import CoarseMap
from bvwc_jax.heads.detector import Detector

_CELLS_PER_PATCH = 5
_FIRST = np.array([1, 0], np.float32)


class AnomalyMapHead(Detector):
    """Adds up the channels' maps. An image's score is the mean of the highest cells.

    The first column of `weights` has each channel's gain in each cell.

    Attributes:
      base: [rows, columns] offsets that bring a normal cell's sum to about 0.
      levels: [channels] the highest mean that a good image's map had.
      mask_limit: A cell above this counts as defective.
      strangest: The score averages the highest cells, over the area of this many
        patches.
    """

    name, gives_maps = "mapper", True

    base: Any
    levels: Any
    mask_limit: Any
    strangest: int = dataclasses.field(metadata=STATIC)

    def field(self, feature: Array) -> CoarseMap:
        maps = as_float(feature).reshape(len(self.levels), -1)
        # A rough or dark image is further from the words everywhere, which is no
        # defect. So each map's mean is subtracted, up to the level that good images
        # have.
        maps -= jnp.minimum(maps.mean(1), self.levels)[:, None]
        sums = (maps * self.weights[:, 0].reshape(maps.shape)).sum(0)
        shape = self.base.shape
        return CoarseMap(sums.reshape(shape) + self.base, as_float(np.array(shape)))

    def _margins(self, field: CoarseMap) -> Array:
        inside, count = field.inside, _CELLS_PER_PATCH * self.strangest
        cells = jnp.where(inside, field.values, -jnp.inf).ravel()
        # A map of symbolic size is at least as large as one tile's.
        top = lax.top_k(cells, min(count, self.base.size))[0]
        return top.mean(where=top > -jnp.inf) * _FIRST + self.bias

    def margins(self, features: Array) -> Array:
        return jax.vmap(lambda feature: self._margins(self.field(feature)))(features)

    def conclude(
        self, field: CoarseMap, novelty: Array | None
    ) -> tuple[Array, CoarseMap]:
        scores = self.scores(margins := self._margins(field), novelty)
        values = field.values - self.mask_limit
        # If only its novelty flags the image, the whole map is marked as defective.
        whole = (margins[0] <= 0) & (scores[0] > 0)
        values = jnp.where(whole, jnp.maximum(values, scores[0]), values)
        return scores, field._replace(values=values)

    def element_weights(self, feature: Array, column: int) -> Array:
        return jax.grad(lambda x: self.margins(x[None])[0, column])(feature)

    def uncertainty(self, margins: Any) -> AnyArray:
        return 0 * margins[..., 0]  # A local defect must not add novelty.

    def configured(self, values: Any) -> Self:
        return dataclasses.replace(self, strangest=values["pooling.strangest"])
