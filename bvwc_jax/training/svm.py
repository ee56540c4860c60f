"""Runs the SVM solvers on the host's features."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from bvwc_jax.classifiers import dual
from bvwc_jax.classifiers.classifier import Classifier
from bvwc_jax.classifiers.kernels import LINEAR, gram_matrix
from bvwc_jax.configs.sections import SvmSettings
from bvwc_jax.numerics import einsum
from bvwc_jax.progress import progress
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.features import Features

_BLOCK_BYTES = 1 << 26

Fitted = tuple[dual.Svm, np.ndarray]


class DualSolver:
    """Fits on the Gram matrix of all hosts' features, which is computed once."""

    name = "dual"

    def __init__(self, features: Features, settings: SvmSettings, weights: Any) -> None:
        self._features = jax.device_put(parallel.gather_rows(features[:]))
        self._gram = gram_matrix(self._features, kernel=settings.kernel)
        self._settings, self._weights = settings, weights

    def fit(self, targets: np.ndarray, c: float, tolerance: float = 0) -> Fitted:
        """The SVM, with one weight for each image, and the images' scores."""
        svm = dual.fit_kernel_svm(
            self._gram,
            targets,
            c=c,
            tolerance=max(tolerance, self._settings.tolerance),
            max_iterations=self._settings.max_iterations,
            image_weights=self._weights,
        )
        return svm, np.asarray(einsum("nm,mc->nc", self._gram, svm.weights) + svm.bias)

    def classifier(self, svm: dual.Svm) -> Classifier:
        """The classifier of what `fit` gave."""
        if self._settings.kernel == LINEAR:
            return Classifier(
                dual.primal_weights(self._features, svm.weights), svm.bias
            )
        return Classifier(svm.weights, svm.bias, self._features)


class _Blocks(Sequence[Any]):
    """Equally long blocks of the rows of some arrays, read when asked for."""

    def __init__(self, length: int, *arrays: Features) -> None:
        self._length, self._arrays = length, arrays

    def __len__(self) -> int:
        return -(-len(self._arrays[0]) // self._length)

    def __getitem__(self, index: Any) -> Any:
        rows = slice(index * self._length, (index + 1) * self._length)
        blocks = [array[rows] for array in self._arrays]
        if missing := self._length - len(blocks[0]):
            return [np.pad(block, ((0, missing), (0, 0))) for block in blocks]
        return blocks


def _pull(features: Array, residuals: Array, _: None) -> Array:
    return einsum("cn,nd->cd", residuals.T, features)


def _change(features: Array, direction: Array) -> Array:
    return einsum("nd,dc->nc", features, direction)


class PrimalSolver:
    """Fits by L-BFGS. Each host streams its own features, twice for each step."""

    name = "primal"

    def __init__(
        self, features: Features, settings: SvmSettings, weights: Any, threads: int
    ) -> None:
        self._weights = 1 if weights is None else weights[:, None]
        self._features, self._settings, self._threads = features, settings, threads
        rows = max(16, _BLOCK_BYTES // (4 * features.shape[1]) // 16 * 16)
        self._block = min(rows, max(1, -(-len(features) // jax.local_device_count())))

    def fit(self, targets: np.ndarray, c: float, tolerance: float = 0) -> Fitted:
        """The SVM and the images' scores. `targets` covers all hosts' images."""
        from bvwc_jax.classifiers import primal  # optax is slow to import.

        share = parallel.host_share(len(targets))
        tolerance = max(tolerance, self._settings.tolerance)
        most = self._settings.max_iterations
        signs = jax.numpy.asarray(targets * self._weights, np.float32)
        state = primal.init(signs, self._features.shape[1])
        for _ in progress(itertools.count(), "SVM steps"):
            residuals = np.asarray(primal.residuals(state.scores, signs))
            pull = self._pull(residuals[share.start : share.stop])
            state = primal.propose(state, pull.T, signs, c)
            if not primal.unfinished(state, tolerance, most):
                break
            change = self._change(np.array(state.direction[:, :-1].T))
            state = primal.advance(state, change, signs, c)
        return primal.result(state, tolerance), np.asarray(state.scores)

    def classifier(self, svm: dual.Svm) -> Classifier:
        """The classifier of what `fit` gave."""
        return Classifier(svm.weights, svm.bias)

    def _pull(self, residuals: np.ndarray) -> np.ndarray:
        blocks = _Blocks(self._block, self._features, residuals)
        total = np.zeros((residuals.shape[1], self._features.shape[1]), np.float32)
        for part in parallel.map_items(
            parallel.batched(_pull), blocks, None, self._threads
        ):
            total += part
        return parallel.gather_rows(total[None]).sum(0)

    def _change(self, direction: np.ndarray) -> np.ndarray:
        blocks = _Blocks(self._block, self._features)
        parts = parallel.map_items(
            parallel.batched(_change), blocks, direction, self._threads
        )
        rows = np.concatenate([direction[:0], *parts])[: len(self._features)]
        return parallel.gather_rows(rows)


Solver = DualSolver | PrimalSolver
