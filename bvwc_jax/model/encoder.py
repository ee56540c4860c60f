"""`Encoder`, the trained object that turns images into features."""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe, channel_values
from bvwc_jax.configs.sections import Runtime, hyperparameters_in
from bvwc_jax.configs.values import flatten, nested
from bvwc_jax.core.errors import require, some
from bvwc_jax.core.settings import fields_of
from bvwc_jax.core.types import ConfigValues, JsonObject
from bvwc_jax.datasets.listing import Images, list_images
from bvwc_jax.encoder.encoder import IN_THE_STRUCTURE, STACKED, PureEncoder
from bvwc_jax.encoder.hyperparameters import (
    Structure,
    as_leaf,
    as_number,
    same_value,
    split,
)
from bvwc_jax.encoder.names import MAIN
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.host.files import PathLike
from bvwc_jax.images.loading import ImageSource
from bvwc_jax.model import model_file
from bvwc_jax.model.record import PLACEHOLDER, Record
from bvwc_jax.runtime import plan
from bvwc_jax.runtime.features import collect
from bvwc_jax.runtime.image_validation import ImageValidator, Scan, scan

_STREAMED_AT_ONCE = 32


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class Encoder(PureEncoder):
    """Turns an image into a feature. `fit_encoder`, `load` or a `Model` gives one.

    It is a frozen pytree that can be called: `encoder(pixels)` works under `jit`,
    `vmap`, `grad` and `jax.export`. Its leaves are the arrays of its `vocabulary` and
    its `hyperparameters`. `dataclasses.replace(encoder, config=changes)` gives the same
    arrays under other settings.

    Attributes:
      record: The settings, choices and diagnostics of training. No feature depends on
        it.

    Examples:
      >>> encoder = bv.load("model.npz").encoder
      >>> encoder.encode("new").shape == (1, encoder.width)
      True
      >>> encoder(bv.read_image("new/leaf.jpg")).shape == (encoder.width,)
      True
    """

    record: Record

    def __init__(
        self,
        vocabulary: Vocabulary,
        structure: Structure,
        preprocessing: Preprocessing,
        record: Record,
        *,
        hyperparameters: Any = IN_THE_STRUCTURE,
        config: ConfigDict | ConfigValues | None = None,
    ) -> None:
        if hyperparameters is IN_THE_STRUCTURE:
            structure, hyperparameters = split(
                structure, record.asked | record.resolved
            )
        vars(self).update(
            vocabulary=vocabulary, structure=structure, preprocessing=preprocessing
        )
        vars(self).update(hyperparameters=hyperparameters, record=record)
        if config is not None:
            vars(self).update(vars(reconfigured(self, config)))

    def __repr__(self) -> str:
        return f"Encoder({self.summary})"

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds the file format, and so outlives this class's fields.
        return encoder_from_bytes, (model_file.to_bytes(self, self.record),)

    @property
    def values(self) -> dict[str, Any]:
        """The `config` by dotted key."""
        values = self.record.values
        for key, leaf in (self.record.hyperparameters | self.hyperparameters).items():
            if key not in values or not same_value(values[key], leaf):
                values[key] = as_number(leaf)
        return values

    @property
    def config(self) -> ConfigDict:
        """A copy of the settings, with what training adjusted or chose."""
        return ConfigDict(nested(self.values)).lock()

    @property
    def current_record(self) -> Record:
        """Its record, updated with the values that its leaves have now."""
        return self.record.with_values(self.hyperparameters)

    @property
    def diagnostics(self) -> JsonObject:
        """A copy of the objectives, convergence, choices and skipped images."""
        record = self.record
        return copy.deepcopy(dict(record.diagnostics)) | record.diagnostic_arrays

    @property
    def runtime(self) -> Runtime:
        """`config.runtime`."""
        return self.record.runtime

    @property
    def summary(self) -> str:
        """Each channel in a few words."""
        asked = channel_values(self.record.asked)
        return "; ".join(
            f"{channel.descriptor.registered_name}, {_count(arrays.words)}"
            f"{asked[name]['codebook.method']} words, {channel.coder.registered_name} "
            f"coding, {channel.pooling.registered_name} pooling"
            for name, (channel, arrays) in self.parts.items()
        )

    def replace(self, **arrays: Any) -> "Encoder":
        """Returns a copy with other arrays, such as `words` or `projection`."""
        # A new record tells a model that its encoder has been replaced.
        vocabulary, record = self.vocabulary._replace(**arrays), copy.copy(self.record)
        return dataclasses.replace(self, vocabulary=vocabulary, record=record)

    def without_record(self) -> "Encoder":
        """Returns a copy that stacks with others, as `Model.without_record` does."""
        values = self.values
        blank = Record.of(values | dict.fromkeys(_arrays_in(values), PLACEHOLDER))
        return with_record(self, blank.stackable(values, self.hyperparameters))

    def encode(self, images: Images) -> np.ndarray:
        """Returns the [n, width] features of files, folders or arrays of any size."""
        require(np.ndim(self.vocabulary.words) == 2, STACKED)
        listed, runtime = list_images(images), self.runtime
        work = functools.partial(plan.encode_images, encoder=self, runtime=runtime)
        features = ImageValidator(listed, self.reading(), runtime).through(
            work, self, False
        )
        return collect(features, len(listed), self.width)

    def save(self, path: PathLike) -> None:
        """Writes one .npz file, whole or not at all."""
        model_file.write(path, self, self.record)


