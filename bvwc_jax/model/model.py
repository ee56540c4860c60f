"""`Model`, the trained object that classifies images or finds defects in them."""

import dataclasses
import operator
import os
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.sections import AFTER_THE_ENCODER
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.errors import InputError, require
from bvwc_jax.datasets.listing import Images, list_images
from bvwc_jax.heads.bounds import expected_bound
from bvwc_jax.heads.coarse_map import CoarseMap
from bvwc_jax.heads.head import Head
from bvwc_jax.heads.novelty import Novelty
from bvwc_jax.host.files import PathLike
from bvwc_jax.host.progress import log
from bvwc_jax.method.model import Judgement, PureModel
from bvwc_jax.model import model_file
from bvwc_jax.model.encoder import Encoder, opened_encoder, reconfigured, with_record
from bvwc_jax.model.record import Record
from bvwc_jax.runtime.judging import judge_images

# These attributes are forwarded to the head, the encoder or the record.
_PART_OF = {
    **dict.fromkeys(["classes", "multilabel", "normal_only"], "head"),
    **dict.fromkeys(["vocabulary", "summary"], "encoder"),
    **dict.fromkeys(["diagnostics", "training_hashes"], "record"),
}


def _of_part(name: str) -> Any:
    return property(operator.attrgetter(f"{_PART_OF[name]}.{name}"))


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class Model(PureModel):
    """A trained classifier or detector, made of an encoder and a head.

    `fit` and `load` return one.

    It is a frozen pytree: `model(pixels)` and `model.judge(pixels)` work under `jit`,
    `vmap`, `grad` and `jax.export`. Its other methods take one image, a stack of
    arrays, a folder, or a list of paths and arrays, and give one row for each image.

    Its first four attributes are its whole state. `dataclasses.replace` makes a copy
    with other attributes, or with another `config`.

    Attributes:
      encoder: The `Encoder`.
      head: Weights, bias, thresholds and calibration. It is also called `classifier`.
      reference: What novelty is measured against, or None.
      record: The settings, choices and diagnostics of training. No answer depends on
        it.
      classes: The class names, in the order of the scores.
      multilabel: Whether an image can have any number of classes.
      normal_only: Whether it learned from good images alone.
      vocabulary: The encoder's arrays.
      training_hashes: The hashes of the training images' pixels.
      diagnostics: Objectives, convergence and skipped images.
      summary: Each channel in a few words.

    Examples:
      >>> model = bv.load("model.npz")
      >>> model.predict("new/leaf.jpg")
      ['dots']
      >>> model.scores("new").shape
      (1, 4)
      >>> jax.jit(model)(bv.read_image("new/leaf.jpg")).shape
      (4,)
    """

    encoder: Encoder
    record: Record

    classifier = property(operator.attrgetter("head"))
    classes, multilabel = _of_part("classes"), _of_part("multilabel")
    vocabulary, summary = _of_part("vocabulary"), _of_part("summary")
    normal_only, training_hashes = _of_part("normal_only"), _of_part("training_hashes")
    diagnostics = property(operator.attrgetter("encoder.diagnostics"))

    def __init__(
        self,
        encoder: Encoder,
        head: Head,
        reference: Novelty | None,
        record: Record,
        **changes: Any,
    ) -> None:
        # JAX also builds pytrees of placeholders, and those stay as they are.
        given = isinstance(encoder, Encoder) and encoder.record is not record
        fields = {"encoder": encoder, "head": head, "reference": reference}
        vars(self).update(fields, record=record)
        if given or changes:
            self._change(given, **changes)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], None]:
        names = "encoder", "head", "reference"  # The encoder has the same record.
        return [
            (jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in names
        ], None

    @classmethod
    def tree_unflatten(cls, static: None, leaves: Any) -> "Model":
        encoder, head, reference = leaves
        record: Any = getattr(encoder, "record", None)
        return cls(encoder, head, reference, record)

    def _change(self, encoder_given: bool, config: Any = None, **changes: Any) -> None:
        """Applies the changes that `dataclasses.replace` passes to `__init__`."""
        fields = vars(self)
        fields["head"] = changes.pop("classifier", self.head)
        for name, value in changes.items():
            require(name in _PART_OF, f"A model has no attribute {name}.")
            value = tuple(value) if isinstance(value, list) else value
            fits = name != "classes" or len(value) == len(self.classes)
            require(fits, f"The model has {len(self.classes)} classes to name.")
            part = _PART_OF[name]
            fields[part] = dataclasses.replace(fields[part], **{name: value})
        if "diagnostics" in changes:
            fields["record"] = dataclasses.replace(self.record, diagnostic_arrays={})
        encoder, record = self.encoder, self.record
        if encoder_given:
            record = record.with_encoder(encoder.record)
        encoder = with_record(encoder, record)
        if config is not None and encoder_given:
            stated = flatten(config).items()
            config = {key: x for key, x in stated if key.startswith(AFTER_THE_ENCODER)}
        if config is not None:
            encoder = reconfigured(encoder, config)
            fields["head"] = self.head.configured(encoder.values)
        fields.update(encoder=encoder, record=encoder.record)

    def __repr__(self) -> str:
        if not (isinstance(self.encoder, Encoder) and isinstance(self.head, Head)):
            return f"Model({self.encoder!r}, {self.head!r}, {self.reference!r})"
        text = f"Model({len(self.classes)} classes; {self.summary})"
        stack = getattr(self.head.bias, "shape", ())[:-1]
        return f"A stack of shape {stack} of {text}" if stack else text

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """In a notebook, the `repr` and a row for each channel."""
        lines = [
            repr(self),
            "Channel            Descriptor    Words  Coding      Pooling",
        ]
        for name, (channel, arrays) in self.encoder.parts.items():
            stages = channel.descriptor, channel.coder, channel.pooling
            descriptor, coder, pooling = (stage.registered_name for stage in stages)
            words = arrays.words.shape[-2]
            lines.append(f"{name:19}{descriptor:12}{words:7}  {coder:12}{pooling}")
        printer.text("\n".join(lines))

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds the file format, and so outlives this class's fields.
        return model_from_bytes, (model_to_bytes(self),)

    @property
    def config(self) -> ConfigDict:
        """A copy of the settings, with what training chose."""
        return self.encoder.config

    def without_record(self) -> "Model":
        """Returns a copy that stacks with others of its shapes, by `jax.tree.map`.

        The record of a run is static, so the models of two runs of `fit` are different
        kinds of pytree. The copy gives the same answers and has the same `config`, but
        has no diagnostics, and cannot recognise its training images.
        """
        encoder = self.encoder.without_record()
        return Model(encoder, self.head, self.reference, encoder.record)

    @property
    def _stored(self) -> model_file.StoredModel:
        return model_file.StoredModel(
            self.encoder, self.record, self.head, self.reference
        )

    def _judged(self, images: Images, novelty: bool = False) -> Judgement:
        listed, runtime = list_images(images), self.encoder.runtime
        return judge_images(self, listed, runtime, novelty=novelty)[1]

    def encode(self, images: Images) -> np.ndarray:
        """Returns the [n, width] pooled features."""
        return self.encoder.encode(images)

    def scores(self, images: Images) -> np.ndarray:
        """Returns the [n, classes] scores, which are not probabilities."""
        return self._judged(images).scores

    def predict(self, images: Images, *, unknown: float | None = None) -> list[Any]:
        """Returns each image's best class; if multi-label, all that score above 0.

        With `unknown`, novel images get None. It is the share of images of the known
        kinds that may wrongly get None, such as 0.05.
        """
        limit = novelty_limit(self, unknown)
        scores, _, novelty, _ = self._judged(images, limit is not None)
        columns = (sorted(self.head.answers(score)) for score in scores)
        names = [[self.classes[c] for c in column] for column in columns]
        labels = names if self.multilabel else [name[0] for name in names]
        novel = [False] * len(labels) if limit is None else novelty > limit
        return [None if novel[row] else label for row, label in enumerate(labels)]

    def novelty(self, images: Images) -> np.ndarray:
        """Returns the [n] novelties. Higher means less like the training images."""
        return self._judged(images, True).novelty

    def maps(self, images: Images) -> list[np.ndarray]:
        """Returns a detector's map of each image, at its size. Defects are above 0."""
        listed, runtime = list_images(images), self.encoder.runtime
        scanned, judged = judge_images(self, listed, runtime, maps=True)
        return list(map(CoarseMap.at, judged.map, scanned.sizes))

    def predict_proba(self, images: Images) -> np.ndarray:
        """Returns [n, classes] probabilities, if `classifier.calibrate` was set."""
        require(
            jax.eval_shape(self.head.probabilities, self.head.bias) is not None,
            "This model gives scores, not probabilities. Train with "
            "classifier.calibrate=true.",
        )
        return self._judged(images).probabilities

    def save(self, path: PathLike) -> None:
        """Writes one .npz file, whole or not at all."""
        model_file.write(path, *self._stored)


def novelty_limit(model: Model, false_alarms: float | None) -> float | None:
    """The novelty that this share of new images of the known kinds exceeds."""
    if false_alarms is None or (reference := model.heads(True)[1]) is None:
        return None
    share = 0 < false_alarms < 1
    require(
        share, f"A rate of false alarms is above 0 and below 1, not {false_alarms}."
    )
    count = len(reference.held_out)
    if false_alarms * (count + 1) + 1e-9 < 1:
        message = "%d held-out images cannot set a rate of false alarms below %.2g"
        log.warning(f"{message}: using that.", count, 1 / (count + 1))
    return expected_bound(reference.held_out, false_alarms)


def opened(stored: model_file.StoredModel) -> Any:
    """Builds the `Model` or the `Encoder` from a file's contents."""
    encoder, head = opened_encoder(stored), stored.head
    return Model(encoder, head, stored.reference, encoder.record) if head else encoder


def load(path: PathLike) -> Any:
    """Reads a saved model or encoder, of this release or any earlier one.

    Args:
      path: The .npz file.

    Returns:
      The `Model` or the `Encoder`.

    Examples:
      >>> bv.load("model.npz").classes
      ('checks', 'dots', 'rings', 'stripes')
    """
    return opened(model_file.read(path))


def model_to_bytes(model: Model) -> bytes:
    """The content of its file."""
    return model_file.to_bytes(*model._stored)


def model_from_bytes(data: bytes) -> Model:
    """Reads a model from a file's content. Pickles name this function."""
    return opened(model_file.from_bytes(data))


def as_model(source: Any) -> Model:
    """Returns a model as it is, or loads it from a path. An encoder is refused."""
    model = load(source) if isinstance(source, str | os.PathLike) else source
    require(
        isinstance(model, Model),
        f"This needs a Model, not {type(model).__name__}, which has no classifier. To "
        "add one to an encoder, give that to fit, or to bvwc train as --encoder.",
    )
    return model


def as_encoder(source: Encoder | Model | PathLike) -> Encoder:
    """Returns the encoder of a model, an encoder, or a file of either."""
    if isinstance(source, str | os.PathLike):
        source = load(source)
    if not isinstance(source, Encoder | Model):
        raise InputError(f"Expected an encoder, a model or a file, not {source!r}.")
    return source.encoder if isinstance(source, Model) else source
