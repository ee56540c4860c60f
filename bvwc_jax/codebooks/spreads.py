"""k-means words, each with how far its descriptors usually lie from it."""

import numpy as np

from bvwc_jax.codebooks.codebook import Arrays, Codebook, TrainingData
from bvwc_jax.core.stages import register
from bvwc_jax.neighbors.exact import nearest_words

# A word of few descriptors is drawn towards the mean, as by this many more.
_PRIOR_POINTS = 5
_LEAST_SPREAD = 1e-3


@register("spreads")
class Spreads(Codebook):
    """Gives `spreads`, by which a usual descriptor's distance becomes about 1."""

    @property
    def gives(self) -> tuple[str, ...]:
        return ("spreads",)

    def learn(self, training: TrainingData) -> Arrays:
        def compute() -> Arrays:
            points = training.points()
            learned = training.cluster(points, self.size)
            words = np.asarray(learned["words"])
            owners = np.asarray(nearest_words(points, words, 1).indices[:, 0])
            distances = np.linalg.norm(points - words[owners], axis=1)
            mean = max(distances.mean(), _LEAST_SPREAD)
            totals = np.bincount(owners, distances, len(words)) + _PRIOR_POINTS * mean
            own = totals / (np.bincount(owners, minlength=len(words)) + _PRIOR_POINTS)
            # Halfway to the mean: a word's own spread makes plain areas too touchy.
            return learned | {"spreads": np.sqrt(own * mean)}

        return training.remember("spreads", [self.size], compute)
