"""A codebook of one word at zero, for channels that use descriptors as they are."""

import numpy as np

from bvwc_jax.codebooks.codebook import Arrays, Codebook, TrainingData
from bvwc_jax.core.errors import require
from bvwc_jax.core.settings import setting
from bvwc_jax.core.stages import register


@register("origin")
class Origin(Codebook):
    """One word, at zero. VLAD then gives the sum of the descriptors themselves."""

    needs_host = None

    size: int = setting(1, above=0)

    def check(self) -> None:
        require(self.size == 1, "codebook.method=origin needs codebook.size=1.")

    def learn(self, training: TrainingData) -> Arrays:
        return {"words": np.zeros((1, training.width), np.float32)}
