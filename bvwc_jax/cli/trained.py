"""The flags of the commands that open a model or an encoder."""

from collections.abc import Callable
from typing import Any, TypeVar

from absl import flags

from bvwc_jax.configs.config_file import is_config_file, run_config_file
from bvwc_jax.configs.sections import Runtime
from bvwc_jax.configs.values import convert, flatten
from bvwc_jax.core.errors import require, suggestion
from bvwc_jax.core.settings import check_value, fields_of

T = TypeVar("T", bound=Any)

CONFIG_HELP = (
    "A FILE.py that registers the model's own stages. Of its settings, and of "
    "--config.KEY flags, only runtime.* count."
)


def config_flag(values: flags.FlagValues) -> flags.FlagHolder[str | None]:
    """Defines --config."""
    return flags.DEFINE_string("config", None, CONFIG_HELP, values)


def open_trained(
    load: Callable[[str], T], path: str, config: str | None, overrides: dict[str, Any]
) -> T:
    """Registers a config file's stages, loads, and sets the runtime."""
    known = fields_of(Runtime)
    require(
        not config or is_config_file(config),
        "A model holds its settings, so --config can only be a file of stages.",
    )
    for key in overrides:
        require(
            key in known,
            f"A model holds its settings, so --config.{key} cannot change. "
            f"{suggestion(key, known)}",
        )
    stated = flatten(run_config_file(config, required=False)) if config else {}
    trained = load(path)
    for key, value in (stated | overrides).items():
        if key in known:
            field = known[key]
            check_value(key, value := convert(key, value, type(field.default)), field)
            getattr(trained, "encoder", trained).config.runtime[field.name] = value
    return trained
