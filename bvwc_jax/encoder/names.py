"""The dotted names of an encoder's settings and arrays, as files use them."""

from collections.abc import Mapping
from typing import Any

from bvwc_jax.coding.vocabulary import Vocabulary

MAIN = "main"


def channel_key(name: str, key: str) -> str:
    """The name of one channel's setting or array."""
    return key if name == MAIN else f"channels.{name}.{key}"


def named_arrays(vocabulary: Vocabulary) -> dict[str, Any]:
    """Every array, as in `words`, `descriptor.filters` or `channels.color.words`."""
    arrays = dict[str, Any]()
    for field, value in vocabulary._replace(channels=None)._asdict().items():
        if isinstance(value, dict):
            arrays |= {f"{field}.{name}": array for name, array in value.items()}
        elif value is not None:
            arrays[field] = value
    for name, further in (vocabulary.channels or {}).items():
        arrays |= {
            channel_key(name, key): value
            for key, value in named_arrays(further).items()
        }
    return arrays


def from_named(arrays: Mapping[str, Any]) -> Vocabulary:
    """The reverse of `named_arrays`."""
    fields, further = dict[str, Any](), dict[str, Any]()
    for key, array in arrays.items():
        field, _, rest = key.partition(".")
        if field == "channels":
            name, _, rest = rest.partition(".")
            further.setdefault(name, {})[rest] = array
        elif rest:
            fields.setdefault(field, {})[rest] = array
        else:
            fields[field] = array
    channels = {name: from_named(value) for name, value in further.items()}
    return Vocabulary(**fields, channels=channels or None)


def main_key(key: str) -> str:
    """Returns a setting's key without any channel's prefix."""
    return ".".join(key.split(".")[-2:])
