import numpy as np
import pytest
import sklearn.metrics
import sklearn.svm

import bvwc_jax
from bvwc_jax import Dataset
from bvwc_jax.configs.sections import SvmSettings
from bvwc_jax.training import operating_points, scoring, supervised
from bvwc_jax.training.folds import Folds
from tests.helpers import SMALL_FLAGS, small_config, textures


def overlapping(seed, count):
    """Features of which a fifth are defects, which overlap the good ones."""
    rng, bad = np.random.default_rng(seed), np.arange(count) % 5 == 0
    features = rng.normal(size=(count, 4)) + 0.7 * bad[:, None]
    return features.astype(np.float32), np.where(bad, "crack", "good")


@pytest.mark.parametrize("solver", ["dual", "primal"])
def test_class_weights_match_liblinear(solver):
    features, labels = overlapping(0, 200)
    settings = {"class_weights": "crack=4", "solver": solver, "c": 0.1}
    ours = bvwc_jax.fit_classifier(features, labels, config={"classifier": settings})
    peer = sklearn.svm.LinearSVC(C=0.1, class_weight={"crack": 4}, tol=1e-8)
    wanted = peer.fit(features, labels).decision_function(features)
    np.testing.assert_allclose(ours.scores(features)[:, 1], wanted, atol=0.03)


@pytest.mark.parametrize(
    ("goal", "rate"), [("recall", 0.9), ("precision", 0.7), ("false_alarms", 0.05)]
)
def test_a_threshold_keeps_its_rate_on_new_data(goal, rate):
    config = {"classifier": {goal: rate, "negative": "good", "c": 0.01}}
    fitted = bvwc_jax.fit_classifier(*overlapping(0, 2000), config=config)
    (point,) = fitted.diagnostics["operating_points"]
    features, labels = overlapping(1, 20_000)
    flagged = fitted.scores(features).argmax(1) == 0
    unseen = scoring.rates(flagged, labels == "crack", np.arange(len(labels)))[goal]
    low, high = point[f"{goal}_interval"]
    assert unseen <= rate if goal == "false_alarms" else unseen >= rate
    assert low <= unseen <= high and high - low < 0.25


def test_nine_in_ten_recalls_are_at_least_that_asked_for_with_few_defects():
    rng, settings = np.random.default_rng(0), SvmSettings(recall=0.9)
    dataset = Dataset.from_labels(["x"] * 40, ["bad"] * 25 + ["good"] * 15)
    recalls = []
    for _ in range(400):
        scores = np.column_stack([rng.random(40), np.zeros(40)])
        folds = Folds(dataset, np.arange(40), np.arange(40))
        point = operating_points.operating_point(scores, folds, [0], settings)
        recalls.append(1 - point["threshold"])
    assert 0.9 <= np.mean(np.array(recalls) >= 0.9) < 0.96


def test_shots_of_one_unit_count_once_in_an_interval():
    flagged, truth = np.arange(30) < 24, np.ones(30, bool)
    grouped = scoring.rates(flagged, truth, np.arange(30) // 3)
    assert grouped["recall_interval"] == pytest.approx(scoring.wilson_interval(0.8, 10))


def test_accuracy_is_as_uncertain_as_its_groups_make_it():
    labels, groups = np.arange(30) // 15, np.arange(30) // 3
    dataset = Dataset.from_labels(["x"] * 30, labels, groups)
    figures = bvwc_jax.compute_metrics(np.eye(2)[labels], dataset)
    assert figures["accuracy_interval"] == pytest.approx(scoring.wilson_interval(1, 10))
    of_groups = scoring.interval_of_mean(np.ones(2), np.full(2, 5))
    assert figures["mean_class_accuracy_interval"] == pytest.approx(of_groups)


def test_areas_match_scikit_learn_with_ties():
    rng = np.random.default_rng(0)
    truth = rng.random(200) < 0.3
    margins = np.round(rng.normal(size=200) + truth, 1)
    assert scoring.areas(margins, truth) == pytest.approx(
        {
            "auc": sklearn.metrics.roc_auc_score(truth, margins),
            "average_precision": sklearn.metrics.average_precision_score(
                truth, margins
            ),
        }
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"recall": 0.9}, "needs classifier.positive"),
        ({"recall": 95, "negative": "good"}, "below 1"),
        ({"recall": 0.9, "precision": 0.9}, "only one"),
        ({"recall": 0.9, "negative": "Good"}, "names no class Good.*good"),
        ({"recall": 0.9, "positive": "good,crack"}, "a class to let pass"),
        ({"negative": "good"}, "are for a threshold"),
        ({"class_weights": "crack"}, "like crack=5"),
        ({"class_weights": "crack=nan"}, "like crack=5"),
    ],
)
def test_settings_that_cannot_be_met_are_refused_before_any_work(settings, cause):
    with pytest.raises(bvwc_jax.InputError, match=cause):
        bvwc_jax.fit(
            [np.zeros((9, 9))] * 2, ["good", "crack"], config={"classifier": settings}
        )


def test_the_threshold_is_saved_and_is_part_of_the_pure_function(
    bvwc, data, model, model_path, tmp_path
):
    outcome = bvwc(
        "train",
        f"--data={data}",
        f"--encoder={model_path}",
        f"--model={tmp_path}/m.npz",
        "--config.classifier.false_alarms=0.5",
        "--config.classifier.positive=dots",
    )
    # Nine in ten draws of 24 have 9 or more above their median, and 8 pass the ninth.
    assert "False alarms: 33.3% (95% interval" in outcome.out
    assert "codebook saw these images' labels" in outcome.err
    eager, images = (
        bvwc_jax.load(tmp_path / "m.npz"),
        bvwc_jax.list_images(data / "test"),
    )
    assert eager.predict(images).count("dots") > model.predict(images).count("dots")
    pixels = bvwc_jax.read_image(images[0])
    np.testing.assert_allclose(eager(pixels), eager.scores(pixels)[0], atol=1e-4)
    (point,) = bvwc_jax.evaluate(eager, data).metrics["operating_points"]
    assert point["recall"] == 1 and point["false_alarms"] > 0


def test_calibration_is_held_out_from_a_codebook_that_reads_labels(monkeypatch):
    seen, learn = [], supervised.learn_encoder

    def noting(training, *arguments):
        seen.append(set(training.scan.hashes))
        return learn(training, *arguments)

    monkeypatch.setattr(supervised, "learn_encoder", noting)
    settings = {"calibrate": True, "folds": 2}
    bvwc_jax.fit(*textures(8, 0), config=small_config(classifier=settings))
    whole, first, second = seen
    assert first | second == whole and not first & second


def test_crossval_recommends_the_preset_that_works(bvwc, data, tmp_path):
    (blind := tmp_path / "blind.py").write_text(
        "def get_config():\n    return {'codebook.method': 'kmeans',"
        " 'image.max_side': 8, 'descriptor.patch_sizes': (8,)}"
    )
    configs = "--config=vq", f"--config={blind}"
    outcome = bvwc("crossval", f"--data={data}", *configs, "--folds=2", *SMALL_FLAGS)
    assert "Use vq: none scores better" in outcome.out


def test_crossval_leaves_the_figures_of_evaluate(bvwc, data, model_path, tmp_path):
    flags = f"--data={data}", f"--workdir={tmp_path}"
    bvwc("evaluate", f"--model={model_path}", *flags)
    before = (tmp_path / "metrics.json").read_text()
    bvwc("crossval", "--config=vq", "--folds=2", *flags, *SMALL_FLAGS)
    assert (tmp_path / "metrics.json").read_text() == before
    assert (tmp_path / "crossval" / "report.html").exists()
