"""Fits the classifier on features: chooses C, calibrates, and sets thresholds."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from bvwc_jax.configs.loading import ConfigLike, get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.sections import SvmSettings
from bvwc_jax.copies.image_groups import ImageGroups
from bvwc_jax.core.errors import require
from bvwc_jax.datasets.dataset import Dataset, Label
from bvwc_jax.heads import dual
from bvwc_jax.heads.calibration import fit_calibration
from bvwc_jax.heads.classifier import Classifier, FittedClassifier
from bvwc_jax.heads.kernels import LINEAR
from bvwc_jax.heads.rarity import with_class_gains
from bvwc_jax.host.progress import log
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.cache import fingerprint
from bvwc_jax.training import class_balance, operating_points
from bvwc_jax.training.folds import TOO_FEW, Folds
from bvwc_jax.training.input_checks import check_seed, warn_of_one_answer
from bvwc_jax.training.solvers import Solver, solver_for

# Enough to rank values of C, and for the margins by which novelty is judged.
ROUGH_TOLERANCE = 1e-2


def fit_classifier(
    features: np.ndarray,
    labels: Dataset | Iterable[Label | Iterable[Label]],
    *,
    config: ConfigLike = "bvwc",
    seed: int = 0,
) -> FittedClassifier:
    """Fits a classifier on features that you already have, as `fit` does last.

    Args:
      features: [n, width].
      labels: As in `fit`, or a `Dataset`, of which the images are not read.
      config: What `get_config` takes. Only `classifier.*` and `runtime.*` count.
      seed: The random seed of the folds that choose C and calibrate.

    Returns:
      The `classifier`, its `classes` and `diagnostics`, and `scores(features)`.

    Examples:
      >>> fitted = bv.fit_classifier(np.eye(2), ["birch", "oak"])
      >>> fitted.classes, fitted.scores(np.eye(2)).argmax(axis=1).tolist()
      (('birch', 'oak'), [0, 1])
    """
    check_seed(seed)
    parallel.on_cpu()  # Fails after a fork.
    recipe, features = Recipe.of(get_config(config)), np.asarray(features, np.float32)
    finite = features.ndim == 2 and all(np.isfinite(row).all() for row in features)
    require(finite, "The features must be an [n, width] array of finite numbers.")
    require(
        recipe.classifier.kernel == LINEAR or features.min(initial=0) >= 0,
        f"The {recipe.classifier.kernel} kernel needs features that are not negative.",
    )
    dataset: Any = labels
    if not isinstance(labels, Dataset):
        dataset = Dataset.from_labels(list(features), labels)
    count = len(features)
    require(len(dataset) == count, f"{count} features, but {len(dataset)} labels.")
    operating_points.check(dataset, settings := recipe.classifier)
    image_groups = ImageGroups(dataset, list(map(fingerprint, features)))
    folds = head_folds(dataset, image_groups, settings, seed)
    solver = solver_for(features, dataset, settings, recipe.runtime)
    return train_classifier(solver, dataset, folds, settings)[0]


def head_folds(
    dataset: Dataset, image_groups: ImageGroups, settings: SvmSettings, seed: int
) -> Folds | None:
    """The folds that choose C, balance, calibrate or set a threshold, if needed."""
    balanced = class_balance.applies(dataset, settings)
    if not (settings.c_grid or balanced or settings.relies_on_folds):
        return None
    folds = Folds.of(dataset, image_groups.group_ids, settings.folds, seed)
    if settings.relies_on_folds or folds.usable:
        return folds.of_every_class() if settings.relies_on_folds else folds
    if settings.c_grid:
        log.warning("Choosing C %s: keeping %g.", TOO_FEW, settings.c)
    return None


def train_classifier(
    solver: Solver,
    dataset: Dataset,
    folds: Folds | None,
    settings: SvmSettings,
    rescore: Callable[[Folds, float], np.ndarray] | None = None,
) -> tuple[FittedClassifier, np.ndarray]:
    """Gives the classifier, and its training scores before any thresholds.

    `rescore` replaces the held-out scores at a C, for features that were learned with
    labels.
    """
    targets, multilabel = dataset.targets, dataset.multilabel
    c, fitted, diagnostics, points = settings.c, None, dict[str, Any](), []
    offsets = np.zeros(len(dataset.classes), np.float32)
    gains, flagged = (
        np.ones_like(offsets),
        operating_points.wanted_classes(dataset, settings),
    )
    if folds:
        exact = settings.relies_on_folds
        # Least squares can hold out each group alone. Probabilities and thresholds use
        # the folds instead, which have every class.
        parts = folds.singly if solver.closed_form and not exact else folds
        grid = sorted(map(float, settings.c_grid or [c]))
        rest = parts.assigned, 0 if exact else ROUGH_TOLERANCE
        trials = {c: solver.held_out(targets, c, *rest) for c in grid}
        judged = {c: folds.quality(scores) for c, scores in trials.items()}
        c = min(judged, key=judged.__getitem__)
        diagnostics["cross_validation"] = [
            {"c": c, **value._asdict()} for c, value in judged.items()
        ]
        scores = rescore(folds, c) if rescore else trials[c]
        if class_balance.applies(dataset, settings):
            gains = class_balance.choose_gains(folds, scores)
            scores = with_class_gains(scores, gains)
        log.info("C = %g: %s", c, folds.quality(scores))
        if settings.calibrate:
            fitted = fit_calibration(scores, targets[folds.held], multilabel=multilabel)
        for columns in flagged:
            points.append(
                operating_points.operating_point(scores, folds, columns, settings)
            )
            offsets[columns] = -points[-1]["threshold"]
            diagnostics["operating_points"] = points

    elif class_balance.applies(dataset, settings):
        gains = class_balance.usual_gains(dataset)
    svm, scores = solver.fit(targets, c)
    weights, support = jax.device_get(solver.weights(svm))
    if gains.max() > 1:
        log.info(
            "Rare classes' scores are raised up to %.2g-fold, at some cost to the "
            "common ones. classifier.balance=false turns that off.",
            gains.max() / gains.min(),
        )
        weights, diagnostics["class_gains"] = weights * gains, gains.tolist()
    warn_of_one_answer(scores := with_class_gains(scores, gains), dataset)
    classifier = Classifier(
        classes=dataset.classes,
        weights=weights,
        bias=with_class_gains(np.asarray(svm.bias), gains) + offsets,
        flagged=tuple(map(tuple, flagged)) if points else (),
        multilabel=multilabel,
        kernel=settings.kernel,
        support=support,
        calibration=jax.device_get(fitted),
        offsets=offsets if points else None,
    )
    diagnostics |= {"c": c, "svm_solver": solver.name, **_diagnostics(svm)}
    return FittedClassifier(classifier, diagnostics), scores


def _diagnostics(svm: dual.Svm) -> dict[str, Any]:
    """Sums a fit up, and warns if it has not converged."""
    diagnostics = {
        key: value.item()
        for key, value in dual.diagnostics_of(jax.device_get(svm)).items()
    }
    if not diagnostics["svm_converged"]:
        log.warning(
            "The classifier has not converged after %d steps: its relative duality "
            "gap is %.2g. Raise classifier.max_iterations or lower classifier.c.",
            diagnostics["svm_iterations"],
            diagnostics["svm_gap"],
        )
    return diagnostics
