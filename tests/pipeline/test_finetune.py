import jax
import numpy as np
import pytest

import bvwc_jax
from bvwc_jax.pipeline import finetune, svm
from bvwc_jax.pipeline.channel import Recipe
from bvwc_jax.pipeline.describe import map_described
from bvwc_jax.pipeline.held_out import Folds, Quality
from tests.helpers import small_config, textures

IMAGES, LABELS = textures(6, 0)
# With every word a neighbour, and no kink in the pooling, the loss is smooth.
SMOOTH = {
    "codebook": {"size": 8},
    "coding": {"neighbors": 8},
    "pooling": {"power": 1.0, "grids": (1,)},
}


@pytest.mark.parametrize(
    ("preset", "sections", "step", "tolerance"),
    [
        ("bvwc", {"pooling": {"grids": (1,)}}, 3e-4, 0.05),
        ("llc", {"pooling": {"method": "sum"}}, 1e-3, 0.02),
        ("vlad", {}, 1e-3, 0.02),
        ("fisher", {}, 1e-3, 0.02),
    ],
)
def test_gradients_match_finite_differences(preset, sections, step, tolerance):
    config = small_config(preset, **{**SMOOTH, **sections})
    model = bvwc_jax.fit(IMAGES[::3], LABELS[::3], config=config)
    (image,) = map_described(lambda x: x, IMAGES[1:2], model.config)
    targets = np.array([-1, 1, -1], np.float32)
    rest = image, targets, (model.vocabulary, model.classifier), Recipe.of(model.config)
    loss = jax.jit(jax.value_and_grad(finetune.image_loss), static_argnums=4)
    arrays = model.vocabulary._asdict()
    tuned = {k: arrays[k] for k in ("words", "projection") if arrays[k] is not None}
    value, gradients = loss(tuned, *rest)
    hinge = np.maximum(1 - targets * model.scores(IMAGES[1])[0], 0)
    assert value == pytest.approx(np.sum(hinge**2), rel=1e-4)
    for name, gradient in gradients.items():
        noise = np.random.default_rng(0).normal(size=gradient.shape).astype(np.float32)
        direction = sum(x / np.linalg.norm(x) for x in (gradient, noise))
        ahead, behind = (
            loss({**tuned, name: tuned[name] + sign * step * direction}, *rest)[0]
            for sign in (1, -1)
        )
        slope = float(np.sum(gradient * direction))
        assert slope > 0.01
        assert float(ahead - behind) / (2 * step) == pytest.approx(slope, rel=tolerance)


def test_it_lowers_the_objective_and_keeps_the_best_epoch(monkeypatch):
    def fit(losses, epochs):
        monkeypatch.setattr(finetune, "quality", lambda *_: Quality(losses.pop(0), 0))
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
    solve = svm.PrimalSolver.fit

    def watched(solver, targets, c):
        left_out.update(np.flatnonzero(~targets.any(1)))
        return solve(solver, targets, c)

    monkeypatch.setattr(svm.PrimalSolver, "fit", watched)
    gradient, validate = finetune._batch_gradient, finetune._fit_and_validate
    monkeypatch.setattr(
        finetune, "_batch_gradient", lambda *a: used.extend(a[2]) or gradient(*a)
    )
    monkeypatch.setattr(
        finetune, "_fit_and_validate", lambda *a: held.append(a[2]) or validate(*a)
    )
    config = small_config(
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
    fold = Folds.validation(dataset, range(len(rows)), 5, 0)
    assert (dataset.targets[fold.held] > 0).sum(0).tolist() == held
    assert fold.lonely.tolist() == [not count for count in held]
