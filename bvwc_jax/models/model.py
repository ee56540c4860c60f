"""A trained model."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Generator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from bvwc_jax.classifiers.calibration import probabilities
from bvwc_jax.classifiers.classifier import Classifier, classify
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.data.dataset import Label
from bvwc_jax.data.images import ImageSource
from bvwc_jax.data.walk import Images, list_images
from bvwc_jax.encoder.summary import Summary
from bvwc_jax.errors import InputError
from bvwc_jax.files import PathLike
from bvwc_jax.models import model_file
from bvwc_jax.models.encoder import Encoder, from_config, scan_for, with_record
from bvwc_jax.models.model_file import Head
from bvwc_jax.models.novelty import Reference, doubt, summarize_images
from bvwc_jax.numerics import aligned_zeros
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.features import collect
from bvwc_jax.runtime.plan import encode_images
from bvwc_jax.runtime.scan import Inspection, Scan

NORMAL_CLASSES = ("anomalous", "normal")

_SCORING_BATCH = 32


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class Model:
    """An encoder and a classifier. `fit` and `load` make one.

    It is a pytree that can be called: `model(pixels)` works under `jit`, `vmap`,
    `grad` and `jax.export`. Its other methods take one image, a stack of arrays, a
    folder, or a list of paths and arrays, and give one row for each image.

    `dataclasses.replace` makes a copy with another `encoder`, or other attributes.

    Attributes:
      encoder: The `Encoder`.
      config: The settings, with what training adjusted or chose.
      classes: The class names, in the order of the scores.
      vocabulary: The encoder's arrays.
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

    def __init__(
        self,
        config: ConfigDict,
        classes: tuple[Label, ...],
        vocabulary: Vocabulary,
        classifier: Classifier,
        multilabel: bool,
        training_hashes: frozenset[str],
        diagnostics: dict[str, Any],
        *,
        encoder: Encoder | None = None,
    ) -> None:
        encoder = encoder or from_config(config, vocabulary)
        record = dataclasses.replace(
            encoder.record,
            diagnostics=diagnostics,
            training_hashes=frozenset(training_hashes),
        )
        head = Head(classifier, tuple(classes), multilabel, config.classifier.kernel)
        vars(self).update(vars(assemble(with_record(encoder, record), head)))

    def __call__(self, pixels: Any) -> Array:
        """Returns the [classes] scores of one image. `pixels` is as for `Encoder`."""
        return classify(self.classifier, self.encoder(pixels)[None], self.kernel)[0]

    def __repr__(self) -> str:
        return f"Model({len(self.classes)} classes; {self.summary})"

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds the file format, and so outlives this class's fields.
        return unpickle_model, (model_file.to_bytes(*self._stored),)

    def __setstate__(self, state: dict[str, Any]) -> None:
        Model.__init__(self, **state)  # A pickle of format version 1.

    def tree_flatten_with_keys(self) -> tuple[Any, Any]:
        key = jax.tree_util.GetAttrKey
        children = (key("encoder"), self.encoder), (key("classifier"), self.classifier)
        return children, (self.classes, self.multilabel, self.kernel)

    @classmethod
    def tree_unflatten(cls, static: Any, children: Any) -> "Model":
        encoder, classifier = children
        return assemble(encoder, Head(classifier, *static))

    @property
    def encoder(self) -> Encoder:
        """All that comes before the classifier."""
        encoder = vars(self)["_encoder"]
        # Assigning to `model.config` is a short form of replacing it.
        if isinstance(encoder, Encoder) and encoder.record.edited:
            return dataclasses.replace(self).encoder
        return encoder

    @property
    def kernel(self) -> str:
        """The classifier's kernel."""
        return vars(self)["_kernel"]

    @property
    def normal_only(self) -> bool:
        """Whether it learned from good images alone. Then the first score counts."""
        return "normal_classes" in self.diagnostics

    @property
    def summary(self) -> str:
        """Each channel in a few words."""
        return self.encoder.summary

    @property
    def _stored(self) -> tuple[Any, ...]:
        head = Head(self.classifier, self.classes, self.multilabel, self.kernel)
        return self.encoder, self.encoder.record, head

    def encode(self, images: Images) -> np.ndarray:
        """Returns the [n, width] pooled features."""
        return self.encoder.encode(images)

    def scores(self, images: Images) -> np.ndarray:
        """Returns the [n, classes] SVM scores, which are not probabilities."""
        return score_images(self, list_images(images))[1]

    def predict(self, images: Images, *, unknown: float | None = None) -> list[Any]:
        """Returns each image's best class; if multi-label, all that score above 0.

        With `unknown`, the most novel images get None: as many that this share of
        those of the known kinds do.
        """
        if unknown is None:
            return self._labels(self.scores(images))
        limit = reference_of(self).limit(unknown)
        _, scores, novelty = judge_images(self, list_images(images))
        pairs = zip(self._labels(scores), novelty, strict=True)
        return [None if own > limit else label for label, own in pairs]

    def _labels(self, scores: np.ndarray) -> list[Any]:
        if self.multilabel:
            return [list(itertools.compress(self.classes, row > 0)) for row in scores]
        return [self.classes[index] for index in scores.argmax(1)]

    def novelty(self, images: Images) -> np.ndarray:
        """Returns [n] how unlike the training images each is. Higher is stranger."""
        return judge_images(self, list_images(images))[2]

    def predict_proba(self, images: Images) -> np.ndarray:
        """Returns [n, classes] probabilities, if `classifier.calibrate` was set."""
        if self.classifier.calibration is None:
            raise InputError(
                "This model gives scores, not probabilities. Train with "
                "classifier.calibrate=true."
            )
        return calibrated(self, self.scores(images))

    def save(self, path: PathLike) -> None:
        """Writes one .npz file, whole or not at all."""
        model_file.write(path, *self._stored)


