"""Moves real-valued settings, such as θ, between an encoder's stages and its leaves.

As leaves of the pytree they can be traced and differentiated.

They are kept by their keys in a config. So channels that inherit a setting from the
main one share its leaf.
"""

import dataclasses
from collections.abc import Collection, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.core.arguments import is_known
from bvwc_jax.core.types import ConfigValues
from bvwc_jax.encoder.channel import Channel
from bvwc_jax.encoder.names import channel_key, main_key

Structure = tuple[tuple[str, Channel], ...]


def _places(structure: Structure) -> Iterator[tuple[str, str, str, str]]:
    """Yields each hyperparameter's key, with its channel, stage and field."""
    for name, channel in structure:
        for part, stage in vars(channel).items():
            for field in dataclasses.fields(stage):
                if field.metadata.get("traced"):
                    key = channel_key(name, f"{stage.section}.{field.name}")
                    yield key, name, part, field.name


def split(
    structure: Structure, own_keys: Collection[str] = ()
) -> tuple[Structure, dict[str, Any]]:
    """Returns the structure with None for each hyperparameter, and their values.

    A channel has a leaf of its own if its value differs, or its key is in `own_keys`.
    """
    channels, leaves = dict(structure), dict[str, Any]()
    for key, name, part, field in _places(structure):
        value = as_leaf(getattr(getattr(channels[name], part), field))
        if key in own_keys or not same_value(
            leaves.setdefault(main_key(key), value), value
        ):
            leaves[key] = value
    return filled(structure, dict.fromkeys(leaves)), leaves


def filled(structure: Structure, values: ConfigValues) -> Structure:
    """The reverse of `split`."""
    channels = dict(structure)
    for key, name, part, field in _places(structure):
        value = values[key if key in values else main_key(key)]
        stage = dataclasses.replace(getattr(channels[name], part), **{field: value})
        channels[name] = dataclasses.replace(channels[name], **{part: stage})
    return tuple(channels.items())


def as_leaf(value: Array | float) -> Any:
    """A number as float32."""
    return np.float32(value) if type(value) in (int, float) else value


def as_number(leaf: Any) -> Any:
    """Converts a concrete scalar leaf to a Python float. Other values pass through."""
    array = isinstance(leaf, np.generic | np.ndarray | jax.Array)
    if array and jnp.isdtype(leaf.dtype, "real floating") and not leaf.shape:
        # The shortest decimal that gives the same float32.
        return float(str(np.float32(leaf))) if is_known(leaf) else leaf
    return leaf


def same_value(first: Array | float, second: Array | float) -> bool:
    """Whether two values are the same object, or equal as float32 numbers."""
    pair = [as_number(as_leaf(value)) for value in (first, second)]
    return first is second or (set(map(type, pair)) == {float} and pair[0] == pair[1])
