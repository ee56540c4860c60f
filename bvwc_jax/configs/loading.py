"""Builds a config from a preset or a file, and overrides."""

import ast
import difflib
import numbers
import os
import re
import runpy
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.channels import MAIN, SECTIONS
from bvwc_jax.configs.presets import DEFAULTS, PRESETS
from bvwc_jax.configs.validation import validate
from bvwc_jax.errors import InputError, suggestion
from bvwc_jax.files import PathLike, as_path

ConfigLike: TypeAlias = PathLike | ConfigDict | Mapping[str, Any]

_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "a name",
    tuple: "a list of numbers, such as 1,2,4",
}
_CHOICES = {
    "classifier.c": "classifier.c_grid",
    "transform.position": "choose.positions",
    "pooling.views": "choose.views",
}


def get_config(
    config: ConfigLike = "bvwc", overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """Gives a new, checked config that accepts no unknown key.

    Args:
      config: A preset's name, a Python file with `get_config()`, or a config.
        Keys that it lacks have their default.
      overrides: Values by dotted key, such as `{"codebook.size": 1024}`. A value
        that training would choose is then no longer chosen.
    """
    if isinstance(config, str | os.PathLike):
        config = _preset_or_file(os.fspath(config))
    defaults, given, changes = (
        flatten(DEFAULTS),
        flatten(config),
        flatten(overrides or {}),
    )
    _check_channel_names(given, changes)
    tree = ConfigDict(DEFAULTS).to_dict()
    fixed = {
        choice: type(defaults[choice])()
        for key, value in changes.items()
        if (choice := _choice_of(key, value))
    }
    for key, value in {**given, **fixed, **changes}.items():
        value = convert(key, value, type(_default(key, defaults)))
        *sections, name = key.split(".")
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = value
    result = ConfigDict(tree)
    validate(result)
    return result.lock()


def _default(key: str, defaults: Mapping[str, Any]) -> Any:
    prefix, known = "", list(defaults)
    if channel := re.match(r"channels\.\w+\.", key):
        prefix, known = channel[0], [k for k in known if k.startswith(SECTIONS)]
    if key.removeprefix(prefix) not in known:
        hint = suggestion(key, [prefix + name for name in known])
        if not channel and key.startswith("channels"):
            hint = "A channel's key is like channels.NAME.codebook.size."
        raise InputError(f"Unknown config key {key}. {hint}")
    return defaults[key.removeprefix(prefix)]


def _choice_of(key: str, value: Any) -> str | None:
    """The key that would choose this setting in training."""
    if re.fullmatch(r"(channels\.\w+\.)?pooling\.weight", key):
        return "choose.weights" if convert(key, value, float) else None
    return _CHOICES.get(key)


def _check_channel_names(given: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
    """A new name makes a new channel, so a slip in one would pass unseen."""
    old, new = (
        {key.split(".")[1] for key in keys if key.startswith("channels.")}
        for keys in (given, changes)
    )
    if MAIN in old | new:
        raise InputError(f"The {MAIN} channel's keys have no prefix: codebook.size.")
    for name in new - old:
        if close := difflib.get_close_matches(name, old, 1, 0.85):
            raise InputError(
                f"There is no channel {name}. Did you mean {close[0]}? If not, give "
                "the new one a name that is less alike."
            )


def flatten(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The values of a nested config, by dotted key."""
    if not isinstance(config, ConfigDict | Mapping):
        raise InputError(f"Expected a config, or settings by name, not {config!r}.")
    flat = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def run_config_file(name: PathLike) -> ConfigDict | Mapping[str, Any]:
    """What the `get_config()` of a Python file returns."""
    if not as_path(name).is_file():
        raise InputError(f"The config file {name} does not exist.")
    try:
        config = runpy.run_path(str(as_path(name))).get("get_config", lambda: None)()
    except Exception as error:  # The user's own code can raise anything.
        raise InputError(f"{name} failed: {type(error).__name__}: {error}") from error
    if not isinstance(config, ConfigDict | Mapping):
        raise InputError(f"{name} must define get_config(), which returns a config.")
    return config


def _preset_or_file(name: str) -> ConfigDict | Mapping[str, Any]:
    if name.endswith(".py"):
        return run_config_file(name)
    if name not in PRESETS:
        raise InputError(f"Unknown preset {name}. {suggestion(name, PRESETS)}")
    return PRESETS[name]


def convert(key: str, value: Any, kind: type) -> Any:
    """Gives a value, or the text of one, the type that its key has."""
    try:
        typed = isinstance(value, str) and kind is not str
        return _as_kind(_parse(value) if typed else value, kind)
    except (ValueError, SyntaxError, TypeError, OverflowError):
        raise InputError(f"{key} must be {_KINDS[kind]}, not {value!r}.") from None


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
