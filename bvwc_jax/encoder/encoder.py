"""The one definition of an image's feature."""

import dataclasses
import functools
import math
import warnings
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core.arguments import is_known
from bvwc_jax.core.meshes import on_one_device
from bvwc_jax.descriptors.descriptor import Descriptor
from bvwc_jax.encoder import steps
from bvwc_jax.encoder.channel import Channel
from bvwc_jax.encoder.dials import (
    Structure,
    as_leaves,
    as_numbers,
    dials_of,
    with_dials,
)
from bvwc_jax.encoder.framing import GREY, Framing, as_input, frame
from bvwc_jax.encoder.names import MAIN


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True, eq=False)
class PureEncoder:
    """A pytree that can be called: its arrays and real-valued settings are leaves.

    Attributes:
      vocabulary: The main channel's arrays, with the others' in its `channels`.
      structure: Each channel with its name, in the order of the feature.
      framing: How it wants its images.
      varied: The settings that follow their leaves, and that a gradient reaches.
    """

    vocabulary: Vocabulary
    structure: Structure
    framing: Framing
    varied: tuple[str, ...] = dataclasses.field(default=(), kw_only=True)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], Any]:
        dials, named = dials_of(self.structure), jax.tree_util.GetAttrKey
        leaves = [
            (named("vocabulary"), self.vocabulary),
            (named("dials"), as_leaves(dials)),
        ]
        outline = with_dials(self.structure, dict.fromkeys(dials))
        return leaves, (outline, self.framing, self.varied)

    @classmethod
    def tree_unflatten(cls, static: Any, leaves: Any) -> "PureEncoder":
        (outline, framing, varied), (vocabulary, dials) = static, leaves
        numbers = as_numbers(dials) if isinstance(dials, dict) else {}
        structure = with_dials(outline, numbers)
        return PureEncoder(vocabulary, structure, framing, varied=varied)

    def __call__(self, pixels: Any) -> Array:
        """Returns the [width] feature of one image.

        Args:
          pixels: [height, width] grey or [height, width, 3] RGB, in [0, 1] as
            `read_image` gives them. Or `LocalFeatures`, if it was trained on those.
        """
        return on_one_device(_feature, self.pure, self.checked(pixels))

    def reading(self, novelty: bool = False) -> Framing:
        """Its framing, `colorful` only if the feature or the novelty reads colour."""
        colorful = self.framing.colorful and (self.needs_color or novelty)
        return self.framing._replace(colorful=colorful)

    def checked(self, pixels: Any, novelty: bool = False) -> Any:
        """What it is called on, as floats."""
        pixels, framing = as_input(pixels, self.framing), self.reading(novelty)
        if framing.color and framing.colorful and pixels.shape[2:] != (3,):
            warnings.warn(GREY.format(""), stacklevel=3)
        return pixels

    @property
    def pure(self) -> "PureEncoder":
        """Without a subclass's record, which would tell equal compilations apart."""
        dials = dials_of(self.structure).items()
        held = {k: x for k, x in dials if k not in self.varied and not is_known(x)}
        structure = with_dials(self.structure, jax.lax.stop_gradient(held))
        return PureEncoder(self.vocabulary, structure, self.framing)

    def tunable(self, pixels: Any) -> Array:
        """As a call, but a gradient reaches every setting."""
        return _feature(self, as_input(pixels, self.framing))

    @property
    def parts(self) -> dict[str, tuple[Channel, Vocabulary]]:
        """Each channel's structure and arrays, by name."""
        main = self.vocabulary._replace(channels=None)
        arrays = {MAIN: main, **(self.vocabulary.channels or {})}
        return {name: (channel, arrays[name]) for name, channel in self.structure}

    @property
    def needs_color(self) -> bool:
        """Whether any channel reads colour."""
        return any(channel.descriptor.needs_color for _, channel in self.structure)

    @property
    def is_slow(self) -> bool:
        """Whether encoding an image takes many times as long as reading it."""
        channels = [channel for _, channel in self.structure]
        costly = any(x.descriptor.trunk or len(x.moves) > 2 for x in channels)
        return costly or not channels[0].coder.nearest

    @property
    def widths(self) -> list[int]:
        """The length of each channel's part of the feature."""
        return [c.pooling.width(*v.words.shape) for c, v in self.parts.values()]

    @property
    def width(self) -> int:
        """The length of a feature."""
        return sum(self.widths)

    @property
    def weights(self) -> list[float]:
        """What each channel is multiplied by. Their squares add up to 1."""
        weights = [channel.blend.weight for _, channel in self.structure]
        return [weight / math.hypot(*weights) for weight in weights]

    def reweighted(self, weights: dict[str, float]) -> "PureEncoder":
        """With these weights of its channels, and without those of weight 0."""
        structure = tuple(
            (name, replace(channel, blend=replace(channel.blend, weight=weights[name])))
            for name, channel in self.structure
            if weights[name]
        )
        kept = {n: x for n, x in (self.vocabulary.channels or {}).items() if weights[n]}
        vocabulary = self.vocabulary._replace(channels=kept or None)
        return PureEncoder(vocabulary, structure, self.framing)


