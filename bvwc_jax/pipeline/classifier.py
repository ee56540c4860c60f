"""Trains the classifier: picks the solver and C, and calibrates."""

from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.classifiers import calibration, dual
from bvwc_jax.classifiers.kernels import kernel_matrix
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.errors import InputError
from bvwc_jax.pipeline.features import Features
from bvwc_jax.pipeline.held_out import Folds, quality
from bvwc_jax.pipeline.svm import DualSolver, PrimalSolver
from bvwc_jax.progress import log, progress

# The dual keeps about four [n, n] arrays.
_DUAL_COPIES = 4


class Classifier(NamedTuple):
    """One-vs-rest SVMs.

    Attributes:
      weights: [feature width, classes], or with a kernel [support, classes].
      bias: [classes].
      support: With a nonlinear kernel, the training features.
      calibration: The (slope, offset) that turns scores into probabilities.
    """

    weights: Any
    bias: Any
    support: Any = None
    calibration: Any = None

    def scores(self, features: np.ndarray, kernel: str) -> np.ndarray:
        """The [n, classes] scores of [n, width] features."""
        if self.support is not None:
            features = np.asarray(kernel_matrix(features, self.support, kernel=kernel))
        # Not NumPy's product: its idle threads would spin against the encoder's.
        return np.asarray(_affine(features, self.weights, self.bias))


@jax.jit
def _affine(inputs: jax.Array, weights: jax.Array, bias: jax.Array) -> jax.Array:
    return jax.numpy.matmul(inputs, weights, precision="highest") + bias


def uses_dual(config: ConfigDict, length: int, width: int) -> bool:
    """Picks the solver. Fails if the dual is needed but does not fit the budget."""
    settings, budget = config.classifier, config.runtime.memory_gb
    needed = 4 * length * (width + _DUAL_COPIES * length) / 1e9
    if settings.kernel == "linear" and settings.solver != "dual":
        return settings.solver == "auto" and needed <= budget
    if needed > budget:
        raise InputError(
            f"The dual solver needs {needed:.2g} GB for {length:,} images, more than "
            f"runtime.memory_gb ({budget:g}). Raise that, or use the linear kernel "
            "with classifier.solver=auto."
        )
    return True


def train_classifier(
    features: Features, dataset: Dataset, folds: Folds | None, config: ConfigDict
) -> tuple[Classifier, dict[str, Any]]:
    """Gives the classifier and diagnostics. `features` are this host's share."""
    settings, targets = config.classifier, dataset.targets
    solver: DualSolver | PrimalSolver
    if uses_dual(config, len(dataset), features.shape[1]):
        solver = DualSolver(features, settings)
    else:
        solver = PrimalSolver(features, settings, config.runtime.threads)

    def held_out_scores(c: float, masks: list[np.ndarray]) -> np.ndarray:
        scores = np.zeros(targets.shape, np.float32)
        for fold in progress(masks, f"Cross-validating C = {c:g}"):
            scores[fold] = solver.fit(targets * ~fold[:, None], c)[1][fold]
        return scores[np.any(masks, 0)]

    c, fitted, diagnostics = settings.c, None, dict[str, Any]()
    if folds:
        grid = sorted(map(float, settings.c_grid or [c]))
        trials = {c: held_out_scores(c, folds.masks) for c in grid}
        found = {
            c: quality(scores, targets[folds.held], folds.lonely, dataset.multilabel)
            for c, scores in trials.items()
        }
        c = min(grid, key=found.__getitem__)
        diagnostics["cross_validation"] = [
            {"c": c, **each._asdict()} for c, each in found.items()
        ]
        log.info("C = %g scores %.1f%% on held-out folds", c, 100 * found[c].score)
        if settings.calibrate:
            fitted = calibration.fit_calibration(
                trials[c], targets[folds.held], multilabel=dataset.multilabel
            )

    svm, _ = solver.fit(targets, c)
    weights, support = svm.weights, None
    if isinstance(solver, DualSolver) and settings.kernel == "linear":
        weights = dual.primal_weights(solver.features, weights)
    elif isinstance(solver, DualSolver):
        support = solver.features
    classifier = jax.device_get(Classifier(weights, svm.bias, support, fitted))
    name = "dual" if isinstance(solver, DualSolver) else "primal"
    return classifier, {
        **diagnostics,
        "c": c,
        "svm_solver": name,
        **svm_diagnostics(svm),
    }


def svm_diagnostics(svm: dual.Svm) -> dict[str, Any]:
    """Sums a fit up, and warns if it has not converged."""
    gap, steps = float(np.max(svm.gap)), int(svm.iterations)
    if not svm.converged:
        log.warning(
            "The SVM has not converged after %d steps: its relative duality gap is "
            "%.2g. Raise classifier.max_iterations or lower classifier.c.",
            steps,
            gap,
        )
    return {
        "svm_objective": float(np.sum(svm.objective)),
        "svm_gap": gap,
        "svm_iterations": steps,
        "svm_converged": bool(svm.converged),
    }
