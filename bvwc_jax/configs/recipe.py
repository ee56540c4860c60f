"""Reads a config into typed objects: its stages and its groups of settings."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from bvwc_jax.codebooks.codebook import Codebook
from bvwc_jax.configs import sections
from bvwc_jax.configs.sections import Choose, Finetune, Image, Keep, Runtime
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.settings import read
from bvwc_jax.core.stages import read_stage
from bvwc_jax.core.types import ConfigValues
from bvwc_jax.encoder.channel import Channel
from bvwc_jax.encoder.names import MAIN, channel_key
from bvwc_jax.encoder.preprocessing import Preprocessing


def channel_values(values: ConfigValues) -> dict[str, dict[str, Any]]:
    """All values of each channel: the main one, then the others by name."""
    main = {
        key: value for key, value in values.items() if not key.startswith("channels.")
    }
    channels = {MAIN: main}
    for name in sorted({key.split(".")[1] for key in values.keys() - main.keys()}):
        channels[name] = {k: values.get(channel_key(name, k), main[k]) for k in main}
    return channels


def uninherited(
    adjusted: dict[str, Any], values: ConfigValues, channels: Collection[str]
) -> dict[str, Any]:
    """Adds to `adjusted` the values that keep other channels from inheriting it.

    A channel takes the main channel's value for any key that it does not set.
    """
    asked, main = channel_values(values), [k for k in adjusted if k.count(".") == 1]
    inherited = {
        channel_key(name, key): asked[name][key] for key in main for name in channels
    }
    return inherited | adjusted


class ChannelRecipe(NamedTuple):
    """A channel, and how its words are learned."""

    channel: Channel
    codebook: Codebook

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> "ChannelRecipe":
        """Makes one from a channel's values."""
        return cls(Channel.read(values), read_stage(Codebook, values))

    @property
    def width(self) -> int:
        """The length of its feature, if it gets all its words."""
        word_width = self.codebook.word_width(self.channel.point_width)
        return self.channel.pooling.width(self.codebook.size, word_width)


class Recipe(NamedTuple):
    """A config as typed objects. `channels` includes those of weight 0."""

    channels: dict[str, ChannelRecipe]
    image: Image
    choose: Choose
    finetune: Finetune
    classifier: sections.SvmSettings
    keep: Keep
    runtime: Runtime

    @classmethod
    def of(cls, config: ConfigDict | ConfigValues) -> "Recipe":
        """Reads a whole config."""
        values = flatten(config)
        channels = {
            n: ChannelRecipe.read(value) for n, value in channel_values(values).items()
        }
        groups: Any = (Image, Choose, Finetune, sections.SvmSettings, Keep, Runtime)
        return cls(channels, *(read(group, values) for group in groups))

    @property
    def used(self) -> dict[str, ChannelRecipe]:
        """The channels that have a weight."""
        return {
            n: channel
            for n, channel in self.channels.items()
            if channel.channel.blend.weight
        }

    @property
    def width(self) -> int:
        """The length of a feature, if every channel gets all its words."""
        return sum(recipe.width for recipe in self.used.values())

    @property
    def needs_labels(self) -> bool:
        """Whether its words cannot be learned without labels."""
        return any(recipe.codebook.needs_labels for recipe in self.used.values())

    @property
    def preprocessing(self) -> Preprocessing:
        """How images are read. Unused channels count, so that hashes stay the same."""
        descriptors = [channel.channel.descriptor for channel in self.channels.values()]
        source, least, most = (
            self.image.source_side,
            self.image.min_side,
            self.image.max_side,
        )
        return Preprocessing(
            min(max(source, least), most) if source else most,
            self.image.min_side,
            self.image.range,
            color=any(descriptor.needs_color for descriptor in descriptors),
            least_side=max(descriptor.least_side for descriptor in descriptors),
            precomputed=0 if descriptors[0].needs_pixels else descriptors[0].width,
            range_learned=self.image.range_learned,
            profiles=self.image.profiles,
            colorful=self.image.colorful,
            longest=self.image.longest if self.image.by_area else 0,
            tiled=self.image.tiles,
            source_side=source if source < least else 0,
            ignored=self.image.ignore,
        )
