import dataclasses
import html.parser
import shutil

import numpy as np
import pytest
import scipy.stats
import sklearn.metrics

import bvwc_jax
from bvwc_jax.evaluation import metrics
from bvwc_jax.evaluation.explain import Explanation
from bvwc_jax.evaluation.metrics import headlines
from bvwc_jax.reports import evaluation_report
from bvwc_jax.training.scoring import average_precision
from tests.helpers import textures


def test_metrics_match_scikit_learn_and_scipy():
    rng = np.random.default_rng(0)
    truth = rng.choice(3, 90, p=[0.6, 0.3, 0.1])
    targets = 2 * np.eye(3, dtype=int)[truth] - 1
    scores = rng.normal(size=(90, 3)) + 0.5 * targets
    summary, guess = metrics.summarize(scores, targets, "abc", False), scores.argmax(1)
    assert (
        summary["confusion"] == sklearn.metrics.confusion_matrix(truth, guess).tolist()
    )
    balanced = sklearn.metrics.balanced_accuracy_score(truth, guess)
    assert summary["mean_class_accuracy"] == pytest.approx(balanced)
    wanted = sklearn.metrics.precision_recall_fscore_support(
        truth, guess, average=None
    )[:2]
    rows = [
        [row[key] for row in summary["per_class"]] for key in ("precision", "recall")
    ]
    np.testing.assert_allclose(rows, wanted)
    interval = scipy.stats.binomtest(int(np.sum(truth == guess)), 90).proportion_ci(
        method="wilson"
    )
    np.testing.assert_allclose(summary["accuracy_interval"], interval, atol=1e-6)


def test_the_mean_class_interval_covers_the_truth_with_unequal_classes():
    rng, truth = np.random.default_rng(0), np.repeat([0, 1], [100, 8])
    covered = 0
    for _ in range(300):
        guess = np.where(rng.random(108) < np.where(truth, 0.6, 0.9), truth, 1 - truth)
        summary = metrics.summarize(
            np.eye(2)[guess], 2 * np.eye(2)[truth] - 1, "ab", False
        )
        low, high = summary["mean_class_accuracy_interval"]
        covered += low <= 0.75 <= high
    assert covered >= 0.88 * 300


def test_eleven_point_precision():
    # Precision is 1 up to recall ½, then ⅔. The difficult image counts for nothing.
    precision = average_precision(-np.arange(5.0), np.array([1, 0, -1, 1, -1]))
    assert precision == pytest.approx((6 + 5 * 2 / 3) / 11)
    # A recall of exactly 0.3 reaches the fourth step.
    targets = np.repeat([1, -1, 1], [3, 10, 7])
    assert average_precision(-np.arange(20.0), targets) == pytest.approx(
        (4 + 7 * 0.5) / 11
    )


def test_classes_match_by_name_and_training_images_are_counted(model, data, tmp_path):
    root = shutil.copytree(data / "test", tmp_path / "test")
    (root / "checks").rename(root / "aardvark")
    shutil.copy(data / "train/rings/00.png", root / "rings/renamed.png")
    figures = bvwc_jax.evaluate(model, root).metrics
    assert (figures["images"], figures["trained_on"]) == (13, 1)
    assert figures["unknown_classes"] == {"aardvark": 4}
    whole = bvwc_jax.evaluate(model, data).metrics["confusion"]
    assert figures["without_training_images"]["confusion"] == [[0] * 4, *whole[1:]]
    assert figures["per_class"][0]["recall"] is None


@pytest.mark.parametrize("flat", [False, True])
def test_the_parts_and_the_bias_add_up_to_the_score(model, flat):
    image = textures(1, 3)[0][0] * (not flat)  # A flat image is all ties.
    for name, score in zip(model.classes, model.scores(image)[0], strict=True):
        why = bvwc_jax.explain(model, image, name)
        assert why.contributions.sum() + why.bias == pytest.approx(score, abs=1e-5)
        assert why.heatmap().sum() + why.bias == pytest.approx(score, abs=1e-5)


def test_evidence_lies_where_the_class_is(model):
    (dots, stripes), _ = textures(1, 4, ("dots", "stripes"))
    image = np.hstack([dots[:90, :60], stripes[:90, :60]])
    heat = bvwc_jax.explain(model, image, "stripes").heatmap()
    assert heat[:, 60:].sum() > max(0, heat[:, :60].sum())


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_names_stay_text(model, data, tmp_path):
    names = ("<script>x</script>", '"onload="x', "{{ 7 * 7 }}", "猫 & co")
    renamed = dataclasses.replace(model, classes=names)
    paths = [
        shutil.copy(data / "test/dots/00.png", tmp_path / f"<u>{i}.png")
        for i in range(4)
    ]
    evaluation_report.write_report(
        renamed, bvwc_jax.evaluate(renamed, paths, names), tmp_path / "r.html"
    )
    page = Page((tmp_path / "r.html").read_text("utf-8"))
    assert all(name in page.text for name in names)
    assert page.text.count("<u>") == 3  # One image under four labels: three mistakes.
    assert not {tag for tag, _ in page.tags} & {"script", "link", "u"}
    assert not any("onload" in attributes for _, attributes in page.tags)
    kinds = {
        our_attributes["src"].partition(";")[0]
        for tag, our_attributes in page.tags
        if tag == "img"
    }
    assert kinds == {"data:image/jpeg", "data:image/png"}


def test_a_patch_in_the_padding_lands_on_the_edge():
    boxes, parts = np.array([[0, 0, 8], [8, 0, 8]]), np.array([[1.0], [2.0]])
    why = Explanation("a", 3, 0, parts, parts, boxes, np.zeros((5, 8)))
    assert why.heatmap().sum(1) == pytest.approx([0.2, 0.2, 0.2, 0.2, 2.2])


def test_one_answer_for_every_image_gets_a_warning(model, data, caplog):
    bvwc_jax.evaluate(model, data)
    assert "same label" not in caplog.text
    biased = dataclasses.replace(model.head, bias=np.float32([9, 0, 0, 0]))
    bvwc_jax.evaluate(dataclasses.replace(model, classifier=biased), data)
    bvwc_jax.fit_classifier(np.ones((4, 3)), "aaab")
    assert caplog.text.count("every image the same label") == 2


def test_average_precision_says_which_it_is():
    dataset = bvwc_jax.Dataset.from_labels("xy", [["a", "b"], ["a"]])
    figures = bvwc_jax.compute_metrics(np.eye(2), dataset)
    assert "11-point" in figures["average_precision_method"]
    assert "11-point" in headlines(figures)[0][0]