def _count(words: Any) -> str:
    # After `jax.tree.map`, a leaf can be anything.
    return f"{words.shape[-2]:,} " if getattr(words, "ndim", 0) > 1 else ""


def with_record(encoder: PureEncoder, record: Record) -> Encoder:
    """Returns an `Encoder` with these arrays and settings, and this record."""
    if isinstance(encoder, Encoder):
        return dataclasses.replace(encoder, record=record)
    return Encoder(encoder.vocabulary, encoder.channels, encoder.preprocessing, record)


def with_runtime(encoder: Encoder, runtime: Runtime) -> Encoder:
    """Returns a copy with these `runtime` settings."""
    return with_record(encoder, dataclasses.replace(encoder.record, runtime=runtime))


def stackable(encoder: Encoder, diagnostics: Mapping[str, Any]) -> Encoder:
    """Returns a copy whose real-valued settings and `diagnostics` are all leaves."""
    record = encoder.record.stackable(encoder.values, encoder.hyperparameters)
    static = {
        key: value
        for key, value in record.diagnostics.items()
        if key not in diagnostics
    }
    arrays = {key: as_leaf(value) for key, value in diagnostics.items()}
    record = dataclasses.replace(record, diagnostics=static, diagnostic_arrays=arrays)
    return with_record(encoder, record)


def from_record(
    vocabulary: Vocabulary, record: Record, values: ConfigValues | None = None
) -> Encoder:
    """The encoder of ready arrays, under the settings of a record or these values."""
    static, learned = Recipe.of(record.values), {MAIN, *(vocabulary.channels or ())}
    missing = set(static.used) - learned
    require(not missing, f"The model has no words for the channel {some(missing)}.")
    channels = (Recipe.of(values) if values else static).channels.items()
    structure = tuple((name, x.channel) for name, x in channels if name in learned)
    return Encoder(vocabulary, structure, static.preprocessing, record)


def _arrays_in(values: Mapping[str, Any]) -> Collection[str]:
    """The keys of the hyperparameters that are traced or stacked."""
    numbers = {
        key: as_number(value) for key, value in hyperparameters_in(values).items()
    }
    return [
        key
        for key, number in numbers.items()
        if isinstance(number, jax.Array | np.ndarray)
    ]


