import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import label_binarize
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

from bvwc_jax import InputError
from bvwc_jax.sklearn import VisualWordsClassifier, VisualWordsTransformer
from tests.helpers import ROOT, SMALL, released, textures

IMAGES, LABELS = textures(8, 0)


def test_grid_search_and_pickle():
    search = GridSearchCV(
        VisualWordsClassifier(overrides=SMALL), {"C": [0.5, 10]}, cv=2
    )
    best = search.fit(IMAGES, LABELS).best_estimator_
    assert search.best_score_ > 0.7
    assert best.model_.config.classifier.c == search.best_params_["C"]
    assert pickle.loads(pickle.dumps(best)).predict(IMAGES).tolist() == LABELS
    assert not hasattr(best, "predict_proba")
    with pytest.raises(NotFittedError):
        clone(best).predict(IMAGES)


def test_transformer_in_a_pipeline():
    pipeline = make_pipeline(VisualWordsTransformer(overrides=SMALL), LinearSVC(C=10))
    assert cross_val_score(pipeline, IMAGES, LABELS, cv=2).mean() > 0.7
    unlabelled = VisualWordsTransformer("vq", overrides=SMALL).fit_transform(IMAGES)
    assert unlabelled.shape == (24, 48 * 21)


def test_two_classes_on_a_stack_with_probabilities():
    stack, labels = np.stack([x[:90, :90] for x in IMAGES[:16]]), np.repeat([7, 3], 8)
    classifier = VisualWordsClassifier(
        overrides={**SMALL, "classifier.calibrate": True}
    )
    classifier.fit(stack, labels)
    np.testing.assert_array_equal(classifier.decision_function(stack) > 0, labels == 7)
    np.testing.assert_array_equal(
        classifier.predict_proba(stack)[:, 1] > 0.5, labels == 7
    )


def test_transformer_takes_an_indicator_matrix_and_ignores_what_it_does_not_need():
    def words(preset, y):
        fitted = VisualWordsTransformer(preset, overrides=SMALL).fit(IMAGES, y)
        return fitted.encoder_.vocabulary.words

    matrix = label_binarize(LABELS, classes=sorted(set(LABELS)))
    for y in (matrix, matrix.tolist(), sparse.csr_array(matrix)):
        np.testing.assert_array_equal(words("bvwc", y), words("bvwc", LABELS))
    np.testing.assert_array_equal(words("vq", np.ones((24, 2))), words("vq", None))


def test_c_is_given_or_chosen_but_not_both():
    classifier = VisualWordsClassifier(C=3, overrides={"classifier.c_grid": (1, 10)})
    with pytest.raises(InputError, match="not both"):
        classifier.fit(IMAGES, LABELS)


def test_features_have_names():
    transformer = VisualWordsTransformer("vq", overrides=SMALL)
    with pytest.raises(NotFittedError):
        transformer.get_feature_names_out()
    names = make_pipeline(transformer.fit(IMAGES)).get_feature_names_out()
    assert len(set(names)) == transformer.transform(IMAGES[0]).shape[1]
    assert names[5 * 48 + 12] == "main_cell5_word12"
    transformer.encoder_ = (encoder := released("accurate").encoder)
    names = transformer.get_feature_names_out()
    assert (len(set(names)), names[65]) == (encoder.width, "main_cell0_word1_1")


def as_images(estimator, table, fitting=False):
    """Draws each row of scikit-learn's tables as stripes of that contrast."""
    if sparse.issparse(table) or np.asarray(table).ndim != 2:
        return table
    rows, waves = np.asarray(table), np.sin(np.indices((24, 24)))
    if fitting:
        estimator._columns_drawn = rows.shape[1]
    # Two long checks would stop here, at the one part of them that is about tables.
    if rows.shape[1] != getattr(estimator, "_columns_drawn", rows.shape[1]):
        raise ValueError("The table has another width.")
    with np.errstate(invalid="ignore"):
        gains = rows[:, [0, -1]] / (1 + abs(rows[:, [0, -1]])) + 1
    return list(0.5 + 0.01 * np.tensordot(gains, waves, 1))


class Classifier(VisualWordsClassifier):
    def __sklearn_tags__(self):
        return with_tables(super().__sklearn_tags__())

    def fit(self, X, y):
        return super().fit(as_images(self, X, fitting=True), y)

    def _scores(self, X):
        return super()._scores(as_images(self, X))


class Transformer(VisualWordsTransformer):
    def __sklearn_tags__(self):
        return with_tables(super().__sklearn_tags__())

    def fit(self, X, y=None):
        return super().fit(as_images(self, X, fitting=True), y)

    def transform(self, X):
        return super().transform(as_images(self, X))


def with_tables(tags):
    tags.input_tags.two_d_array = True
    return tags


TINY = {
    "descriptor.patch_sizes": 16,
    "codebook.samples": 36,
    "codebook.samples_per_image": 1,
    "pooling.grids": 1,
    "coding.theta": 50,
}
# docs/reference/api.md explains why these do not apply to images.
NOT_FOR_IMAGES = {
    "check_dtype_object",
    "check_estimators_empty_data_messages",
    "check_fit2d_predict1d",
    "check_n_features_in",
    "check_n_features_in_after_fitting",
}


@pytest.mark.parametrize("kind", [Classifier, Transformer])
@pytest.mark.slow
def test_scikit_learns_checks(kind):
    check_estimator(kind.__bases__[0](), on_skip=None)
    results = check_estimator(
        kind("lsac", num_words=12, overrides=TINY), on_fail=None, on_skip=None
    )
    failed = {
        x["check_name"]: x["exception"] for x in results if x["status"] == "failed"
    }
    assert {name: x for name, x in failed.items() if name not in NOT_FOR_IMAGES} == {}
    assert failed.keys() == NOT_FOR_IMAGES
    assert sum(x["status"] == "passed" for x in results) >= 40
    assert all(
        f"`{name}`" in (ROOT / "docs/reference/api.md").read_text("utf-8")
        for name in failed
    )
