"""Runs the classifier's solvers on features that are in memory, on disk or on hosts."""

import abc
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.configs.sections import Runtime, SvmSettings
from bvwc_jax.core import loops
from bvwc_jax.core.errors import InputError
from bvwc_jax.core.numerics import einsum
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.heads import dual, least_squares
from bvwc_jax.heads.kernels import LINEAR, gram_matrix
from bvwc_jax.host.progress import progress
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.executor import ParallelExecutor
from bvwc_jax.runtime.features import Features
from bvwc_jax.training import operating_points

# The dual keeps about four [n, n] arrays.
_DUAL_COPIES = 4
_BLOCK_BYTES = 1 << 26
# With fewer images, a second program costs more than a smaller matrix saves.
_WORTH_COMPILING = 1000

Fitted = tuple[dual.Svm, np.ndarray]

# Under `jit` the targets are not checked. That is needed, since a fold may have no
# negative target.
_fit_dual = jax.jit(dual.fit_kernel_svm)


class Solver(abc.ABC):
    """Fits one host's share of some features, to any targets and at any C."""

    name: str
    # Whether holding out each image alone costs no more than a few folds do.
    closed_form = False

    @abc.abstractmethod
    def fit(self, targets: np.ndarray, c: float, tolerance: float = 0) -> Fitted:
        """The solution and the images' scores. `targets` covers all hosts' images."""

    def weights(self, svm: dual.Svm) -> tuple[Array, Array | None]:
        """The `weights` and the `support` of a classifier, from what `fit` gave."""
        return svm.weights, None

    def held_out(
        self, targets: np.ndarray, c: float, folds: np.ndarray, tolerance: float = 0
    ) -> np.ndarray:
        """Returns the scores of the images in folds 0 and up, each without its fold."""
        scores = np.zeros(targets.shape, np.float32)
        numbers, sizes = np.unique(folds[folds >= 0], return_counts=True)
        for number in progress(numbers, f"Cross-validating C = {c:g}"):
            fold = folds == number
            rest = targets * ~fold[:, None]
            scores[fold] = self._scores_without(rest, c, tolerance, sizes.min())[fold]
        return scores[folds >= 0]

    def _scores_without(
        self, targets: np.ndarray, c: float, tolerance: float, unused: int
    ) -> np.ndarray:
        """The scores of `fit`, where `unused` images or more have targets of 0."""
        return self.fit(targets, c, tolerance)[1]


class DualSolver(Solver):
    """Fits the SVM on the Gram matrix of all hosts' features, computed once."""

    name = "dual"

    def __init__(
        self, features: Features, settings: SvmSettings, weights: np.ndarray | None
    ) -> None:
        self._features = jax.device_put(parallel.gather_rows(features[:]))
        self._gram = gram_matrix(self._features, kernel=settings.kernel)
        self._settings, self._weights = settings, weights

    def fit(self, targets: np.ndarray, c: float, tolerance: float = 0) -> Fitted:
        return self._fit_rows(targets, c, tolerance, slice(None))

    def _scores_without(
        self, targets: np.ndarray, c: float, tolerance: float, unused: int
    ) -> np.ndarray:
        if len(targets) < _WORTH_COMPILING:
            return self.fit(targets, c, tolerance)[1]
        # All folds drop as many images, so that they share one program.
        rows = np.sort(np.argsort(targets.any(1), kind="stable")[unused:])
        return self._fit_rows(targets, c, tolerance, rows)[1]

    def _fit_rows(
        self, targets: np.ndarray, c: float, tolerance: float, rows: slice | np.ndarray
    ) -> Fitted:
        columns = self._gram[:, rows]
        svm = _fit_dual(
            columns[rows],
            targets[rows],
            c=c,
            tolerance=max(tolerance, self._settings.tolerance),
            max_iterations=self._settings.max_iterations,
            image_weights=None if self._weights is None else self._weights[rows],
        )
        return svm, np.asarray(einsum("nm,mc->nc", columns, svm.weights) + svm.bias)

    def weights(self, svm: dual.Svm) -> tuple[Array, Array | None]:
        if self._settings.kernel == LINEAR:
            return dual.primal_weights(self._features, svm.weights), None
        return svm.weights, self._features


