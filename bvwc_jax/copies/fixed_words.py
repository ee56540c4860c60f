"""The fixed codebook for the signatures by which a model knows its training images.

`python -m bvwc_jax.copies.fixed_words` learned the words from synthetic pictures.
Mirroring or turning a word gives another word of the set. So the features of all eight
views of an image follow from one, by reordering and rotating its blocks.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.presets import NEAR_DUPLICATES
from bvwc_jax.datasets.synthetic import dead_leaves
from bvwc_jax.descriptors.hog import Hog, dense_hog
from bvwc_jax.descriptors.transforms import root_sift
from bvwc_jax.descriptors.views import VIEWS, make_view
from bvwc_jax.images.loading import read_image
from bvwc_jax.model.encoder import Encoder, from_record
from bvwc_jax.model.record import Record

_FILE = Path(__file__).with_suffix(".npz")
_PICTURES, _STEPS = 120, 30


class FixedWords(NamedTuple):
    """An encoder, and how each of the eight views changes its feature.

    Attributes:
      encoder: Its words are those of each view in turn.
      view_matrices: [8, d, d] what a whitened descriptor is multiplied by in each view.
      sources: [8, words] the word that each one is a view of.
    """

    encoder: Encoder
    view_matrices: np.ndarray
    sources: np.ndarray

    def eight_views(self, feature: np.ndarray) -> np.ndarray:
        """Returns the [8, width] features of all views. The unchanged view is first."""
        blocks = feature.reshape(self.sources.shape[1], -1)
        return (blocks[self.sources] @ self.view_matrices).reshape(8, -1)


@functools.cache
def fixed_words() -> FixedWords:
    """Loads the words that come with the package."""
    with np.load(_FILE) as stored:
        mean, matrix, base = (stored[name] for name in ("mean", "matrix", "words"))
    view_matrices = _view_matrices(matrix)
    words = np.concatenate(base @ view_matrices)
    apart = np.sum(words**2, 1)[:, None] - 2 * words @ (words @ view_matrices).mT
    vocabulary = Vocabulary(words, whitening_mean=mean, whitening=matrix)
    encoder = from_record(vocabulary, Record.of(get_config(NEAR_DUPLICATES)))
    return FixedWords(encoder, view_matrices, apart.argmin(1).argsort(1))


def _orders() -> np.ndarray:
    return np.array([make_view(Hog(), moves).elements for moves in VIEWS["all"]])


def _view_matrices(matrix: np.ndarray) -> np.ndarray:
    reordered = matrix.astype(float)[np.argsort(_orders(), 1)]
    return (np.linalg.pinv(matrix.astype(float)) @ reordered).astype(np.float32)


def learn() -> dict[str, np.ndarray]:
    """Whitening and k-means, both over every view of the descriptors."""
    config, rng, parts = get_config(NEAR_DUPLICATES), np.random.default_rng(0), []
    grid = {
        name: config.descriptor[name]
        for name in ("patch_sizes", "stride", "contrast_threshold")
    }
    for _ in range(_PICTURES):
        # Parts of many sizes, so that shapes come small and large.
        side, picture = rng.integers(24, 192), dead_leaves(rng)
        part = read_image(picture[:side, :side], max_side=160, min_side=160)
        parts.append(root_sift(dense_hog(part, **grid).descriptors)[::3])  # type: ignore[arg-type]
    rows = np.concatenate(parts, dtype=float)
    viewed = rows[:, _orders()].reshape(-1, rows.shape[1])
    variances, axes = np.linalg.eigh(np.cov(viewed.T))
    kept = slice(-config.transform.whiten_dim, None)
    mean, matrix = viewed.mean(0), axes[:, kept] / np.sqrt(variances[kept])
    view_matrices = _view_matrices(matrix)
    # A view turns pairs of axes into each other, so a pair must be kept whole.
    np.testing.assert_allclose(
        view_matrices @ view_matrices.mT, [np.eye(len(view_matrices.T))] * 8, atol=1e-5
    )
    points = (rows - mean) @ matrix
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    base = rng.choice(points, config.codebook.size // 8, replace=False)
    for _ in range(_STEPS):
        words = np.concatenate(base @ view_matrices)
        nearest = np.argmin(np.sum(words**2, 1) - 2 * points @ words.T, 1)
        views, owners = np.divmod(nearest, len(base))
        back = np.einsum("nd,ned->ne", points, view_matrices[views])
        base = np.array([back[owners == word].mean(0) for word in range(len(base))])
    arrays = {"mean": mean, "matrix": matrix, "words": base}
    return {name: array.astype(np.float32) for name, array in arrays.items()}


if __name__ == "__main__":
    np.savez(_FILE, allow_pickle=False, **learn())