def assemble(encoder: Encoder, head: Head) -> Model:
    """The model of these parts."""
    model = object.__new__(Model)
    vars(model).update(
        _encoder=encoder,
        _kernel=head.kernel,
        classes=head.classes,
        classifier=head.classifier,
        multilabel=head.multilabel,
    )
    if isinstance(encoder, Encoder):  # JAX also builds pytrees of placeholders.
        vars(model).update(
            config=encoder.config,
            vocabulary=encoder.vocabulary,
            training_hashes=encoder.record.training_hashes,
            diagnostics=encoder.diagnostics,
        )
    return model


def _open(stored: model_file.Stored) -> Any:
    encoder = with_record(stored.encoder, stored.record)
    return assemble(encoder, stored.head) if stored.head else encoder


def load(path: PathLike) -> Any:
    """Returns the `Model` or the `Encoder` that a file holds."""
    return _open(model_file.read(path))


def unpickle_model(data: bytes) -> Model:
    """Pickles name this function, so it must stay."""
    return _open(model_file.from_bytes(data))


def load_model(path: PathLike) -> Model:
    """As `load`, where an encoder will not do."""
    if not isinstance(model := load(path), Model):
        raise InputError(
            f"{path} is an encoder, with no classifier. To add one: bvwc train "
            f"--encoder={path} --data=... --model=..."
        )
    return model


def check_model(model: Any) -> None:
    """Fails for an encoder, which `load` can also give."""
    if not isinstance(model, Model):
        raise InputError(
            f"This needs a Model, not {type(model).__name__}. To give an encoder a "
            "classifier: fit(images, encoder=encoder)."
        )


def as_encoder(source: Encoder | Model | PathLike) -> Encoder:
    """An encoder, a model's, or that in the file of either."""
    if isinstance(source, str | os.PathLike):
        source = load(source)
    if not isinstance(source, Encoder | Model):
        raise InputError(f"Expected an encoder, a model or a file, not {source!r}.")
    return source.encoder if isinstance(source, Model) else source


