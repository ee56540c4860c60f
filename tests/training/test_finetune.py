import dataclasses

import jax
import numpy as np
import pytest

import bvwc_jax
from bvwc_jax.copies.image_groups import ImageGroups
from bvwc_jax.training import finetune, solvers
from bvwc_jax.training.folds import Folds, HeldOutQuality
from tests.helpers import small_config, textures

IMAGES, LABELS = textures(6, 0)


@pytest.mark.parametrize(
    ("kind", "floor"), [("squared_hinge", 0), ("least_squares", -np.inf)]
)
def test_a_step_follows_the_loss_of_the_model_itself(kind, floor, monkeypatch):
    steps, gradient = [], finetune._batch_gradient

    def watched(*arguments):
        steps.append((*arguments, gradient(*arguments)))
        return steps[-1][-1]

    monkeypatch.setattr(finetune, "_batch_gradient", watched)
    monkeypatch.setattr(Folds, "quality", lambda *_: HeldOutQuality(-len(steps), 0))
    config = small_config(
        finetune={"epochs": 1, "learning_rate": 0.003}, classifier={"loss": kind}
    )
    model = bvwc_jax.fit(IMAGES, LABELS, config=config)
    ((start, training, rows, _, classifier, _, given),) = steps

    def loss(arrays):
        moved = dataclasses.replace(
            model, encoder=model.encoder.replace(**arrays), classifier=classifier
        )
        scores = moved.scores([IMAGES[row] for row in rows]).astype(float)
        slack = 1 - training.dataset.targets[rows] * scores
        return np.sum(np.maximum(slack, floor) ** 2)

    assert list(given) == ["projection", "words"]
    for name, slopes in given.items():
        size = np.linalg.norm(slopes)
        losses = [
            loss(start | {name: start[name] + step * 1e-4 * slopes / size})
            for step in range(-2, 4)
        ]
        # The median, since the loss jumps where a patch changes its words.
        assert np.median(np.diff(losses)) / 1e-4 == pytest.approx(size, rel=0.05)
        # Adam's first step has the same length in every element.
        moved, clear = getattr(model.vocabulary, name) - start[name], abs(slopes) > 1e-5
        wanted = -0.003 * np.sqrt(np.mean(start[name] ** 2)) * np.sign(slopes)
        np.testing.assert_allclose(moved[clear], wanted[clear], rtol=0.01)


def test_the_validation_loss_is_that_of_an_svm_that_has_not_seen_the_images():
    tuned = bvwc_jax.fit(IMAGES, LABELS, config=small_config(finetune={"epochs": 1}))
    features = bvwc_jax.fit_encoder(IMAGES, LABELS, config=small_config()).encode(
        IMAGES
    )
    dataset = bvwc_jax.Dataset.from_labels(IMAGES, LABELS)
    fold = Folds.validation(dataset, np.arange(len(IMAGES)), 5, 0)
    svm = bvwc_jax.fit_svm_dual(features, dataset.targets * ~fold.held[:, None])
    scores = np.asarray(features[fold.held] @ svm.weights + svm.bias)
    wanted = fold.quality(scores).loss
    assert tuned.diagnostics["finetune_loss_before"] == pytest.approx(wanted, rel=1e-4)


@pytest.mark.slow
def test_every_channel_is_tuned(monkeypatch):
    losses = [2, 1]
    monkeypatch.setattr(Folds, "quality", lambda *_: HeldOutQuality(losses.pop(0), 0))
    config = small_config("lsac", channels={"other": {"coding.method": "llc"}})
    plain = bvwc_jax.fit_encoder(IMAGES, config=config).vocabulary
    config.finetune.epochs = 1
    tuned = bvwc_jax.fit_encoder(IMAGES, LABELS, config=config).vocabulary
    for before, after in zip(*map(jax.tree.leaves, (plain, tuned)), strict=True):
        assert not np.allclose(before, after)


def test_it_lowers_the_objective_and_keeps_the_best_epoch(monkeypatch):
    def fit(losses, epochs):
        monkeypatch.setattr(
            Folds, "quality", lambda *_: HeldOutQuality(losses.pop(0), 0)
        )
        config = small_config(finetune={"epochs": epochs, "batch_size": 4})
        model = bvwc_jax.fit(IMAGES, LABELS, config=config)
        assert not losses
        return model

    plain, once, stopped = fit([], 0), fit([3, 2], 1), fit([3, 2, 4, 5], 9)
    assert once.diagnostics["svm_objective"] < plain.diagnostics["svm_objective"]
    assert stopped.diagnostics["finetune_best_epoch"] == 1
    for name in ("words", "projection"):
        before, *after = (getattr(m.vocabulary, name) for m in (plain, once, stopped))
        assert not np.allclose(before, after[0])
        np.testing.assert_array_equal(*after)


def test_validation_images_give_no_gradient_and_alone_calibrate(monkeypatch, caplog):
    used, held, left_out = [], [], set()
    solve = solvers.PrimalSolver.fit

    def watched(solver, targets, *settings):
        left_out.update(np.flatnonzero(~targets.any(1)))
        return solve(solver, targets, *settings)

    monkeypatch.setattr(solvers.PrimalSolver, "fit", watched)
    gradient, validate = finetune._batch_gradient, finetune._fit_and_validate
    monkeypatch.setattr(
        finetune, "_batch_gradient", lambda *a: used.extend(a[2]) or gradient(*a)
    )
    monkeypatch.setattr(
        finetune, "_fit_and_validate", lambda *a: held.append(a[2].held) or validate(*a)
    )
    config = small_config(
        "lsac",  # A codebook that reads labels would be learned again.
        finetune={"epochs": 1},
        classifier={"calibrate": True},
        runtime={"memory_gb": 1e-5},
    )
    model = bvwc_jax.fit(IMAGES, LABELS, config=config)
    assert model.predict_proba(IMAGES).argmax(1).tolist() == sorted([0, 1, 2] * 6)
    assert caplog.text.count("features go to") == 3  # Two epochs, and the last SVM.
    assert held[0].any()
    assert sorted(left_out) == np.flatnonzero(held[0]).tolist()
    assert sorted(used) == np.flatnonzero(~held[0]).tolist()


@pytest.mark.parametrize(
    ("sizes", "held"),
    [
        ([[1] * 10] * 3, [2, 2, 2]),
        ([[90, 10], [50, 50]], [10, 50]),
        ([[6], [3, 3], [3, 3]], [0, 3, 3]),
        ([[1], [1, 1], [1, 1]], [0, 1, 1]),
    ],
)
def test_validation_holds_part_of_each_class_that_can_be_parted(sizes, held):
    rows = [
        (label, f"{label} {group}")
        for label, groups in enumerate(sizes)
        for group, size in enumerate(groups)
        for _ in range(size)
    ]
    dataset = bvwc_jax.Dataset.from_labels(rows, *zip(*rows, strict=True))
    fold = Folds.validation(
        dataset, ImageGroups(dataset, range(len(rows))).group_ids, 5, 0
    )
    assert (dataset.targets[fold.held] > 0).sum(0).tolist() == held
    assert fold.singleton_classes.tolist() == [not count for count in held]
