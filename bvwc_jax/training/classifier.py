"""Trains the classifier: picks the solver and C, and calibrates."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from bvwc_jax.classifiers import calibration, dual
from bvwc_jax.classifiers.classifier import Classifier
from bvwc_jax.classifiers.kernels import LINEAR
from bvwc_jax.configs.loading import ConfigLike, get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.sections import Runtime, SvmSettings
from bvwc_jax.data.dataset import Dataset, Label
from bvwc_jax.errors import InputError
from bvwc_jax.progress import log
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.cache import fingerprint
from bvwc_jax.runtime.features import Features
from bvwc_jax.settings import require
from bvwc_jax.training import balance, decisions
from bvwc_jax.training.held_out import TOO_FEW, Folds, held_out_folds, quality
from bvwc_jax.training.inputs import check_classes, check_seed, warn_of_one_answer
from bvwc_jax.training.solvers import ClosedFormSolver, DualSolver, PrimalSolver, Solver

# The dual keeps about four [n, n] arrays.
_DUAL_COPIES = 4
# Enough to rank values of C, and for the margins by which novelty is judged.
ROUGH_TOLERANCE = 1e-2


class FittedClassifier(NamedTuple):
    """A classifier, the classes in the order of its scores, and diagnostics."""

    classifier: Classifier
    classes: tuple[Label, ...]
    kernel: str
    diagnostics: dict[str, Any]

    def scores(self, features: Any) -> np.ndarray:
        """Returns the [n, classes] scores of [n, width] features."""
        return self.classifier.scores(features, self.kernel)


def fit_classifier(
    features: Any,
    labels: Dataset | Iterable[Any],
    *,
    config: ConfigLike = "bvwc",
    seed: int = 0,
) -> FittedClassifier:
    """The last step of `fit`, on features that are at hand in one process.

    Args:
      features: [n, width].
      labels: As in `fit`, or a `Dataset`, of which the images are not read.
      config: What `get_config` takes. Only `classifier.*` and `runtime.*` count.
      seed: Fixes the folds that choose C and calibrate.

    Returns:
      The `classifier`, its `classes` and `diagnostics`, and `scores(features)`.
    """
    check_seed(seed)
    parallel.on_cpu()  # Fails after a fork.
    recipe, features = Recipe.of(get_config(config)), np.asarray(features, np.float32)
    require(
        features.ndim == 2 and all(np.isfinite(row).all() for row in features),
        "The features must be an [n, width] array of finite numbers.",
    )
    require(
        recipe.classifier.kernel == LINEAR or features.min(initial=0) >= 0,
        f"The {recipe.classifier.kernel} kernel needs features that are not negative.",
    )
    dataset = (
        labels
        if isinstance(labels, Dataset)
        else Dataset.from_labels(list(features), labels)
    )
    require(
        len(dataset) == len(features),
        f"{len(features)} features, but {len(dataset)} labels.",
    )
    check_classes(dataset)
    settings, copies = recipe.classifier, map(fingerprint, features)
    decisions.check(dataset, settings)
    folds = classifier_folds(dataset, copies, settings, seed)
    solver = solver_for(features, dataset, settings, recipe.runtime)
    classifier, diagnostics, _ = train_classifier(solver, dataset, folds, settings)
    return FittedClassifier(classifier, dataset.classes, settings.kernel, diagnostics)


def classifier_folds(
    dataset: Dataset, identities: Iterable[Hashable], settings: SvmSettings, seed: int
) -> Folds | None:
    """The folds that choose C, balance, calibrate or set a threshold, if needed."""
    balanced = balance.applies(dataset, settings)
    if not (settings.c_grid or balanced or settings.calibrate or settings.goal):
        return None
    arguments = dataset, list(identities), settings.folds, seed
    if settings.calibrate or settings.goal:
        held_out_folds(*arguments)
    if (folds := Folds.of(*arguments)).usable:
        return folds
    if settings.c_grid:
        log.warning("Choosing C %s: keeping %g.", TOO_FEW, settings.c)
    return None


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
    weights = decisions.image_weights(dataset, settings)
    if uses_dual(settings, runtime, len(dataset), features.shape[1]):
        solver = DualSolver if settings.hinge else ClosedFormSolver
        return solver(features, settings, weights)
    return PrimalSolver(features, settings, weights, runtime.threads)


def train_classifier(
    solver: Solver,
    dataset: Dataset,
    folds: Folds | None,
    settings: SvmSettings,
    rescore: Callable[[float], np.ndarray] | None = None,
) -> tuple[Classifier, dict[str, Any], np.ndarray]:
    """Gives the classifier, diagnostics, and its training scores before thresholds.

    `rescore` gives the held-out scores at a C, where the features have seen labels.
    """
    targets, multilabel = dataset.targets, dataset.multilabel
    c, fitted, diagnostics = settings.c, None, dict[str, Any]()
    offsets = np.zeros(len(dataset.classes), np.float32)
    gains = np.ones_like(offsets)
    if folds:
        grid = sorted(map(float, settings.c_grid or [c]))
        relied_on = settings.calibrate or settings.goal
        # Probabilities and thresholds keep the folds, which share out each class.
        parts = folds.singly if solver.closed_form and not relied_on else folds
        tolerance = 0 if relied_on else ROUGH_TOLERANCE
        trials = {
            c: solver.held_out(targets, c, parts.assigned, tolerance) for c in grid
        }
        held = dataset.select(np.flatnonzero(folds.held))
        judged = {
            c: quality(scores, held.targets, folds.lonely, multilabel)
            for c, scores in trials.items()
        }
        c = min(grid, key=judged.__getitem__)
        diagnostics["cross_validation"] = [
            {"c": c, **each._asdict()} for c, each in judged.items()
        ]
        scores = rescore(c) if rescore else trials[c]
        if balance.applies(dataset, settings):
            gains = balance.choose_gains(dataset, scores, held.targets, folds.lonely)
            scores = balance.raised(scores, gains)
        score = quality(scores, held.targets, folds.lonely, multilabel).score
        log.info("C = %g scores %.1f%% on held-out folds", c, 100 * score)
        if settings.calibrate:
            fitted = calibration.fit_calibration(
                scores, held.targets, multilabel=multilabel
            )
        for columns in decisions.wanted_classes(dataset, settings):
            point = decisions.operating_point(
                scores, held, folds.units[folds.held], columns, settings, multilabel
            )
            diagnostics.setdefault("operating_points", []).append(point)
            offsets[columns] = -point["threshold"]

    svm, scores = solver.fit(targets, c)
    classifier = jax.device_get(solver.classifier(svm)._replace(calibration=fitted))
    if gains.max() > 1:
        log.info(
            "Rare classes' scores are raised up to %.2g-fold, at some cost to the "
            "common ones. classifier.balance=false turns that off.",
            gains.max() / gains.min(),
        )
        classifier = balance.with_gains(classifier, gains)
        scores, diagnostics["class_gains"] = (
            balance.raised(scores, gains),
            gains.tolist(),
        )
    warn_of_one_answer(scores, dataset)
    if offsets.any():  # In the bias, a threshold acts wherever scores are used.
        classifier = classifier._replace(bias=classifier.bias + offsets)
        diagnostics["offsets"] = offsets.tolist()  # Probabilities are without them.
    diagnostics |= {"c": c, "svm_solver": solver.name, **_diagnostics(svm)}
    return classifier, diagnostics, scores


def _diagnostics(svm: dual.Svm) -> dict[str, Any]:
    """Sums a fit up, and warns if it has not converged."""
    gap, steps = float(np.max(svm.gap)), int(svm.iterations)
    if not svm.converged:
        log.warning(
            "The classifier has not converged after %d steps: its relative duality "
            "gap is %.2g. Raise classifier.max_iterations or lower classifier.c.",
            steps,
            gap,
        )
    return {
        "svm_objective": float(np.sum(svm.objective)),
        "svm_gap": gap,
        "svm_iterations": steps,
        "svm_converged": bool(svm.converged),
    }
