"""A trained encoder."""

import copy
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe, channel_values
from bvwc_jax.configs.sections import Runtime
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.errors import require, some
from bvwc_jax.data.walk import Images, list_images
from bvwc_jax.encoder.dials import as_leaves, as_numbers, with_dials
from bvwc_jax.encoder.encoder import PureEncoder
from bvwc_jax.encoder.names import main_key
from bvwc_jax.host.files import PathLike
from bvwc_jax.host.progress import log
from bvwc_jax.runtime import plan
from bvwc_jax.runtime.features import collect
from bvwc_jax.runtime.scan import Inspection, Scan, scan
from bvwc_jax.storage import model_file
from bvwc_jax.storage.record import Record
from bvwc_jax.storage.stamps import Outline, stamp_of, stamped


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Encoder(PureEncoder):
    """Turns an image into a feature. `fit_encoder`, `load` or a `Model` gives one.

    It is a pytree that can be called: `encoder(pixels)` works under `jit`, `vmap`,
    `grad` and `jax.export`. Its leaves are the arrays of its `vocabulary`, its real-
    valued settings, and a stamp that names its record.

    Attributes:
      record: What was asked, chosen and seen.
      dials: Its real-valued settings, while they are traced or stacked.
      stamp: A tuple of that leaf, while it does not name `record`.
    """

    record: Record
    dials: Any = dataclasses.field(default=None, kw_only=True)
    stamp: Any = dataclasses.field(default=None, kw_only=True)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], Any]:
        (vocabulary, (name, own)), static = super().tree_flatten_with_keys()
        recorded, settings = self.record.parted
        dials = as_leaves(recorded | (self.dials or {})) | own
        stamp = stamp_of(self.record) if self.stamp is None else self.stamp[0]
        leaves = [vocabulary, (name, dials), (jax.tree_util.GetAttrKey("stamp"), stamp)]
        return leaves, (static, Outline(settings, self.record))

    @classmethod
    def tree_unflatten(cls, static: Any, leaves: Any) -> "Encoder":
        vocabulary, dials, stamp = leaves
        (record, named), varied = stamped(stamp, static[1].record), static[0][2]
        dials = as_numbers(dials) if isinstance(dials, dict) else {}
        if single := all(type(value) is float for value in dials.values()):
            # So no optimizer's decay, and no rounding, changes a setting.
            dials |= {k: record.dial(k) for k in dials if named and k not in varied}
            record = record.dialled(dials)
        pure = PureEncoder.tree_unflatten(static[0], (vocabulary, dials))
        held: Any = {"dials": None if single else dials, "stamp": (stamp,)}
        return cls(**vars(pure), record=record, **({} if single and named else held))

    def __repr__(self) -> str:
        return f"Encoder({self.summary})"

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds the file format, and so outlives this class's fields.
        return encoder_from_bytes, (model_file.to_bytes(self, self.record),)

    @property
    def config(self) -> ConfigDict:
        """The settings, with what training adjusted or chose. Only `runtime` acts."""

        def assigned(config: Any) -> None:
            config = flatten(config) | {
                k: self.record.dial(k) for k in self.dials or ()
            }
            if changed := self.record.changed_in(config):
                message = "An encoder's config is a record: changing %s has no effect."
                log.warning(message, some(changed))
            runtime = Record.of(config).runtime
            vars(self)["record"] = dataclasses.replace(self.record, runtime=runtime)

        return self.record.config(assigned, self.dials)

    @property
    def diagnostics(self) -> dict[str, Any]:
        """Objectives, convergence, choices and skipped images."""
        return self.record.diagnostics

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
        # By a record of its own, a model tells it from the encoder that it had.
        vocabulary, record = self.vocabulary._replace(**arrays), copy.copy(self.record)
        return dataclasses.replace(self, vocabulary=vocabulary, record=record)

    def encode(self, images: Images) -> np.ndarray:
        """Returns the [n, width] features of files, folders or arrays of any size."""
        listed, runtime = list_images(images), self.runtime
        work = functools.partial(plan.encode_images, encoder=self, runtime=runtime)
        features = Inspection(listed, self.reading(), runtime).through(
            work, self, False
        )
        return collect(features, len(listed), self.width)

    def save(self, path: PathLike) -> None:
        """Writes one .npz file, whole or not at all."""
        model_file.write(path, self, self.record)


def _count(words: Any) -> str:
    # After `jax.tree.map`, a leaf can be anything.
    return f"{words.shape[0]:,} " if getattr(words, "ndim", 0) else ""


def with_record(encoder: PureEncoder, record: Record) -> Encoder:
    """The encoder that users hold."""
    # Only one that is traced or stacked needs its leaves to tell its record.
    stamp = getattr(encoder, "stamp", None) if getattr(encoder, "dials", None) else None
    fields: Any = vars(encoder) | {"record": record, "stamp": stamp}
    return Encoder(**fields)


def from_record(vocabulary: Vocabulary, record: Record) -> Encoder:
    """The encoder of ready arrays, under the settings of a record."""
    recipe = Recipe.of(record.values)
    structure = tuple((name, each.channel) for name, each in recipe.used.items())
    missing = set(list(recipe.used)[1:]) - set(vocabulary.channels or ())
    require(not missing, f"The model has no words for the channel {some(missing)}.")
    return Encoder(vocabulary, structure, recipe.framing, record)


def reconfigured(encoder: Encoder, config: Any) -> Encoder:
    """The same arrays under a whole config, or under changes to its own."""
    record, dials, given = encoder.record, encoder.dials or {}, flatten(config)
    # The config of a traced or stacked encoder shows its leaves. Those stay.
    stated = {k: x for k, x in given.items() if k not in dials or x is not dials[k]}
    whole = isinstance(config, ConfigDict) and not dials
    changed = record.under(config if whole else get_config(record.values, stated))
    if changed.asked is record.asked and not dials:
        return with_record(encoder, changed)
    new = from_record(encoder.vocabulary, changed)
    if not dials:
        return new
    fixed = {k for k in dials if (k if k in record.values else main_key(k)) in stated}
    fixed |= dials.keys() & stated.keys()
    shape = np.shape(next(iter(dials.values())))
    dials = dials | {
        key: np.full(shape, changed.dial(key), np.float32) for key in fixed
    }
    return dataclasses.replace(
        new,
        structure=with_dials(new.structure, dials),
        varied=tuple(sorted({*encoder.varied, *fixed})),
        dials=dials,
        stamp=encoder.stamp,
    )


def encoder_from_bytes(data: bytes) -> Encoder:
    """Of a file's content. Pickles name this function, so it must stay."""
    return with_record(*model_file.from_bytes(data)[:2])


def scan_for(encoder: Encoder, images: Sequence[Any], skip: bool = False) -> Scan:
    """Checks images as this encoder will read them. `skip` leaves out faulty ones."""
    return scan(images, encoder.reading(), encoder.runtime, skip_unreadable=skip)


def stream_features(
    images: Images, encoders: Sequence[Encoder]
) -> Iterator[list[np.ndarray]]:
    """Encodes any number of images with several encoders, in bounded memory.

    The encoders share whatever steps they have in common, and the first's runtime.

    Returns:
      An iterator with, for each image, a list of one feature for each encoder.
    """
    require(
        isinstance(encoders, Sequence)
        and encoders
        and all(isinstance(each, Encoder) for each in encoders),
        "Give a list of one or more encoders, such as [model.encoder].",
    )
    return plan.encode_with_each(list_images(images), encoders, encoders[0].runtime)
