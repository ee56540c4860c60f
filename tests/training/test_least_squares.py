import jax
import numpy as np
import pytest

import bvwc_jax
from bvwc_jax.configs.sections import Runtime, SvmSettings
from bvwc_jax.training import solvers
from bvwc_jax.training.folds import Folds
from bvwc_jax.training.solvers import solver_for
from tests.helpers import small_config, textures, unit_rows

FEATURES = unit_rows(0, 30, 50)
LABELS = np.arange(30) % 3
LOSS = {"classifier.loss": "least_squares"}


def oracle(features, targets, c, weights=1):
    """The scores of all features, from the normal equations of each class."""
    inputs, scores = np.c_[features, np.ones(len(features))].astype(float), []
    for column in targets.T:
        weighed = inputs.T * (weights * (column != 0))
        system = weighed @ inputs + np.eye(len(weighed)) / (2 * c)
        scores.append(inputs @ np.linalg.solve(system, weighed @ column))
    return np.transpose(scores)


def signs(labels):
    return 2 * np.eye(labels.max() + 1)[labels] - 1


@pytest.mark.parametrize("seed", range(4))
def test_one_inverse_gives_the_fit_without_each_fold(seed):
    rng = np.random.default_rng(seed)
    targets = rng.choice([-1, 1, 0], (30, 4), p=[0.5, 0.4, 0.1] if seed else None)
    folds, weights = rng.integers(-1, 3 + 9 * seed, 30), rng.uniform(0.2, 5, 30)
    wanted = np.zeros(targets.shape)
    for fold in set(folds):
        rest = targets * (folds != fold)[:, None]
        wanted[folds == fold] = oracle(FEATURES, rest, 10, weights)[folds == fold]
    wanted *= abs(targets) * (folds >= 0)[:, None]
    for fit in (bvwc_jax.fit_least_squares, jax.jit(bvwc_jax.fit_least_squares)):
        svm, scores = fit(FEATURES, targets, folds=folds, image_weights=weights)
        np.testing.assert_allclose(scores, wanted, atol=1e-4)
        fitted = oracle(FEATURES, targets, 10, weights)
        np.testing.assert_allclose(FEATURES @ svm.weights + svm.bias, fitted, atol=1e-4)


