"""scikit-learn estimators. They need the extra: pip install "bvwc_jax[sklearn]"."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import is_multilabel
from sklearn.utils.validation import check_is_fitted, column_or_1d

from bvwc_jax.configs.loading import ConfigLike, get_config
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.folders import Images, list_images
from bvwc_jax.errors import InputError
from bvwc_jax.pipeline.fit import check_seed, fit
from bvwc_jax.pipeline.learn import has_bilevel_codebook, learn_encoder, uses_labels
from bvwc_jax.pipeline.model import encode_images
from bvwc_jax.pipeline.scan import scan
from bvwc_jax.pipeline.stages import Stages

__all__ = ["VisualWordsClassifier", "VisualWordsTransformer"]


def _given(overrides: Mapping[str, Any] | None, **named: Any) -> dict[str, Any]:
    chosen = {key.replace("__", "."): v for key, v in named.items() if v is not None}
    return {**(overrides or {}), **chosen}


class VisualWordsTransformer(TransformerMixin, BaseEstimator):
    """Learns a vocabulary, and turns paths or image arrays into features.

    Args:
      config: What `get_config` takes. The bilevel presets need `y`, and so does
        choosing settings.
      num_words: If given, sets `codebook.size`.
      overrides: Other settings, by dotted key.
      seed: Fixes the result.
    """

    def __init__(
        self,
        config: ConfigLike = "bvwc",
        *,
        num_words: int | None = None,
        overrides: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        self.config = config
        self.num_words = num_words
        self.overrides = overrides
        self.seed = seed

    def fit(self, X: Images, y: Any = None) -> Self:
        """Learns the vocabulary. `y` is labels, or a multi-label indicator matrix."""
        check_seed(self.seed)
        config = get_config(
            self.config, _given(self.overrides, codebook__size=self.num_words)
        )
        if y is None and has_bilevel_codebook(config):
            raise InputError(
                "A bilevel codebook needs labels. Give y, or use lsac or llc."
            )
        found = scan(list_images(X), config)
        if y is None or not uses_labels(config):
            y = [0] * len(found.images)
        elif is_multilabel(y):
            y = sparse.lil_array(
                y > 0 if sparse.issparse(y) else np.asarray(y) > 0
            ).rows
        dataset = Dataset.from_labels(found.images, y)
        self.encoder_, self.diagnostics_, *_ = learn_encoder(
            dataset, found, config, self.seed, Stages()
        )
        return self

    def transform(self, X: Images) -> np.ndarray:
        """The [n, width] features."""
        check_is_fitted(self)
        return encode_images(X, self.encoder_)


def _is_calibrated(estimator: "VisualWordsClassifier") -> bool:
    return get_config(estimator.config, estimator.overrides).classifier.calibrate


class VisualWordsClassifier(ClassifierMixin, BaseEstimator):
    """The whole pipeline, for one label an image. `model_` is the fitted `Model`.

    Args:
      config: What `get_config` takes.
      num_words: If given, sets `codebook.size`.
      C: If given, sets `classifier.c`.
      overrides: Other settings, by dotted key. `classifier.calibrate` adds
        `predict_proba`.
      seed: Fixes the result.
    """

    def __init__(
        self,
        config: ConfigLike = "bvwc",
        *,
        num_words: int | None = None,
        C: float | None = None,
        overrides: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        self.config = config
        self.num_words = num_words
        self.C = C
        self.overrides = overrides
        self.seed = seed

    def fit(self, X: Images, y: Any) -> Self:
        """Trains on paths or image arrays."""
        changes = _given(
            self.overrides, codebook__size=self.num_words, classifier__c=self.C
        )
        config = get_config(self.config, changes)
        if self.C is not None and config.classifier.c_grid:
            raise InputError("Give C, or classifier.c_grid to choose it, not both.")
        self.classes_, labels = np.unique(column_or_1d(y), return_inverse=True)
        names = self.classes_.tolist()
        self.model_ = fit(X, [names[i] for i in labels], config=config, seed=self.seed)
        # The model spells accents in one way, which can change the order.
        spelled = Dataset.from_labels(names, names)
        self._columns = spelled.labels
        return self

    def decision_function(self, X: Images) -> np.ndarray:
        """[n, classes] scores; with two classes, [n] in favour of the second."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Images) -> np.ndarray:
        """Each image's best class."""
        best = self._scores(X).argmax(1)
        return self.classes_[best]

    @available_if(_is_calibrated)
    def predict_proba(self, X: Images) -> np.ndarray:
        """[n, classes] probabilities, calibrated on held-out folds."""
        check_is_fitted(self)
        return self.model_.predict_proba(X)[:, self._columns]

    def _scores(self, X: Images) -> np.ndarray:
        check_is_fitted(self)
        return self.model_.scores(X)[:, self._columns]
