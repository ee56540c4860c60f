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

from bvwc_jax import InputError
from bvwc_jax.sklearn import VisualWordsClassifier, VisualWordsTransformer
from tests.helpers import SMALL, textures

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