class ClosedFormSolver(Solver):
    """Fits least squares on the Gram matrix of all hosts' features, exactly."""

    name, closed_form = "dual", True

    def __init__(
        self, features: Features, settings: SvmSettings, weights: np.ndarray | None
    ) -> None:
        self._features = jax.device_put(parallel.gather_rows(features[:]))
        self._gram = least_squares.centred_gram(self._features, settings.kernel)
        self._kernel, self._weights = settings.kernel, weights

    def _solve(self, targets: np.ndarray, c: float, folds: np.ndarray) -> Any:
        blocks = least_squares.fold_blocks(folds)
        missing = least_squares.most_missing(targets)
        problem = self._gram, targets, c, self._weights, blocks, missing
        with parallel.blas_threads_for(len(targets)):
            return jax.device_get(least_squares.solve(*problem))

    def fit(self, targets: np.ndarray, c: float, tolerance: float = 0) -> Fitted:
        svm, scores, _ = self._solve(targets, c, np.arange(len(targets)))
        return svm, scores

    def held_out(
        self, targets: np.ndarray, c: float, folds: np.ndarray, tolerance: float = 0
    ) -> np.ndarray:
        return self._solve(targets, c, folds).held_out[folds >= 0]

    def weights(self, svm: dual.Svm) -> tuple[Array, Array | None]:
        if self._kernel == LINEAR:
            return least_squares.feature_weights(self._features, *svm[:2]), None
        return svm.weights, self._features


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


class PrimalSolver(Solver):
    """Fits by L-BFGS. Each host streams its own features, twice for each step."""

    name = "primal"

    def __init__(
        self,
        features: Features,
        settings: SvmSettings,
        weights: np.ndarray | None,
        threads: int,
    ) -> None:
        self._weights = 1 if weights is None else weights[:, None]
        self._features, self._settings, self._threads = features, settings, threads
        rows = max(16, _BLOCK_BYTES // (4 * features.shape[1]) // 16 * 16)
        self._block = min(rows, max(1, -(-len(features) // jax.local_device_count())))

    def fit(self, targets: np.ndarray, c: float, tolerance: float = 0) -> Fitted:
        from bvwc_jax.heads import primal  # optax is slow to import.

        tolerance = max(tolerance, self._settings.tolerance)
        with loops.run_by(ParallelExecutor(self._threads)):
            state = primal.descend(
                self._pull,
                self._change,
                self._features.shape[1],
                jnp.asarray(targets * self._weights, np.float32),
                c,
                tolerance,
                max_iterations=self._settings.max_iterations,
                hinge=self._settings.hinge,
            )
        return primal.result(state, tolerance), np.asarray(state.scores)

    def _pull(self, errors: Array) -> np.ndarray:
        share = parallel.host_share(len(errors))
        residuals = np.asarray(errors)[share.start : share.stop]
        blocks = _Blocks(self._block, self._features, residuals)
        total = np.zeros((residuals.shape[1], self._features.shape[1]), np.float32)
        pull = parallel.batched(_pull)
        for part in parallel.map_items(pull, blocks, None, self._threads):
            total += part
        return parallel.gather_rows(total[None]).sum(0).T

    def _change(self, with_bias: Array) -> np.ndarray:
        direction = np.array(with_bias[:, :-1].T)
        blocks = _Blocks(self._block, self._features)
        parts = parallel.map_items(
            parallel.batched(_change), blocks, direction, self._threads
        )
        rows = np.concatenate([direction[:0], *parts])[: len(self._features)]
        return parallel.gather_rows(rows)


def uses_dual(settings: SvmSettings, runtime: Runtime, length: int, width: int) -> bool:
    """Picks the solver. Fails if the dual is needed but does not fit the budget."""
    budget = runtime.memory_gb
    needed = 4 * length * (width + _DUAL_COPIES * length) / 1e9
    if settings.kernel == LINEAR and settings.solver != "dual":
        return settings.solver == "auto" and needed <= budget
    if needed > budget:
        raise InputError(
            f"The dual solver needs {needed:.2g} GB for {length:,} images, more than "
            f"runtime.memory_gb ({budget:g}). Raise that, or use the linear kernel "
            "with classifier.solver=auto."
        )
    return True


def solver_for(
    features: Features, dataset: Dataset, settings: SvmSettings, runtime: Runtime
) -> Solver:
    """The solver that suits this host's share of the features."""
    weights = operating_points.image_weights(dataset, settings)
    if uses_dual(settings, runtime, len(dataset), features.shape[1]):
        solver = DualSolver if settings.hinge else ClosedFormSolver
        return solver(features, settings, weights)
    return PrimalSolver(features, settings, weights, runtime.threads)
