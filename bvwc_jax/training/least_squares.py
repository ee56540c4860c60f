"""Least squares on a Gram matrix, where one inverse also gives every held-out score.

It runs on the host in float64: the closed form divides by the inverse's diagonal, which
float32 loses where two images are nearly alike.
"""

from collections.abc import Iterator

import numpy as np


class LeastSquares:
    """Minimises ½‖w‖² + ½b² + C Σ (y - score)² for each class.

    That is the SVM with its hinge left out. Targets are [n, classes]: 1 present, -1
    absent, 0 left out for that class.
    """

    def __init__(
        self, gram: np.ndarray, c: float, image_weights: np.ndarray | None = None
    ) -> None:
        import scipy.linalg  # Slow to import, and not needed to predict.

        system = np.add(gram.T, 1, dtype=np.float64, order="F")
        ridge = 1 / (2 * c * (1 if image_weights is None else image_weights))
        # The float32 Gram matrix can be indefinite by about this much.
        least = 1e-6 * (np.trace(gram) + 1e-6) / len(gram) ** 0.5
        system[np.diag_indices_from(system)] += np.maximum(ridge, least)
        factor = scipy.linalg.cholesky(system, overwrite_a=True, check_finite=False)
        inverse = scipy.linalg.lapack.dpotri(factor, overwrite_c=True)[0].T
        for row in range(len(inverse)):  # In place: a second copy may not fit.
            inverse[row, row:] = inverse[row:, row]
        self._inverse = inverse

    def coefficients(self, targets: np.ndarray) -> np.ndarray:
        """[n, classes] weights on the images. Their sums are the biases."""
        result = np.zeros(targets.shape)
        for columns, _, coefficients in self._by_images_left_out(targets):
            result[:, columns] = coefficients
        return result

    def held_out(self, targets: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """The scores of the images in folds 0 and up, each by a fit without its fold.

        Where a target is 0, so is the score.
        """
        scores = targets.astype(np.float32)
        for columns, lost, coefficients in self._by_images_left_out(targets):
            rows = np.flatnonzero((folds >= 0) & (targets[:, columns[0]] != 0))
            for members in _equally_large(rows, folds[rows]):
                blocks = self._inverse[members[:, :, None], members[:, None]]
                blocks -= lost[members] @ lost[members].swapaxes(1, 2)
                errors = np.linalg.solve(blocks, coefficients[members])
                scores[members[..., None], columns] -= errors
        return scores[folds >= 0]

    def _by_images_left_out(
        self, targets: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For the classes that leave the same images out: which, L, and coefficients.

        Without those images, the inverse is less by L Lᵀ.
        """
        inverse, alike = self._inverse, dict[bytes, list[int]]()
        for column, zeros in enumerate(targets.T == 0):
            alike.setdefault(zeros.tobytes(), []).append(column)
        for columns in alike.values():
            own = targets[:, columns].astype(np.float64)
            missing = np.flatnonzero(own[:, 0] == 0)
            factor = np.linalg.cholesky(inverse[np.ix_(missing, missing)])
            lost = np.linalg.solve(factor, inverse[missing]).T
            yield np.array(columns), lost, inverse @ own - lost @ (lost.T @ own)


def _equally_large(rows: np.ndarray, folds: np.ndarray) -> Iterator[np.ndarray]:
    """For each size of fold, the [folds, size] rows of those that have it."""
    _, which, sizes = np.unique(folds, return_inverse=True, return_counts=True)
    order = np.argsort(which, kind="stable")
    for size in np.unique(sizes):
        yield rows[order[sizes[which[order]] == size]].reshape(-1, size)
