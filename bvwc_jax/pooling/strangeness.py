"""A pooling that scores an image by the patches that lie furthest from any word.

`DistanceMap` in `maps.py` extends it to a whole map, and is what `fit` uses for a new
detector. Models of format 2 use this class itself.
"""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.coding.codes import Codes
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core.errors import require
from bvwc_jax.core.numerics import as_float, safe_sqrt, squared_norm
from bvwc_jax.core.settings import setting
from bvwc_jax.core.stages import register
from bvwc_jax.descriptors.patches import DescribedImage
from bvwc_jax.pooling.pooling import Pooling

# A rough or dark image is further from the words everywhere, which is no defect. So a
# share of the mean distance is subtracted, up to the level that good images have.
_LEVEL_SHARE, _HIGHEST_LEVEL = 0.5, 1.3


@register("strangeness")
class Strangeness(Pooling):
    """Gives the mean of the largest distances, and minus half the mean distance.

    Their sum is higher for a more unusual image.
    """

    needs: ClassVar[tuple[str, ...]] = ("spreads",)
    signed = reads_points = for_detector = True

    strangest: int = setting(10, above=0)

    def width(self, num_words: int, word_width: int) -> int:
        return 2

    def __call__(
        self, codes: Codes, image: DescribedImage, vocabulary: Vocabulary
    ) -> Array:
        points, _, _, mask = image.patches
        words, extras = codes.indices[:, 0], dict[str, Any](vocabulary.extras or {})
        apart = safe_sqrt(squared_norm(points - jnp.asarray(vocabulary.words)[words]))
        distances = jnp.where(mask, apart / jnp.asarray(extras["spreads"])[words], 0)
        top, rows = lax.top_k(distances, min(self.strangest, len(distances)))
        count = as_float(jnp.maximum(mask.sum(), 1))
        peak = jnp.sum(top * codes.weights[rows].sum(1)) / jnp.minimum(len(top), count)
        level = jnp.minimum(distances.sum() / count, _HIGHEST_LEVEL)
        return jnp.stack([peak, -_LEVEL_SHARE * level])[:, None]

    def check(self) -> None:
        raw = self.normalization == "none"
        name = self.registered_name
        require(raw, f"pooling.method={name} needs pooling.normalization=none.")
