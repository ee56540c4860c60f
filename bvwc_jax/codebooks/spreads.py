"""A detector's codebook: k-means words, with their usual distances and places.

For each word it learns how far good descriptors lie from it, and in which parts of the
image it occurs.
"""

import numpy as np

from bvwc_jax.codebooks.codebook import Arrays, Codebook, TrainingData
from bvwc_jax.core.stages import register
from bvwc_jax.neighbors.exact import nearest_words

# Each word's spread is shrunk towards the mean, with the weight of this many points.
_PRIOR_POINTS = 5
_LEAST_SPREAD = 1e-3
_PLACES = 400
# Images count as aligned if their regions use at most this share of the words that they
# would use with the descriptors shuffled.
_ALIGNED = 0.88
_LEAST_POINTS = 10


@register("spreads")
class Spreads(Codebook):
    """Learns k-means words, and for each its `spreads` and `places`.

    A word's spread is the usual distance of descriptors from it. `places` is [rows,
    columns, words], and is 1 where a word is used in or beside that region of the
    image. If the images are not aligned, it is 1 everywhere.
    """

    @property
    def gives(self) -> tuple[str, ...]:
        return "spreads", "places"

    def learn(self, training: TrainingData) -> Arrays:
        points = training.points()
        learned = training.cluster(points, self.size)
        words = np.asarray(learned["words"])
        owners = np.asarray(nearest_words(points, words, 1).indices[:, 0])
        distances = np.linalg.norm(points - words[owners], axis=1)
        mean = max(distances.mean(), _LEAST_SPREAD)
        totals = np.bincount(owners, distances, len(words)) + _PRIOR_POINTS * mean
        word_spreads = totals / (
            np.bincount(owners, minlength=len(words)) + _PRIOR_POINTS
        )
        # The geometric mean with the overall spread keeps plain areas from causing
        # false alarms. The places are floats, since `grad` refuses a model with integer
        # leaves.
        places = _places(training.places(), owners, len(words)).astype(np.float32)
        return learned | {"spreads": np.sqrt(word_spreads * mean), "places": places}


def _places(where: np.ndarray, owners: np.ndarray, num_words: int) -> np.ndarray:
    from scipy import ndimage  # Slow to import, and not needed to predict.

    positions, sizes = np.hsplit(where, 2)
    aspect = np.median(sizes[:, 0] / sizes[:, 1])
    shape = np.rint(np.sqrt(_PLACES * np.array([aspect, 1 / aspect])))
    shape = shape.clip(1, _PLACES).astype(int)
    cells = np.ceil(positions * shape / sizes).astype(int).clip(1, shape) - 1

    def used(words: np.ndarray) -> np.ndarray:
        table = np.zeros((*shape, num_words), np.uint8)
        table[cells[:, 0], cells[:, 1], words] = 1
        return ndimage.maximum_filter(table, (3, 3, 1))

    table, shuffled = used(owners), used(np.random.default_rng(0).permutation(owners))
    if table.sum() > _ALIGNED * shuffled.sum():
        return np.ones_like(table)
    # Allow every word in regions with too few training patches, since an image of
    # another size can have patches there.
    counts, _ = np.histogramdd(cells, [np.arange(side + 1) for side in shape])
    seen = ndimage.uniform_filter(counts, 3)
    return table | (9 * seen < _LEAST_POINTS)[..., None]
