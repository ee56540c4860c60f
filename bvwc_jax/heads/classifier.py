"""The one-vs-rest classifier that training with labels gives."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from bvwc_jax.core.errors import require
from bvwc_jax.core.numerics import matmul, safe_divide
from bvwc_jax.core.settings import STATIC
from bvwc_jax.core.types import AnyArray
from bvwc_jax.heads.calibration import probabilities
from bvwc_jax.heads.head import Head
from bvwc_jax.heads.kernels import ADDITIVE, LINEAR, kernel_matrix


class Classifier(Head):
    """A linear or kernel classifier, fitted as an SVM or by least squares.

    With a nonlinear kernel, its `weights` are [support, classes].

    Attributes:
      kernel: Its name.
      support: With a nonlinear kernel, the training features.
      calibration: The (slope, offset) that turns scores into probabilities.
      offsets: [classes] what thresholds have added to the bias.
    """

    name = "classifier"
    # Light and focus vary harmlessly, so the pixel statistics count only when extreme.
    leeway = (0, 0, 0, 0, 1.5, 1.5, 1.5, 1)

    kernel: str = dataclasses.field(default=LINEAR, metadata=STATIC)
    support: Any = None
    calibration: Any = None
    offsets: Any = None

    def margins(self, features: Array) -> Array:
        if self.support is not None:
            features = kernel_matrix(features, self.support, kernel=self.kernel)
        return super().margins(features)

    def element_weights(self, feature: Array, column: int) -> Array:
        weights = super().element_weights(feature, column)
        if self.support is None:
            return weights
        terms = ADDITIVE[self.kernel](feature, self.support)
        return safe_divide(matmul(weights, terms), feature)

    def _without_thresholds(self, scores: AnyArray) -> Any:
        return scores if self.offsets is None else scores - self.offsets

    def uncertainty(self, margins: AnyArray) -> AnyArray:
        plain = self._without_thresholds(margins)
        # With several labels, a clearly negative score is also a confident answer.
        return -abs(plain).min(-1) if self.multilabel else -plain.max(-1)

    def probabilities(self, scores: AnyArray) -> Array | None:
        if self.calibration is None:
            return None
        plain = self._without_thresholds(scores)
        return probabilities(plain, self.calibration, multilabel=self.multilabel)

    def match(
        self, classes: Sequence[Any], targets: np.ndarray, good: Any = None
    ) -> tuple[np.ndarray, list[int | None]]:
        require(
            good is None,
            "Naming the good class is for a model trained on good images alone.",
        )
        # Names also match as text, so a folder named 3 is the class 3.
        column_of = {
            x: c for c, name in enumerate(self.classes) for x in (str(name), name)
        }
        columns = [column_of.get(name, column_of.get(str(name))) for name in classes]
        matched = np.full((len(targets), len(self.classes)), -1, np.int8)
        for column, given in zip(columns, targets.T, strict=True):
            if column is not None:
                matched[:, column] = given
        return matched, columns

    def configured(self, values: Any) -> Self:
        return dataclasses.replace(self, kernel=values["classifier.kernel"])

    def about(self) -> dict[str, Any]:
        arrays = {"calibration": self.calibration, "offsets": self.offsets}
        return super().about() | jax.tree.map(lambda x: x.tolist(), arrays)


class FittedClassifier(NamedTuple):
    """A classifier, with the diagnostics of its fit."""

    classifier: Classifier
    diagnostics: dict[str, Any]

    @property
    def classes(self) -> tuple[Any, ...]:
        """The names, in the order of the scores."""
        return self.classifier.classes

    def scores(self, features: Any) -> np.ndarray:
        """Returns the [n, classes] scores of [n, width] features."""
        # Not NumPy's product: its idle threads would spin against the encoder's.
        return np.asarray(_margins(self.classifier, features))


_margins = jax.jit(Classifier.margins)
