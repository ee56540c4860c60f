"""A trained classifier's arrays, and its scores."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.classifiers.kernels import ADDITIVE, LINEAR, kernel_matrix
from bvwc_jax.numerics import as_float, matmul, safe_divide


class Classifier(NamedTuple):
    """One-vs-rest SVMs.

    Attributes:
      weights: [feature width, classes], or with a kernel [support, classes].
      bias: [classes].
      support: With a nonlinear kernel, the training features.
      calibration: The (slope, offset) that turns scores into probabilities.
    """

    weights: Any
    bias: Any
    support: Any = None
    calibration: Any = None

    def scores(self, features: Any, kernel: str) -> np.ndarray:
        """Returns the [n, classes] scores of [n, width] features, on the host."""
        # Not NumPy's product: its idle threads would spin against the encoder's.
        return np.asarray(classify(self, features, kernel))


@functools.partial(jax.jit, static_argnames="kernel")
def classify(classifier: Classifier, features: Array, kernel: str) -> Array:
    """The [n, classes] scores of [n, width] features."""
    if classifier.support is not None:
        features = kernel_matrix(features, classifier.support, kernel=kernel)
    return matmul(as_float(features), classifier.weights) + classifier.bias


@functools.partial(jax.jit, static_argnames="kernel")
def element_weights(
    classifier: Classifier, feature: Array, index: int, kernel: str
) -> Array:
    """What each element of one feature is multiplied by in a class's score."""
    weights = jnp.asarray(classifier.weights)[:, index]
    if kernel == LINEAR:
        return weights
    return safe_divide(
        matmul(weights, ADDITIVE[kernel](feature, classifier.support)), feature
    )
