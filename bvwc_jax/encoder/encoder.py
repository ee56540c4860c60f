"""Computes an image's feature: describe, code and pool each channel, and join them."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core.arguments import is_known, nan_unless
from bvwc_jax.core.definitions import notice_replacements
from bvwc_jax.core.meshes import on_one_device
from bvwc_jax.core.settings import STATIC, same_settings
from bvwc_jax.core.types import AnyArray, PyTree
from bvwc_jax.descriptors.canvas import Canvas
from bvwc_jax.descriptors.descriptor import Descriptor
from bvwc_jax.descriptors.precomputed import LocalFeatures
from bvwc_jax.encoder import steps
from bvwc_jax.encoder.channel import Channel
from bvwc_jax.encoder.hyperparameters import Structure, as_number, filled, split
from bvwc_jax.encoder.names import MAIN
from bvwc_jax.encoder.preprocessing import (
    GREY,
    Preprocessing,
    as_input,
    frame,
    in_range,
)

IN_THE_STRUCTURE: Any = object()
STACKED = (
    "This is a stack of models, or a traced one. Take one out first, as by "
    "jax.tree.map(lambda leaf: leaf[0], models)."
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class PureEncoder:
    """The arrays and settings of an encoder, as a pytree that can be called.

    Attributes:
      vocabulary: The main channel's arrays, with the others' in its `channels`.
      structure: The (name, `Channel`) pairs, in the order of the feature.
      preprocessing: How its images are read and resized.
      hyperparameters: The channels' real-valued settings, by their keys in a config.
        Unless they are given, they are moved here from the structure.
    """

    vocabulary: Vocabulary
    structure: Structure = dataclasses.field(metadata=STATIC)
    preprocessing: Preprocessing = dataclasses.field(metadata=STATIC)
    hyperparameters: Any = dataclasses.field(default=IN_THE_STRUCTURE, kw_only=True)

    def __post_init__(self) -> None:
        if self.hyperparameters is IN_THE_STRUCTURE:
            structure, leaves = split(self.structure)
            vars(self).update(structure=structure, hyperparameters=leaves)

    def __call__(self, pixels: AnyArray | LocalFeatures) -> Array:
        """Returns the [width] feature of one image.

        Args:
          pixels: [height, width] grey or [height, width, 3] RGB, in [0, 1] as
            `read_image` gives them. Or `LocalFeatures`, if it was trained on those.
        """
        return on_one_device(_feature, self.pure, self.checked(pixels))

    def reading(self, novelty: bool = False) -> Preprocessing:
        """Returns the preprocessing, which expects colour only if that is read."""
        colorful = self.preprocessing.colorful and (self.needs_color or novelty)
        return self.preprocessing._replace(colorful=colorful)

    def checked(self, pixels: Any, novelty: bool = False) -> Any:
        """Checks the image that the encoder is called on, and converts it to floats."""
        notice_replacements()
        pixels, preprocessing = (
            as_input(pixels, self.preprocessing),
            self.reading(novelty),
        )
        if preprocessing.color and preprocessing.colorful and pixels.shape[2:] != (3,):
            warnings.warn(GREY.format(""), stacklevel=3)
        return pixels

    @property
    def pure(self) -> "PureEncoder":
        """A copy without the training record, so equal encoders share a compilation."""
        fields = self.vocabulary, self.structure, self.preprocessing
        return PureEncoder(*fields, hyperparameters=self.hyperparameters)

    @property
    def channels(self) -> Structure:
        """The structure with its hyperparameters filled in, as floats if not traced."""
        numbers = {
            key: as_number(hyperparameter)
            for key, hyperparameter in self.hyperparameters.items()
        }
        return filled(self.structure, numbers)

    @property
    def parts(self) -> dict[str, tuple[Channel, Vocabulary]]:
        """Each channel's structure and arrays, by name."""
        main = self.vocabulary._replace(channels=None)
        arrays = {MAIN: main, **(self.vocabulary.channels or {})}
        return {name: (channel, arrays[name]) for name, channel in self.channels}

    @property
    def needs_color(self) -> bool:
        """Whether any channel reads colour."""
        return any(channel.descriptor.needs_color for _, channel in self.structure)

    @property
    def is_slow(self) -> bool:
        """Whether encoding an image takes many times as long as reading it."""
        channels = [channel for _, channel in self.structure]
        costly = any(
            channel.descriptor.backbone or len(channel.moves) > 2
            for channel in channels
        )
        return costly or not channels[0].coder.nearest

    @property
    def widths(self) -> list[int]:
        """The length of each channel's part of the feature."""
        return [c.pooling.width(*v.words.shape[-2:]) for c, v in self.parts.values()]

    @property
    def width(self) -> int:
        """The length of a feature."""
        return sum(self.widths)

    @property
    def weights(self) -> Any:
        """The [channels] weights, scaled so that their squares add up to 1."""
        listed = [channel.blend.weight for _, channel in self.channels]
        xp: Any = np if is_known(listed) else jnp
        weights = xp.asarray(listed, np.float32)
        return weights / xp.sqrt(xp.sum(weights**2))

    def reweighted(self, weights: Mapping[str, Any]) -> "PureEncoder":
        """Returns a copy that has only the named channels, with these weights."""

        def weighted(name: str, channel: Channel) -> Channel:
            blend = dataclasses.replace(channel.blend, weight=weights[name])
            return dataclasses.replace(channel, blend=blend)

        structure = tuple((n, weighted(n, x)) for n, x in self.channels if n in weights)
        further = (self.vocabulary.channels or {}).items()
        kept = {name: arrays for name, arrays in further if name in weights}
        vocabulary = self.vocabulary._replace(channels=kept or None)
        return PureEncoder(vocabulary, structure, self.preprocessing)


