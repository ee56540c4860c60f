"""The classes and functions that the pickles of earlier releases refer to.

`bvwc_jax/__init__.py` maps the former module names to this one. A pickle of format 1 is
converted like a file of that format. Later pickles hold a file's content.
"""

import dataclasses
from typing import Any

import numpy as np

from bvwc_jax.coding.vocabulary import Vocabulary as Vocabulary
from bvwc_jax.core.errors import InputError as InputError
from bvwc_jax.datasets.dataset import Dataset as Dataset
from bvwc_jax.encoder.names import named_arrays
from bvwc_jax.heads import classifier as today
from bvwc_jax.heads.anomaly_map import AnomalyMapHead
from bvwc_jax.heads.dual import Svm as Svm
from bvwc_jax.model import encoder, model, model_file
from bvwc_jax.neighbors.cells import Shortlists as Shortlists
from bvwc_jax.neighbors.result import Neighbors as Neighbors

encoder_from_bytes = unpickle_encoder = encoder.encoder_from_bytes
model_from_bytes = unpickle_model = model.model_from_bytes
Mapper = AnomalyMapHead
_ARRAYS = ("weights", "bias", "support", "calibration")


def _version_1(
    config: Any, vocabulary: Vocabulary, head: Any = None, **rest: Any
) -> Any:
    header = {"version": 1, "config": config.to_dict(), "diagnostics": {}} | rest
    arrays = named_arrays(vocabulary) | {
        array: getattr(head, array, None) for array in _ARRAYS
    }
    arrays["training_hashes"] = np.array(list(header.pop("training_hashes", ())), "S")
    arrays = {name: array for name, array in arrays.items() if array is not None}
    return model.opened(model_file.from_parts(header, arrays))


class Classifier:
    def __new__(cls, *arrays: Any) -> Any:
        named = dict(zip(_ARRAYS, arrays, strict=True))
        return today.Classifier(classes=tuple(range(len(named["bias"]))), **named)


class FittedClassifier:
    def __new__(cls, head: Any, classes: Any, kernel: str, diagnostics: Any) -> Any:
        head = dataclasses.replace(head, classes=classes, kernel=kernel)
        return today.FittedClassifier(head, diagnostics)


class Encoder:
    def __new__(cls, config: Any, vocabulary: Vocabulary) -> Any:
        return _version_1(config, vocabulary)


class Model:
    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickle has already handed this object out, so it must become the model.
        vars(self).update(vars(_version_1(head=state.pop("classifier"), **state)))
        self.__class__ = model.Model  # type: ignore[assignment]
