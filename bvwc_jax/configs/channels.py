"""A config's channels, and the widths that follow from their settings."""

import math

from ml_collections import ConfigDict

from bvwc_jax.descriptors import DESCRIPTORS
from bvwc_jax.pooling import grid_shapes

MAIN = "main"
# What a channel has its own of. Whatever it does not set is the main channel's.
SECTIONS = ("descriptor", "transform", "codebook", "projection", "coding", "pooling")


def channel_configs(config: ConfigDict, unused: bool = False) -> dict[str, ConfigDict]:
    """A whole one-channel config for each channel: the main one, then by name.

    Those of weight 0 are left out, unless `unused` is set.
    """
    if not config.channels:
        return {MAIN: config}
    found = {}
    for name, changes in [(MAIN, {}), *sorted(config.channels.to_dict().items())]:
        channel = ConfigDict({**config.to_dict(), "channels": {}})
        channel.update(changes)
        if unused or channel.pooling.weight:
            found[name] = channel.lock()
    return found


def channel_key(name: str, key: str) -> str:
    """The dotted key that changes a setting of one channel."""
    return key if name == MAIN else f"channels.{name}.{key}"


def reads_color(config: ConfigDict) -> bool:
    """Whether any channel is of colour. Unused ones count, so hashes stay put."""
    return any(
        settings.get("descriptor", {}).get("kind") == "color"
        for settings in (config, *config.channels.values())
    )


def point_width(channel: ConfigDict) -> int:
    """The length of a descriptor after its transforms."""
    transform, kind = channel.transform, DESCRIPTORS[channel.descriptor.kind]
    return (transform.whiten_dim or kind.width) + 2 * bool(transform.position)


def word_width(channel: ConfigDict) -> int:
    """The length of a word."""
    if channel.codebook.method == "bilevel_spectral":
        return channel.codebook.embedding_dim
    return channel.codebook.pca_dim or point_width(channel)


def feature_width(config: ConfigDict) -> int:
    """The length of a feature, with all its channels."""
    total = 0
    for channel in channel_configs(config).values():
        cells = sum(map(math.prod, grid_shapes(channel.pooling.grids)))
        order = {"vlad": 1, "fisher": 2}.get(channel.pooling.method, 0)
        total += cells * channel.codebook.size * (order * word_width(channel) or 1)
    return total
