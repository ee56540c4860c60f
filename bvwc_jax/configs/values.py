"""Converts config values between nested dicts, dotted keys, and typed text."""

import ast
import numbers
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.core.errors import InputError
from bvwc_jax.core.types import ConfigValues

# The value of a flag that was given without one.
BARE = object()

_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "a name",
    tuple: "a list of numbers, such as 1,2,4",
}


def flatten(config: ConfigDict | ConfigValues, prefix: str = "") -> dict[str, Any]:
    """Lists the values of a nested config by dotted key.

    Args:
      config: A `ConfigDict`, or nested dicts.
      prefix: Text to put before every key.

    Returns:
      A flat dict.

    Examples:
      >>> bv.mains.flatten_config({"codebook": {"size": 64}})
      {'codebook.size': 64}
    """
    if not isinstance(config, ConfigDict | Mapping):
        raise InputError(f"Expected a config, or settings by name, not {config!r}.")
    flat = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nested(values: ConfigValues) -> dict[str, Any]:
    """The reverse of `flatten`."""
    tree: dict[str, Any] = {"channels": {}}
    for key, value in values.items():
        *sections, name = key.split(".")
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = value
    return tree


def from_json(values: ConfigValues) -> dict[str, Any]:
    """As `flatten`, with lists made tuples again."""

    def restored(value: Any) -> Any:
        return tuple(map(restored, value)) if isinstance(value, list) else value

    return {key: restored(value) for key, value in flatten(values).items()}


def convert(key: str, value: Any, kind: type) -> Any:
    """Converts a setting's value, or the text of one, to the type that it must have.

    Args:
      key: The setting's name, for the message if that fails.
      value: A value, or text as it is typed in a flag.
      kind: bool, int, float, str or tuple.

    Returns:
      The converted value.

    Examples:
      >>> bv.mains.convert_setting("pooling.grids", "1,2,3x1", tuple)
      (1, 2, (3, 1))
    """
    if value is BARE:
        if kind is bool:
            return True
        raise InputError(f"--config.{key} needs a value: {_KINDS[kind]}.")
    try:
        if not isinstance(value, str) or kind is str:
            return _as_kind(value, kind)
        parsed = _parse(value)
        if kind is bool or not isinstance(parsed, bool):
            return _as_kind(parsed, kind)
    except (ValueError, SyntaxError, TypeError, OverflowError):
        pass
    raise InputError(f"{key} must be {_KINDS[kind]}, not {value!r}.")


def _parse(text: str) -> Any:
    text = re.sub(r"(\d+)\s*[x×]\s*(\d+)", r"[\1,\2],", text).replace(",,", ",")
    return ast.literal_eval(text.strip().capitalize() or "()")


def _as_kind(value: Any, kind: type) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if kind is tuple:
        items = value if isinstance(value, list | tuple) else (value,)
        return tuple(_as_kind(item, _item_kind(item)) for item in items)
    if kind is str and isinstance(value, str):
        return value
    if kind is not str and isinstance(value, numbers.Real) and kind(value) == value:
        return kind(value)
    raise TypeError(value)


def _item_kind(item: Any) -> type:
    if isinstance(item, list | tuple):
        return tuple
    return int if isinstance(item, numbers.Integral) else float
