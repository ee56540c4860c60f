"""The usual one-level codebook: k-means of descriptors from all classes together."""

import jax
import numpy as np
from jax import Array

from bvwc_jax.codebooks.codebook import POINTS_PER_WORD, Arrays, Codebook, TrainingData
from bvwc_jax.codebooks.kmeans import kmeans
from bvwc_jax.core import loops
from bvwc_jax.core.errors import require
from bvwc_jax.core.numerics import matmul
from bvwc_jax.core.settings import narrowed, setting
from bvwc_jax.core.solvers import principal_axes
from bvwc_jax.core.stages import register
from bvwc_jax.neighbors.exact import nearest_words


@register("kmeans")
class KMeans(Codebook):
    """k-means, perhaps after PCA or within subspaces."""

    pca_dim: int = setting(0, least=0, strict=True)
    subspaces: int = setting(1, above=0, strict=True)

    @property
    def gives(self) -> tuple[str, ...]:
        divided = self.subspaces > 1
        return ("projection",) * bool(self.pca_dim) + ("centers",) * divided

    @property
    def needs_host(self) -> str | None:
        return "codebook.subspaces" if self.subspaces > 1 else None

    def word_width(self, point_width: int) -> int:
        return narrowed(point_width, self.pca_dim, "codebook.pca_dim")

    def reach(self, num_words: int) -> int:
        return num_words // self.subspaces

    def check(self) -> None:
        super().check()
        require(
            self.size % self.subspaces == 0,
            "codebook.size counts all words, so codebook.subspaces must divide it.",
        )
        require(
            self.subspaces == 1 or not self.shortlist,
            "Set codebook.subspaces or codebook.shortlist, not both.",
        )

    def learn(self, training: TrainingData) -> Arrays:
        points, reduced = training.points(), {}
        if self.pca_dim:
            reduced["projection"] = principal_axes(points, self.pca_dim)
            points = matmul(points, reduced["projection"])
        if self.subspaces > 1:
            return reduced | self._within_subspaces(training, np.asarray(points))
        return reduced | training.cluster(points, self.size)

    def _within_subspaces(self, training: TrainingData, points: np.ndarray) -> Arrays:
        centers = np.asarray(training.cluster(points, self.subspaces)["words"])
        owners = np.asarray(nearest_words(points, centers, 1).indices[:, 0])
        used, counts = np.unique(owners, return_counts=True)
        size = max(1, self.reach(min(self.size, len(points) // POINTS_PER_WORD)))
        rows = np.arange(max(size, counts.max()))
        members = [
            np.resize(np.flatnonzero(owners == cell), len(rows)) for cell in used
        ]
        words = loops.map_each(
            _words_of_subspace,
            jax.random.key_data(jax.random.split(training.key(1), len(used))),
            points[np.array(members)],
            rows < counts[:, None],
            size=size,
            iterations=self.iterations,
            title="k-means of each subspace",
        )
        return {"words": words.reshape(-1, points.shape[1]), "centers": centers[used]}


def _words_of_subspace(
    key: Array, points: Array, mask: Array, size: int, iterations: int
) -> Array:
    return kmeans(key, points, size, iterations=iterations, mask=mask).words
