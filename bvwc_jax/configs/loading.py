"""Builds a checked config from a preset or a file, and overrides."""

import contextlib
import difflib
import os
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from bvwc_jax.configs.config_file import is_config_file, run_config_file
from bvwc_jax.configs.presets import PRESETS
from bvwc_jax.configs.sections import CHANNEL_SECTIONS, KINDS, defaults
from bvwc_jax.configs.validation import validate
from bvwc_jax.configs.values import convert, flatten, nested
from bvwc_jax.core.errors import InputError, one_of, suggestion
from bvwc_jax.core.settings import fields_of
from bvwc_jax.core.types import ConfigValues
from bvwc_jax.encoder.names import MAIN
from bvwc_jax.host.files import PathLike

ConfigLike: TypeAlias = PathLike | ConfigDict | Mapping[str, Any]

_CHANNEL = re.compile(r"(channels\.\w+\.)?")
# A config has this hidden attribute: the keys that the user set, and its original
# values.
_ORIGIN = "_origin"
_KEYS_OF_A_COMPLETE_CONFIG = {
    "image.max_side",
    "codebook.size",
    "classifier.c",
    "choose.views",
}
_KEYS_OF_A_COMPLETE_CONFIG |= {
    "finetune.patience",
    "coding.support",
    "transform.normalize",
}
_CHOICES = {
    "classifier.c": "classifier.c_grid",
    "transform.position": "choose.positions",
    "pooling.views": "choose.views",
    "image.range": "image.range_learned",
    "image.min_side": "choose.scale",
    "image.max_side": "choose.scale",
    "descriptor.patch_sizes": "choose.scale",
    "descriptor.stride": "choose.scale",
}


def get_config(
    config: ConfigLike = "bvwc", overrides: ConfigValues | None = None
) -> ConfigDict:
    """Returns a new, checked config that accepts no unknown key.

    Args:
      config: A preset's name, a config, or a Python file with `get_config()`, to
        which `file.py:text` passes the text. Keys that it lacks have their default.
      overrides: Values by dotted key, such as `{"codebook.size": 1024}`. A value
        that training would choose is then no longer chosen.

    Returns:
      A locked `ml_collections.ConfigDict` with every key.

    Examples:
      >>> config = bv.get_config("llc", {"codebook.size": 1024})
      >>> config.coding.method, config.codebook.size
      ('llc', 1024)
    """
    config = opened_config(config)
    given, changes = stated_values(config), flatten(overrides or {})
    _check_channel_names(given, changes)
    base = defaults()  # After a file has registered its stages.
    fixed = {
        choice: base[choice]
        for key, value in changes.items()
        if (choice := _choice_of(key, value))
    }
    values, like = base | given | fixed | changes, dict(base)
    for prefix in sorted(set(map(_prefix, values))):
        for kind in KINDS:
            selector = prefix + kind.selector
            stage = kind.registry.get(str(values.get(selector, values[kind.selector])))
            stated = changes if selector in changes else given | changes
            # Stages may share a key, and yet differ in its default and type.
            for key, field in fields_of(stage).items() if stage else ():
                if not key.startswith(kind.section) or repr(field.default) == repr(
                    base[key]
                ):
                    continue
                like[full_key := prefix + key] = field.default
                untouched = (
                    full_key not in stated
                    and values.get(full_key, values[key]) == base[key]
                )
                if selector in stated and untouched:
                    values[full_key] = field.default
    values = {
        key: convert(key, value, type(_like(key, like)))
        for key, value in values.items()
    }
    if values["image.shrink_to_fit"]:
        values |= _shrunk(values, values["image.max_side"])
    try:
        validate(values)
    except InputError:
        if not values["choose.channels"]:
            raise
        validate(values := _workable(values, set(map(_prefix, changes))))
    result = ConfigDict(nested(values)).lock()
    if (earlier := _named_keys(config, given)) is not None:
        vars(result)[_ORIGIN] = earlier | changes.keys(), values
    else:
        vars(result)[_ORIGIN] = set(changes), None
    return result