def score_images(
    model: Model,
    images: Sequence[ImageSource],
    skip_unreadable: bool = False,
    hashed: bool = False,
) -> tuple[Scan, np.ndarray]:
    """Checks images, and scores the readable ones. `hashed` asks for their hashes."""
    encoder = model.encoder
    if model.normal_only and "novelty" in encoder.record.kept:
        return judge_images(model, images, skip_unreadable)[:2]
    channel = encoder.structure[0][1]
    if len(encoder.structure) * len(channel.moves) > 1 or not channel.coder.nearest:
        # Before slow work, a fault must be known at once.
        scanned = scan_for(encoder, images, skip_unreadable)
        return scanned, score_scanned(model, scanned.images)
    inspection = Inspection(images, encoder.framing, encoder.record.runtime, hashed)
    scores = np.empty((len(images), len(model.classes)), np.float32)
    with contextlib.closing(_each_score(model, inspection)) as stream:
        for row, own in enumerate(stream):
            scores[row] = own
            if inspection.results[row].fault and not skip_unreadable:
                break
    scanned = inspection.finish(skip_unreadable)
    return scanned, scores[scanned.rows]


def score_scanned(model: Model, images: Sequence[ImageSource]) -> np.ndarray:
    """Scores images that are known to be readable."""
    return collect(_each_score(model, images), len(images), len(model.classes))


def reference_of(model: Model) -> Reference:
    """What the model's novelty is measured against."""
    if not (arrays := model.encoder.record.kept_arrays("novelty")):
        raise InputError(
            "This model cannot tell novelty: it is from an earlier release, or had "
            "keep.novelty=false. Train it again; with --encoder, that is quick."
        )
    return Reference.from_arrays(arrays)


def judge_images(
    model: Model, images: Sequence[ImageSource], skip_unreadable: bool = False
) -> tuple[Scan, np.ndarray, np.ndarray]:
    """As `score_images`, with each readable image's novelty too."""
    reference, classifier = reference_of(model), jax.device_put(model.classifier)
    scanned = scan_for(model.encoder, images, skip_unreadable)
    stream = summarize_images(model.encoder, scanned.images, features=True)
    batch, scores, novelty = aligned_zeros(_SCORING_BATCH, model.encoder.width), [], []
    while part := list(itertools.islice(stream, _SCORING_BATCH)):
        features, summaries = zip(*part, strict=True)
        batch[: len(part)] = features
        scores.append(classifier.scores(batch, model.kernel)[: len(part)])
        stacked = Summary(*map(np.stack, zip(*summaries, strict=True)))
        plain = _without_offsets(model, scores[-1])
        doubts = doubt(plain, model.normal_only, model.multilabel)
        novelty.append(reference.novelty(stacked, doubts))
    joined, novelties = np.concatenate(scores), np.concatenate(novelty)
    if model.normal_only:  # A blank frame has no strange patch, and yet is not good.
        joined[:, 0] = np.maximum(joined[:, 0], novelties - reference.far_out)
    return scanned, joined, novelties


def _without_offsets(model: Model, scores: np.ndarray) -> np.ndarray:
    return scores - np.float32(model.diagnostics.get("offsets", 0))


def _score(feature: Array, classifier: Classifier, kernel: str) -> Array:
    return classify(classifier, feature[None], kernel)[0]


def _each_score(
    model: Model, images: Sequence[ImageSource]
) -> Generator[np.ndarray, None, None]:
    encoder, classifier = model.encoder, jax.device_put(model.classifier)
    runtime = encoder.record.runtime
    if not parallel.on_cpu():  # There the features need never leave the device.
        last = _score, classifier, model.kernel
        yield from encode_images(images, encoder, runtime, last)
        return
    batch = aligned_zeros(_SCORING_BATCH, encoder.width)
    for row, feature in enumerate(encode_images(images, encoder, runtime)):
        filled = row % _SCORING_BATCH + 1
        batch[filled - 1] = feature
        if filled == _SCORING_BATCH or row + 1 == len(images):
            yield from classifier.scores(batch, model.kernel)[:filled]


def calibrated(model: Model, scores: np.ndarray) -> np.ndarray:
    """The probabilities that a calibrated model gives to these scores."""
    calibration, scores = model.classifier.calibration, _without_offsets(model, scores)
    return np.asarray(probabilities(scores, calibration, multilabel=model.multilabel))
