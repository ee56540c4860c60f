"""A trained model."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.classifiers.calibration import probabilities
from bvwc_jax.configs.channels import channel_configs
from bvwc_jax.configs.loading import ConfigLike, get_config
from bvwc_jax.data.dataset import Label
from bvwc_jax.data.folders import Images, list_images
from bvwc_jax.data.images import ImageSource
from bvwc_jax.errors import InputError
from bvwc_jax.files import PathLike
from bvwc_jax.pipeline import model_file
from bvwc_jax.pipeline.channel import Vocabulary
from bvwc_jax.pipeline.classifier import Classifier
from bvwc_jax.pipeline.codebook_file import with_codebook
from bvwc_jax.pipeline.encode import Encoder
from bvwc_jax.pipeline.encode import encode as stream_features
from bvwc_jax.pipeline.features import collect
from bvwc_jax.pipeline.scan import scan

_SCORING_BATCH = 32


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """All that prediction needs. `fit` and `load` make one.

    Its methods take one image, a stack of arrays, a folder, or a list of paths and
    arrays, and give one row for each image.

    Attributes:
      config: The settings, with the values that training adjusted or chose.
      classes: The class names, in the order of the scores.
      vocabulary: The words and what else coding needs, for each channel.
      classifier: The SVMs' weights and bias.
      multilabel: Whether an image can have any number of classes.
      training_hashes: Of the training images' pixels.
      diagnostics: Objectives, convergence and skipped images.
    """

    config: ConfigDict
    classes: tuple[Label, ...]
    vocabulary: Vocabulary
    classifier: Classifier
    multilabel: bool
    training_hashes: frozenset[str]
    diagnostics: dict[str, Any]

    def __repr__(self) -> str:
        return f"Model({len(self.classes)} classes; {self.summary})"

    @property
    def summary(self) -> str:
        """Each channel in a few words."""
        return "; ".join(
            f"{each.descriptor.kind}, {each.codebook.size:,} {each.codebook.method} "
            f"words, {each.coding.method} coding, {each.pooling.method} pooling"
            for each in channel_configs(self.config).values()
        )

    def encode(self, images: Images) -> np.ndarray:
        """The [n, width] pooled features."""
        return encode_images(images, Encoder(self.config, self.vocabulary))

    def scores(self, images: Images) -> np.ndarray:
        """The [n, classes] SVM scores, which are not probabilities."""
        return score_scanned(self, scan(list_images(images), self.config).images)

    def predict(self, images: Images) -> list[Any]:
        """Each image's best class; if multi-label, the classes that score above 0."""
        scores = self.scores(images)
        if self.multilabel:
            return [list(itertools.compress(self.classes, row > 0)) for row in scores]
        return [self.classes[index] for index in scores.argmax(1)]

    def predict_proba(self, images: Images) -> np.ndarray:
        """The [n, classes] probabilities, if trained with `classifier.calibrate`."""
        if self.classifier.calibration is None:
            raise InputError(
                "This model gives scores, not probabilities. Train with "
                "classifier.calibrate=true."
            )
        return calibrated(self, self.scores(images))

    def save(self, path: PathLike) -> None:
        """Writes one .npz file, whole or not at all."""
        model_file.write(path, vars(self))


def load(path: PathLike) -> Model:
    """Reads a file that `Model.save` or `bvwc train` wrote."""
    return Model(**model_file.read(path))


def encode(
    images: Images, codebook: PathLike | np.ndarray, *, config: ConfigLike = "llc"
) -> np.ndarray:
    """The [n, width] features of images under a ready codebook, without training.

    Args:
      images: What `Model.encode` takes.
      codebook: [words, 128] words, or their .npy or .mat file.
      config: What `get_config` takes.
    """
    return encode_images(images, codebook_encoder(codebook, config))


def codebook_encoder(codebook: PathLike | np.ndarray, config: ConfigLike) -> Encoder:
    """The encoder of a ready codebook."""
    resolved, words = with_codebook(get_config(config), codebook)
    if resolved.coding.method == "llc_exact" and not resolved.coding.sigma:
        raise InputError("Without training, llc_exact needs coding.sigma; try 0.3.")
    return Encoder(resolved, Vocabulary(words))


def encode_images(images: Images, encoder: Encoder) -> np.ndarray:
    """Checks all the images, then gives their features."""
    found = scan(list_images(images), encoder.config).images
    return collect(stream_features(found, encoder), len(found), encoder.width)


def score_scanned(model: Model, images: Sequence[ImageSource]) -> np.ndarray:
    """Scores images that are known to be readable, holding few features at a time."""
    encoder = Encoder(model.config, model.vocabulary)
    classifier = jax.device_put(model.classifier)
    features: Iterator[np.ndarray] = stream_features(images, encoder)
    batch = np.zeros((_SCORING_BATCH, encoder.width), np.float32)
    scores = np.empty((len(images), len(model.classes)), np.float32)
    for row, feature in enumerate(features):
        filled = row % _SCORING_BATCH + 1
        batch[filled - 1] = feature
        if filled == _SCORING_BATCH or row + 1 == len(images):
            found = classifier.scores(batch, model.config.classifier.kernel)
            scores[row + 1 - filled : row + 1] = found[:filled]
    return scores


def calibrated(model: Model, scores: np.ndarray) -> np.ndarray:
    """The probabilities that a calibrated model gives to these scores."""
    calibration = model.classifier.calibration
    return np.asarray(probabilities(scores, calibration, multilabel=model.multilabel))
