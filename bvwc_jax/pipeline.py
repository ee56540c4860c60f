"""Where pickles of format version 1 look for their classes."""

import sys
from typing import Any

from bvwc_jax.classifiers.classifier import Classifier as Classifier
from bvwc_jax.coding.vocabulary import Vocabulary as Vocabulary
from bvwc_jax.models.encoder import from_config
from bvwc_jax.models.model import Model as Model


class Encoder:
    """It was a tuple of a config and a vocabulary."""

    def __new__(cls, config: Any, vocabulary: Vocabulary) -> Any:
        return from_config(config, vocabulary)


for _name in ("channel", "classifier", "encode", "model"):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]
