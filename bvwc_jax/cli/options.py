"""Defines a command's flags, and reads those that several commands share."""

import dataclasses
from collections.abc import Callable
from typing import Any

from absl import flags

from bvwc_jax.cli import common
from bvwc_jax.cli.common import Arguments
from bvwc_jax.configs.config_file import is_config_file, run_config_file
from bvwc_jax.configs.sections import Runtime
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.errors import require, suggestion
from bvwc_jax.core.settings import fields_of
from bvwc_jax.datasets.listing import list_images

# A flag's default, or its type if it has none; its help; and a number's least value.
Option = tuple[Any, ...]

STAGES_HELP = (
    "A FILE.py that registers the model's own stages. Of its settings, and of "
    "--config.KEY flags, only runtime.* count."
)
_SHARED: dict[str, Option] = {
    "model": (str, "The model's .npz file."),
    "config": (str, STAGES_HELP),
    "seed": (0, "The random seed."),
    "skip_unreadable": (False, "Leave out unreadable images, and count them."),
    "exclude": ([], "Leave out files and folders, such as '*.png'."),
    "include_masks": (False, "Keep a folder's files that are masks of its images."),
    "codebook": (str, "Ready words, as .npy or .mat."),
    "output": (str, "Write the table here, not to standard output."),
    "report": (str, "Also write an HTML page with the pictures."),
}
_DEFINERS: dict[type, Any] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    list: flags.DEFINE_multi_string,
}


def define(shared: str, **further: Option) -> flags.FlagValues:
    """The shared flags of these names, and a command's own."""
    values, options = (
        flags.FlagValues(),
        {part: _SHARED[part] for part in shared.split()} | further,
    )
    for name, (default, text, *least) in options.items():
        kind = default if isinstance(default, type) else type(default)
        default = None if default is kind else default
        _DEFINERS[kind](name, default, text, *least, flag_values=values)
    return values


def required(values: flags.FlagValues, *names: str) -> list[str]:
    """The values of flags that must be given."""
    return common.require(*(values[name] for name in names))


def keywords(values: flags.FlagValues, names: str) -> dict[str, Any]:
    """The flags that are a function's arguments of the same names."""
    return {name: values[name].value for name in names.split()}


def given_images(arguments: Arguments, values: flags.FlagValues) -> list[Any]:
    """The images of the command line's paths."""
    return list_images(
        arguments.needed_paths(), **keywords(values, "exclude include_masks")
    )


def open_trained(
    load: Callable[[str], Any], path: str, config: str | None, overrides: dict[str, Any]
) -> Any:
    """Registers a config file's stages, loads, and sets the runtime."""
    known, fixed = fields_of(Runtime), "A model holds its settings, so --config"
    stages = not config or is_config_file(config)
    require(stages, f"{fixed} can only be a file of stages.")
    for key in overrides:
        require(key in known, f"{fixed}.{key} cannot change. {suggestion(key, known)}")
    stated = flatten(run_config_file(config, required=False)) if config else {}
    usage = {key: value for key, value in (stated | overrides).items() if key in known}
    if dataclasses.is_dataclass(trained := load(path)):
        return dataclasses.replace(trained, config=usage)  # type: ignore[type-var]
    trained.encoder = dataclasses.replace(trained.encoder, config=usage)  # An index.
    return trained