def describe(encoder: PureEncoder, image: Any, run: steps.Runner) -> list[Any]:
    """Each channel's patches of a framed image."""
    parts = encoder.parts.values()
    return describe_each([(c.descriptor, v.descriptor) for c, v in parts], image, run)


def describe_each(
    descriptors: list[tuple[Descriptor, Any]], image: Any, run: steps.Runner
) -> list[Any]:
    """The patches under each descriptor and its arrays. No trunk is run twice."""
    done, described = {(): image}, []
    for descriptor, arrays in descriptors:
        path: Any = ()
        for step in descriptor.trunk:
            before, path = path, (*path, step)
            if path not in done:
                done[path] = run(steps.advance, [done[before]], arrays, step)
        static = descriptor, run.rows
        described.append(run(steps.describe, [done[path]], arrays, static))
    return described


def pool(encoder: PureEncoder, described: list[Any], run: steps.Runner) -> Any:
    """The feature of what `describe` gave."""
    parts = encoder.parts.values()
    features = [
        channel.features(image, arrays, run)
        for (channel, arrays), image in zip(parts, described, strict=True)
    ]
    if len(features) == len(features[0]) == 1:
        return features[0][0]
    norms = tuple(channel.pooling.normalization for channel, _ in parts)
    return run(steps.join, [features], np.array(encoder.weights, np.float32), norms)


def feature(encoder: PureEncoder, image: Any, run: steps.Runner) -> Any:
    """The feature of a framed image."""
    return pool(encoder, describe(encoder, image, run), run)


@jax.jit
def _feature(encoder: PureEncoder, pixels: Any) -> Array:
    return feature(*begin(encoder, pixels))


def begin(encoder: PureEncoder, pixels: Any) -> tuple[PureEncoder, Any, steps.Runner]:
    """The arguments with which a definition, such as `feature`, runs at once."""
    for name, (channel, arrays) in encoder.parts.items():
        if reason := channel.gradient_block(arrays):
            message = f"The channel {name} has a zero gradient: {reason}."
            pixels = _warning_if_differentiated(message, pixels)
            if arrays.first_level is None:
                encoder = _warning_if_differentiated(message, encoder)
    # Symbolic sides get the largest canvas, most of which may be padding.
    sides = getattr(pixels, "shape", ())
    run = steps.Runner(steps.Rows(counted=any(map(jax.export.is_symbolic_dim, sides))))
    return encoder, frame(pixels, encoder.framing), run


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _warning_if_differentiated(message: str, value: Any) -> Any:
    return value


@_warning_if_differentiated.defjvp
def _warn(message: str, primals: Any, tangents: Any) -> tuple[Any, Any]:
    warnings.warn(message, RuntimeWarning, stacklevel=1)
    return primals[0], tangents[0]