def changed_keys(config: ConfigLike, given: ConfigValues) -> set[str]:
    """Returns the keys that the user set, as opposed to those of a preset.

    These are the keys that an override or a plain dict named. For a complete config of
    unknown origin, they are the keys that differ from the most similar preset.
    """
    if (named := _named_keys(config, given)) is not None:
        return named
    usual = defaults()

    def differing(preset: str) -> set[str]:
        of_preset = usual | stated_values(preset)
        return {key for key, value in given.items() if value != of_preset.get(key)}

    overridden, _ = getattr(config, "__dict__", {}).get(_ORIGIN, (set(), None))
    return (min(map(differing, PRESETS), key=len) | overridden) & given.keys()


def _named_keys(config: ConfigLike, given: ConfigValues) -> set[str] | None:
    """Returns the keys that the user set, or None if that is not recorded."""
    if isinstance(config, str) and config in PRESETS:
        return set()
    named, values = getattr(config, "__dict__", {}).get(_ORIGIN, (set(), None))
    if values is not None:
        return {
            key
            for key, value in given.items()
            if key in named or value != values.get(key)
        }
    return None if given.keys() >= _KEYS_OF_A_COMPLETE_CONFIG else set(given)


def stated_values(config: ConfigLike) -> dict[str, Any]:
    """What a preset, file or config sets, by dotted key."""
    config = opened_config(config)
    return flatten(PRESETS[config] if isinstance(config, str) else config)


def opened_config(config: ConfigLike) -> Any:
    """Runs a config file, checks a preset's name, or returns a config as it is."""
    if not isinstance(config, str | os.PathLike):
        return config
    name = os.fspath(config)
    return (
        run_config_file(name)
        if is_config_file(name)
        else one_of(name, PRESETS, "preset")
    )


def _workable(values: dict[str, Any], named: set[str]) -> dict[str, Any]:
    """Drops the further channels that cannot work with the other settings.

    The channels whose prefixes are `named` stay, so that their error is shown.
    """

    def of(*prefixes: str) -> dict[str, Any]:
        return {key: value for key, value in values.items() if _prefix(key) in prefixes}

    kept = ["", *named]
    for prefix in set(map(_prefix, values)):
        with contextlib.suppress(InputError):
            validate(of("", prefix))
            kept.append(prefix)
    return of(*kept)


def _shrunk(values: ConfigValues, side: int) -> dict[str, Any]:
    """Returns the patch sizes and `min_side` cut down to an image of this side."""
    return {"image.min_side": min(values["image.min_side"], side)} | {
        key: (*(size for size in sizes if size < side), side)
        for key, sizes in values.items()
        if key.endswith("descriptor.patch_sizes")
        and all(type(size) is int for size in sizes)
        and max(sizes, default=0) > side
    }


def _prefix(key: str) -> str:
    return _CHANNEL.findall(key)[0]


def _like(key: str, known: ConfigValues) -> Any:
    """Returns an example of the type that a key takes, or refuses an unknown key."""
    prefix = _prefix(key)
    name = key.removeprefix(prefix)
    allowed = [k for k in known if not prefix or k.startswith(CHANNEL_SECTIONS)]
    if name in allowed:
        return known.get(key, known[name])
    hint = suggestion(key, [prefix + k for k in allowed])
    if not prefix and key.startswith("channels"):
        hint = "A channel's key is like channels.NAME.codebook.size."
    raise InputError(f"Unknown config key {key}. {hint}")


def _choice_of(key: str, value: Any) -> str | None:
    """Returns the key that makes training choose this setting, or None."""
    if key.removeprefix(_prefix(key)) == "pooling.weight":
        return "choose.weights" if convert(key, value, float) else None
    return _CHOICES.get(key)


def _check_channel_names(given: ConfigValues, changes: ConfigValues) -> None:
    """Refuses a near miss of a channel's name, which would silently add a channel."""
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