def reconfigured(encoder: Encoder, config: Any) -> Encoder:
    """Returns an encoder with the same arrays, under another config or changes."""
    old, given, record = encoder.values, flatten(config), encoder.record
    given |= {key: as_number(value) for key, value in hyperparameters_in(given).items()}
    start = {} if isinstance(config, ConfigDict) else old
    arrays = {key: (start | given)[key] for key in _arrays_in(start | given)}

    def static(values: dict[str, Any]) -> dict[str, Any]:
        return values | dict.fromkeys(_arrays_in(values), PLACEHOLDER)

    changed = {
        key
        for key in (start | given).keys() | old.keys()
        if (new := (start | given).get(key)) is not old.get(key)
        and (key in arrays or key in _arrays_in(old) or new != old.get(key))
    }
    if changed <= fields_of(Runtime).keys():
        usage = get_config({}, {key: given[key] for key in changed & given.keys()})
        runtime = {key: usage[key] for key in changed}
        return with_record(encoder, record.under(record.values | runtime))
    asked = (static(start), static(given)) if start else (static(given),)
    values = flatten(get_config(*asked)) | arrays
    # The record keeps its old value for each leaf, so the pytree structure stays the
    # same under `jit`.
    leaves = {
        *encoder.hyperparameters,
        *record.hyperparameters,
        *arrays,
    } & values.keys()
    kept = {key: record.values.get(key, PLACEHOLDER) for key in leaves}
    record = record.under(values | kept)
    stack = np.shape(encoder.vocabulary.words)[:-2]
    for key in hyperparameters_in(values) if stack else ():
        values[key] = jnp.broadcast_to(as_leaf(values[key]), stack)
    new = from_record(encoder.vocabulary, record, values)
    others = {key: as_leaf(values[key]) for key in leaves - new.hyperparameters.keys()}
    return with_record(new, dataclasses.replace(record, hyperparameters=others))


def opened_encoder(stored: model_file.StoredModel) -> Encoder:
    """The encoder of what a file holds."""
    encoder, names = (
        with_record(stored.encoder, stored.record),
        stored.array_diagnostics,
    )
    if names is None:
        return encoder
    return stackable(
        encoder, {name: encoder.record.diagnostics[name] for name in names}
    )


def encoder_from_bytes(data: bytes) -> Encoder:
    """Reads an encoder from a file's content. Pickles name this function."""
    return opened_encoder(model_file.from_bytes(data))


def scan_for(
    encoder: Encoder, images: Sequence[ImageSource], skip: bool = False
) -> Scan:
    """Checks images as this encoder will read them. `skip` leaves out faulty ones."""
    return scan(images, encoder.reading(), encoder.runtime, skip_unreadable=skip)


def stream_features(
    images: Images, encoders: Sequence[Encoder]
) -> Iterator[list[np.ndarray]]:
    """Encodes any number of images with several encoders, in bounded memory.

    The encoders share whatever steps they have in common, and the first's runtime. A
    generator is read a few images at a time.

    Args:
      images: What `Model.encode` takes, or a generator of images.
      encoders: One or more encoders.

    Returns:
      An iterator with, for each image, a list of one feature for each encoder.

    Examples:
      >>> encoder = bv.load("model.npz").encoder
      >>> for (feature,) in bv.stream_features("new", [encoder]):
      ...     print(feature.shape == (encoder.width,))
      True
    """
    require(
        isinstance(encoders, Sequence)
        and encoders
        and all(isinstance(encoder, Encoder) for encoder in encoders),
        "Give a list of one or more encoders, such as [model.encoder].",
    )
    runtime = encoders[0].runtime
    if not isinstance(images, Iterator):
        return plan.encode_with_each(list_images(images), encoders, runtime)
    parts = iter(lambda: list(itertools.islice(images, _STREAMED_AT_ONCE)), [])
    return itertools.chain.from_iterable(
        plan.encode_with_each(list_images(part), encoders, runtime) for part in parts
    )
