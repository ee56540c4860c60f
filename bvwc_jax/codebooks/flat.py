"""The usual codebook: k-means of one pool of descriptors."""

import numpy as np

from bvwc_jax.codebooks.codebook import POINTS_PER_WORD, Arrays, Codebook, TrainingData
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
        def compute() -> Arrays:
            points, reduced = training.points(), {}
            if self.pca_dim:
                reduced["projection"] = principal_axes(points, self.pca_dim)
                points = matmul(points, reduced["projection"])
            if self.subspaces > 1:
                return reduced | self._within_subspaces(training, np.asarray(points))
            return reduced | training.cluster(points, self.size)

        inputs = [self.size, self.pca_dim, self.subspaces]
        return training.remember("kmeans", inputs, compute)

    def _within_subspaces(self, training: TrainingData, points: np.ndarray) -> Arrays:
        centers = training.cluster(points, self.subspaces)["words"]
        owners = np.asarray(nearest_words(points, centers, 1).indices[:, 0])
        used = np.unique(owners)
        size = self.reach(min(self.size, len(points) // POINTS_PER_WORD))
        words, _ = training.cluster_each(
            training.key(1), [points[owners == each] for each in used], max(1, size)
        )
        return {"words": words.reshape(-1, points.shape[1]), "centers": centers[used]}
