"""Declares groups of settings, each with its names, defaults and limits."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, TypeVar, dataclass_transform

from bvwc_jax.core.errors import one_of, require

S = TypeVar("S", bound="Settings")

# The metadata of a pytree's field that is not an array.
STATIC = {"static": True}
SETTING_TYPES = (bool, int, float, str, tuple)


def setting(
    default: Any,
    *,
    above: float | None = None,
    least: float | None = None,
    most: float | None = None,
    choices: Collection[str] | None = None,
    strict: bool = False,
    traced: bool = False,
) -> Any:
    """Declares a stage's setting together with its limits.

    Args:
      default: A bool, int, float, str or tuple of numbers. Values get its type.
      above: A number, or each number of a tuple, must be greater than this.
      least: Or at least this.
      most: And at most this.
      choices: The values that a str may have.
      strict: Refuse any other value than the default while the stage is not in use.
      traced: The stage takes this float as an array too, so `train` can trace it.

    Returns:
      A dataclass field.

    Examples:
      >>> @bv.register("scaled")
      ... class Scaled(bv.LocalCoder):
      ...     gain: float = bv.setting(1.0, above=0)
      >>> config = bv.get_config("llc", {"coding.method": "scaled", "coding.gain": 2})
      >>> config.coding.gain
      2.0
    """
    limits = {"above": above, "least": least, "most": most, "choices": choices}
    traits = {"strict": strict, "traced": traced}
    return dataclasses.field(default=default, metadata={**limits, **traits})


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Settings:
    """A frozen dataclass whose fields are the keys of one section of a config.

    Being hashable, it can be static under `jit`. A field that is itself `Settings`
    keeps its own section.
    """

    section: ClassVar[str]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def check(self) -> None:
        """Raises `InputError` if the settings cannot work together."""

    def without(self, *names: str) -> dict[str, Any]:
        """Returns its settings as keyword arguments, except for those named."""
        return {name: value for name, value in vars(self).items() if name not in names}


def _own_fields(group: Any) -> dict[str, dataclasses.Field[Any]]:
    return {f"{group.section}.{f.name}": f for f in dataclasses.fields(group)}


def fields_of(group: type[Settings]) -> dict[str, dataclasses.Field[Any]]:
    """A group's settings by dotted key."""
    fields = dict[str, Any]()
    for key, field in _own_fields(group).items():
        default = field.default
        fields |= (
            fields_of(type(default)) if isinstance(default, Settings) else {key: field}
        )
    return fields


def values_of(group: Settings) -> dict[str, Any]:
    """A group's values by dotted key."""
    values = dict[str, Any]()
    for key, field in _own_fields(group).items():
        value = getattr(group, field.name)
        values |= values_of(value) if isinstance(value, Settings) else {key: value}
    return values


def same_settings(first: Settings, second: Settings) -> bool:
    """Like `==`, but a traced value is equal only to the very same tracer."""
    pairs = zip(values_of(first).values(), values_of(second).values(), strict=False)
    return type(first) is type(second) and all(
        x is y or (type(x) is type(y) and type(x) in SETTING_TYPES and x == y)
        for x, y in pairs
    )


def read(group: type[S], values: Mapping[str, Any]) -> S:
    """Builds a group from values by dotted key. Missing keys get their defaults."""

    def value(key: str, default: Any) -> Any:
        nested = isinstance(default, Settings)
        return read(type(default), values) if nested else values.get(key, default)

    return group(
        **{x.name: value(key, x.default) for key, x in _own_fields(group).items()}
    )


def check_value(key: str, value: Any, field: dataclasses.Field[Any]) -> None:
    """Raises `InputError` if a value is outside its setting's limits."""
    above, least, most = map(field.metadata.get, ("above", "least", "most"))
    if choices := field.metadata.get("choices"):
        one_of(value, choices, key)
    if isinstance(value, tuple):
        limited = (above, least, most) != (None, None, None)
        for item in value if limited else ():
            require(
                type(item) is not tuple, f"{key} must be plain numbers, not {value}."
            )
            check_value(key, item, field)
    elif type(value) in (int, float):
        require(most is None or value <= most, f"{key} is at most {most}.")
        require(abs(value) < 2**31, f"{key} is too large: {value}. Keep it below 2³¹.")
        wrong = f"{key} must be {{}}, not {value}.".format
        require(above is None or value > above, wrong(f"above {above}"))
        require(least is None or value >= least, wrong(f"{least} or more"))


def narrowed(width: int, wanted: int, key: str) -> int:
    """Returns the width `wanted`, or the full `width` if `wanted` is 0."""
    require(wanted <= width, f"{key} is at most the descriptor's width, {width}.")
    return wanted or width
