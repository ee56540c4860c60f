"""scikit-learn estimators. They need the extra: pip install ".[sklearn]"."""

from typing import Any, Self

import numpy as np
from ml_collections import ConfigDict
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import is_multilabel, type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d

from bvwc_jax.configs.loading import ConfigLike, get_config
from bvwc_jax.configs.presets import DEFAULT
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.core.errors import InputError, require
from bvwc_jax.core.types import ConfigValues
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.datasets.listing import Images, as_samples, list_images
from bvwc_jax.fitting import fit, fit_encoder

__all__ = ["VisualWordsClassifier", "VisualWordsTransformer"]


def _config(estimator: Any, **named: Any) -> ConfigDict:
    given = {"codebook.size": estimator.num_words} | named
    changes = {key: value for key, value in given.items() if value is not None}
    return get_config(estimator.config, {**(estimator.overrides or {}), **changes})


class _OfImages(BaseEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # A 2-d array is one image here, not a table with a row for each sample.
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags


def _listed(X: Images) -> list[Any]:
    if sparse.issparse(X):
        raise InputError("X must be images or their paths, not a sparse matrix.")
    return list_images(as_samples(X))


class VisualWordsTransformer(TransformerMixin, _OfImages):
    """Learns a vocabulary, and turns paths or image arrays into features.

    Args:
      config: What `get_config` takes. The bilevel presets need `y`, and so does
        choosing settings.
      num_words: If given, sets `codebook.size`.
      overrides: Other settings, by dotted key.
      seed: The random seed.

    Examples:
      >>> from bvwc_jax.sklearn import VisualWordsTransformer
      >>> transformer = VisualWordsTransformer("llc", num_words=48)
      >>> transformer.fit(bv.list_images("photos")).transform(["new/leaf.jpg"]).shape
      (1, 1008)
    """

    def __init__(
        self,
        config: ConfigLike = "bvwc",
        *,
        num_words: int | None = None,
        overrides: ConfigValues | None = None,
        seed: int = 0,
    ) -> None:
        self.config = config
        self.num_words = num_words
        self.overrides = overrides
        self.seed = seed

    def fit(self, X: Images, y: Any = None) -> Self:
        """Learns the vocabulary. `y` is labels, or a multi-label indicator matrix."""
        recipe = Recipe.of(config := _config(self))
        choose = recipe.choose
        chooses = choose.positions or choose.views or choose.weights
        if not (recipe.needs_labels or chooses or recipe.finetune.epochs):
            y = None  # It may be anything, such as the targets of a regression.
        elif y is not None and is_multilabel(y):
            marks = y if sparse.issparse(y) else np.asarray(y)
            y = sparse.lil_array(marks > 0).rows
        self.encoder_ = fit_encoder(_listed(X), y, config=config, seed=self.seed)
        self.diagnostics_ = self.encoder_.diagnostics
        return self

    def transform(self, X: Images) -> np.ndarray:
        """Returns the [n, width] features."""
        check_is_fitted(self)
        return self.encoder_.encode(_listed(X))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Returns a name for each column, such as `main_cell5_word12`.

        With VLAD and Fisher vectors, a last number counts within the word's block.
        """
        check_is_fitted(self)
        names = []
        for name, (channel, arrays) in self.encoder_.parts.items():
            words, width = arrays.words.shape
            block = channel.pooling.block_width(width)
            cells = channel.pooling.width(words, width) // (words * block)
            names += [
                f"{name}_cell{cell}_word{word}" + (f"_{index}" if block > 1 else "")
                for cell, word, index in np.ndindex(cells, words, block)
            ]
        return np.array(names, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _is_calibrated(estimator: "VisualWordsClassifier") -> bool:
    return get_config(estimator.config, estimator.overrides).classifier.calibrate


class VisualWordsClassifier(ClassifierMixin, _OfImages):
    """The whole pipeline, for one label an image. `model_` is the fitted `Model`.

    Args:
      config: What `get_config` takes.
      num_words: If given, sets `codebook.size`.
      C: If given, sets `classifier.c`.
      overrides: Other settings, by dotted key. `classifier.calibrate` adds
        `predict_proba`.
      seed: The random seed.

    Examples:
      >>> from bvwc_jax.sklearn import VisualWordsClassifier
      >>> dataset = bv.read_dataset("photos")
      >>> classifier = VisualWordsClassifier("bvwc").fit(dataset.images, dataset.labels)
      >>> classifier.predict(["new/leaf.jpg"]).tolist()
      [1]
    """

    def __init__(
        self,
        config: ConfigLike = DEFAULT,
        *,
        num_words: int | None = None,
        C: float | None = None,
        overrides: ConfigValues | None = None,
        seed: int = 0,
    ) -> None:
        self.config = config
        self.num_words = num_words
        self.C = C
        self.overrides = overrides
        self.seed = seed

    def fit(self, X: Images, y: Any) -> Self:
        """Trains on paths or image arrays."""
        config = _config(self, **{"classifier.c": self.C})
        if self.C is not None and config.classifier.c_grid:
            raise InputError("Give C, or classifier.c_grid to choose it, not both.")
        require(y is not None, "It requires y to be passed, but the target y is None.")
        y = column_or_1d(y, warn=True)
        if type_of_target(y, "y") == "continuous" and len(set(y)) == len(y):
            raise InputError("y is continuous, as in a regression. Give class labels.")
        self.classes_, labels = np.unique(y, return_inverse=True)
        names = self.classes_.tolist()
        given = [names[index] for index in labels]
        self.model_ = fit(_listed(X), given, config=config, seed=self.seed)
        # The model spells accents in one way, which can change the order.
        self._columns = Dataset.from_labels(names, names).labels
        return self

    def decision_function(self, X: Images) -> np.ndarray:
        """Returns [n, classes] scores; with two classes, [n] for the second."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Images) -> np.ndarray:
        """Returns each image's best class."""
        best = self._scores(X).argmax(1)
        return self.classes_[best]

    @available_if(_is_calibrated)
    def predict_proba(self, X: Images) -> np.ndarray:
        """Returns [n, classes] probabilities, calibrated on held-out folds."""
        check_is_fitted(self)
        return self.model_.predict_proba(_listed(X))[:, self._columns]

    def _scores(self, X: Images) -> np.ndarray:
        check_is_fitted(self)
        return self.model_.scores(_listed(X))[:, self._columns]