@pytest.mark.parametrize(
    ("length", "apart", "c"), [(1, 1e-3, 1e3), (1, 1e-3, 1e6), (100, 1e-2, 10)]
)
@pytest.mark.parametrize("pairs", [False, True])
def test_float32_is_enough_for_nearly_identical_images(length, apart, c, pairs):
    """All are near one image, or each is near one other."""
    alike = FEATURES[np.arange(30) // 2] if pairs else FEATURES[0]
    noise = np.random.default_rng(0).normal(size=FEATURES.shape)
    features, targets = np.float32(length * alike + apart * noise), signs(LABELS)
    c = min(c, 1e3 / length**2) if pairs else c
    svm, held_out = jax.jit(bvwc_jax.fit_least_squares)(features, targets, c=c)
    wanted = [
        oracle(features, targets * (np.arange(30) != row)[:, None], c)[row]
        for row in range(30)
    ]
    np.testing.assert_allclose(held_out, wanted, atol=5e-3)
    scores = features.astype(float) @ np.float64(svm.weights) + np.float64(svm.bias)
    np.testing.assert_allclose(scores, oracle(features, targets, c), atol=5e-3)


def test_many_images_in_few_dimensions_at_a_huge_c_stay_finite():
    features, labels = unit_rows(0, 1500, 3), np.arange(1500) % 2
    svm, held_out = bvwc_jax.fit_least_squares(features, signs(labels), c=1e9)
    assert svm.converged and abs(held_out).max() < 0.5


def test_held_out_scores_have_their_gradient():
    def loss(c):
        fitted = bvwc_jax.fit_least_squares(FEATURES, signs(LABELS), c=c)
        return ((fitted.held_out - signs(LABELS)) ** 2).mean()

    slope = (loss(2.05) - loss(1.95)) / 0.1
    np.testing.assert_allclose(jax.grad(loss)(2.0), slope, rtol=0.01)


@pytest.mark.parametrize("solver", ["dual", "primal"])
def test_both_solvers_reach_the_weighted_minimum(solver):
    targets = signs(LABELS).astype(np.int8)
    targets[4, 0] = targets[7, 2] = 0
    dataset = bvwc_jax.Dataset(list(FEATURES), ("a", "b", "c"), targets)
    changes = {"solver": solver, "class_weights": "b=4", "tolerance": 1e-8}
    fitted = bvwc_jax.fit_classifier(
        FEATURES, dataset, config=LOSS | {"classifier": changes}
    )
    weights = np.where(LABELS == 1, 4, 1)
    wanted = oracle(FEATURES, targets, 10, weights)
    np.testing.assert_allclose(fitted.scores(FEATURES), wanted, atol=1e-3)
    loss = 10 * np.sum(weights[:, None] * abs(targets) * (targets - wanted) ** 2)
    norm = sum(np.sum(x**2) for x in jax.tree.leaves(fitted.classifier)) / 2
    assert fitted.diagnostics["svm_objective"] == pytest.approx(loss + norm, rel=1e-3)


def test_c_is_chosen_by_leaving_one_group_out():
    groups, targets = np.arange(30) // 2, signs(LABELS)
    dataset = bvwc_jax.Dataset.from_labels(list(FEATURES), LABELS, groups)
    config = LOSS | {"classifier.c_grid": (0.1, 10)}
    features = FEATURES + 0.3 * targets @ FEATURES[:3]
    fitted = bvwc_jax.fit_classifier(features, dataset, config=config)
    for trial in fitted.diagnostics["cross_validation"]:
        scores = [
            oracle(features, targets * (groups != group)[:, None], trial["c"])[row]
            for row, group in enumerate(groups)
        ]
        wanted = Folds(dataset, groups, groups).quality(np.array(scores))
        assert (trial["loss"], trial["score"]) == pytest.approx(wanted, abs=1e-3)


def test_copies_with_other_labels_and_a_huge_c_stay_finite():
    features = np.tile(FEATURES, (2, 1))
    config = LOSS | {"classifier.c": 1e9}
    fitted = bvwc_jax.fit_classifier(features, [*LABELS, *LABELS[::-1]], config=config)
    wanted = (signs(LABELS) + signs(LABELS[::-1])) / 2
    np.testing.assert_allclose(fitted.scores(FEATURES), wanted, atol=0.05)


def test_an_svm_on_a_folds_smaller_matrix_is_the_same(monkeypatch):
    dataset = bvwc_jax.Dataset.from_labels(list(FEATURES), LABELS)
    solver = solver_for(FEATURES, dataset, SvmSettings(class_weights="1=3"), Runtime())
    arguments = dataset.targets, 10, np.arange(30) % 4 - 1
    whole = solver.held_out(*arguments)
    monkeypatch.setattr(solvers, "_WORTH_COMPILING", 0)
    np.testing.assert_allclose(solver.held_out(*arguments), whole, atol=0.02)


def test_a_model_has_probabilities_novelty_and_evidence(tmp_path):
    changes = {"loss": "least_squares", "calibrate": True, "c_grid": (1, 10)}
    config = small_config("vlad", classifier=changes, keep={"novelty": True})
    bvwc_jax.fit(*textures(6, 0), config=config).save(tmp_path / "model.npz")
    model, (images, labels) = bvwc_jax.load(tmp_path / "model.npz"), textures(6, 0)
    assert model.predict(images) == list(labels)
    np.testing.assert_allclose(model.predict_proba(images).sum(1), 1, atol=1e-5)
    assert model.novelty(np.zeros((64, 64))) > model.novelty(images).max()
    why = bvwc_jax.explain(model, images[0])
    assert why.contributions.sum() + why.bias == pytest.approx(why.score, abs=1e-3)


def test_a_histogram_kernel_refuses_signed_features():
    config = LOSS | {"classifier.kernel": "intersection"}
    with pytest.raises(bvwc_jax.InputError, match="not negative"):
        bvwc_jax.fit_classifier(FEATURES - 0.1, LABELS, config=config)