def describe(
    encoder: PureEncoder, image: Canvas | LocalFeatures, run: steps.Runner
) -> list[Any]:
    """Each channel's patches of a preprocessed image."""
    parts = encoder.parts.values()
    return describe_each([(c.descriptor, v.descriptor) for c, v in parts], image, run)


def describe_each(
    descriptors: list[tuple[Descriptor, Any]], image: Any, run: steps.Runner
) -> list[Any]:
    """Returns the patches for each (descriptor, arrays). Equal work is done once."""
    done, described = {(): image}, list[Any]()
    for descriptor, arrays in descriptors:
        earlier = zip(descriptors, described, strict=False)
        same = [
            x for (d, a), x in earlier if a is arrays and same_settings(d, descriptor)
        ]
        if same:
            described.append(same[0])
            continue
        path: Any = ()
        for step in descriptor.backbone:
            before, path = path, (*path, step)
            if path not in done:
                done[path] = run(steps.advance, [done[before]], arrays, step)
        static = descriptor, run.rows
        described.append(run(steps.describe, [done[path]], arrays, static))
    return described


def pool(encoder: PureEncoder, described: list[Any], run: steps.Runner) -> Any:
    """Codes, pools and joins the patches from `describe` into one feature."""
    parts = encoder.parts.values()
    features = [
        channel.features(image, arrays, run)
        for (channel, arrays), image in zip(parts, described, strict=True)
    ]
    if len(features) == len(features[0]) == 1:
        return features[0][0]
    norms = tuple(channel.pooling.normalization for channel, _ in parts)
    return run(steps.join, [features], encoder.weights, norms)


def feature(encoder: PureEncoder, image: Any, run: steps.Runner) -> Any:
    """The feature of a preprocessed image."""
    return pool(encoder, describe(encoder, image, run), run)


@jax.jit
def _feature(encoder: PureEncoder, pixels: Any) -> Array:
    return nan_unless(in_range(pixels), feature(*begin(encoder, pixels)))


def begin(encoder: PureEncoder, pixels: Any) -> tuple[PureEncoder, Any, steps.Runner]:
    """Preprocesses pixels, and returns the arguments for a function like `feature`."""
    for name, (channel, arrays) in encoder.parts.items():
        if reason := channel.gradient_block(arrays):
            message = f"The channel {name} has a zero gradient: {reason}."
            pixels = _warning_if_differentiated(message, pixels)
            if arrays.first_level is None:
                encoder = _warning_if_differentiated(message, encoder)
    # Symbolic sides get the largest canvas, most of which may be padding.
    sides = getattr(pixels, "shape", ())
    run = steps.Runner(steps.Rows(counted=any(map(jax.export.is_symbolic_dim, sides))))
    return encoder, frame(pixels, encoder.preprocessing), run


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _warning_if_differentiated(message: str, value: Array | PureEncoder) -> Any:
    return value


@_warning_if_differentiated.defjvp
def _warn(message: str, primals: PyTree, tangents: PyTree) -> tuple[Any, Any]:
    warnings.warn(message, RuntimeWarning, stacklevel=1)
    return primals[0], tangents[0]
