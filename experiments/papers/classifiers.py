"""Classifiers that some rows of a table train in place of the usual one."""

from typing import Any

import numpy as np
from ml_collections import ConfigDict

import bvwc_jax
from bvwc_jax import Dataset
from experiments.settings import Peer

# The features are in memory, so their solver need not stream them.
_IN_MEMORY = {"runtime.memory_gb": 1e6}


def classifier_for(config: ConfigDict, peer: Peer | None) -> Any:
    """What `run_splits` takes in `classifiers`, or None for the usual one."""

    def of_peer(features: np.ndarray, train: Dataset, config: Any, _: int) -> Any:
        c = config.classifier.c
        return peer and peer(features, train.labels, c), {"c": c}

    linear = config.classifier.kernel == "linear" and config.classifier.c_grid
    unscaled = config.pooling.normalization != "l2"
    return of_peer if peer else with_gain if linear and unscaled else None


def with_gain(features: np.ndarray, train: Dataset, config: Any, seed: int) -> Any:
    """Scales all features by one factor, so that a grid of C suits every norm alike.

    Features that sum to 1 are so short that a linear SVM would need a C near a million,
    at which float32 cannot solve it.
    """
    gain = (float(np.einsum("nd,nd->n", features, features).mean()) or 1) ** -0.5
    config = bvwc_jax.get_config(config, _IN_MEMORY)
    ours = bvwc_jax.fit_classifier(features * gain, train, config=config, seed=seed)
    return lambda x: ours.scores(x * gain), ours.diagnostics | {"gain": gain}
