"""An encoder's real-valued settings, such as θ, as leaves of its pytree."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bvwc_jax.core.arguments import is_known
from bvwc_jax.encoder.channel import Channel
from bvwc_jax.encoder.names import channel_key

Structure = tuple[tuple[str, Channel], ...]


def _places(structure: Structure) -> Iterator[tuple[str, str, str, str]]:
    """Each one's key, and the names of its channel, its stage and its field."""
    for name, channel in structure:
        for part, stage in vars(channel).items():
            for field in dataclasses.fields(stage):
                if field.metadata.get("traced"):
                    key = channel_key(name, f"{stage.section}.{field.name}")
                    yield key, name, part, field.name


def dials_of(structure: Structure) -> dict[str, Any]:
    """Their values, by dotted key."""
    channels = dict(structure)
    return {
        key: getattr(getattr(channels[name], part), field)
        for key, name, part, field in _places(structure)
    }


def with_dials(structure: Structure, values: Mapping[str, Any]) -> Structure:
    """With those that `values` has."""
    channels = dict(structure)
    for key, name, part, field in _places(structure):
        if key in values:
            stage = getattr(channels[name], part)
            changed = {part: dataclasses.replace(stage, **{field: values[key]})}
            channels[name] = dataclasses.replace(channels[name], **changed)
    return tuple(channels.items())


def as_leaves(values: Mapping[str, Any]) -> dict[str, Any]:
    """Numbers as arrays."""
    return {
        k: np.float32(x) if type(x) in (int, float) else x for k, x in values.items()
    }


def as_numbers(leaves: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse. What is traced, stacked or a placeholder stays as it is."""

    def number(leaf: Any) -> Any:
        array = isinstance(leaf, np.generic | np.ndarray | jax.Array)
        real = array and jnp.issubdtype(leaf.dtype, jnp.floating)
        if real and not leaf.shape and is_known(leaf):
            return float(str(np.asarray(leaf)))  # The shortest that gives the same.
        return leaf

    return {key: number(leaf) for key, leaf in leaves.items()}
