"""The registry in which descriptors, codebooks, coders and poolings get their names."""

import re
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

from bvwc_jax.core.errors import InputError, require, suggestion
from bvwc_jax.core.settings import SETTING_TYPES, Settings, fields_of, read, values_of

StageT = TypeVar("StageT", bound="Stage")


class Stage(Settings):
    """One implementation of a step of the pipeline, such as the coder `llc`.

    Each kind of step has its own subclass and registry.

    Attributes:
      selector: The config key that picks a stage of this kind.
      registry: The stages of this kind, by name.
      registered_name: This stage's name there.
      source: The code that defined it. Cached results are keyed on this.
    """

    selector: ClassVar[str]
    registry: ClassVar[dict[str, Any]]
    registered_name: ClassVar[str]
    source: ClassVar[types.CodeType]

    @property
    def needs_host(self) -> str | None:
        """The config key that stops this stage from learning under `jit`, or None.

        `train` refuses a stage that has one.
        """
        return self.selector


def register(name: str) -> Callable[[type[StageT]], type[StageT]]:
    """Makes a `Descriptor`, `Codebook`, `Coder` or `Pooling` known by a name.

    Its annotated attributes become config keys. Running a definition again, as a
    notebook does, replaces it; any other use of a taken name is refused.

    Args:
      name: One word, by which a config selects the stage.

    Returns:
      A class decorator.

    Examples:
      >>> @bv.register("first_word")
      ... class FirstWord(bv.LocalCoder):
      ...     def __call__(self, points, vocabulary, indices):
      ...         return bv.vq(points, vocabulary.words, indices=indices)
      >>> bv.get_config("llc", {"coding.method": "first_word"}).coding.method
      'first_word'
    """
    require(
        isinstance(name, str) and re.fullmatch(r"[\w-]+", name),
        f'A stage needs a name of one word, as in @register("mine"), not {name!r}.',
    )
    source = sys._getframe(1).f_code

    def add(stage: type[StageT]) -> type[StageT]:
        require(
            isinstance(stage, type) and hasattr(stage, "registry"),
            f"{name} must be a subclass of Descriptor, Codebook, Coder or Pooling.",
        )
        if taken := stage.registry.get(name):
            ours = taken.__module__.startswith("bvwc_jax.")
            require(
                taken.__name__ == stage.__name__
                and (not ours or taken.__module__ == stage.__module__),
                f"The {stage.selector} {name} is taken. Choose another name.",
            )
        for key, field in fields_of(stage).items():
            require(
                type(field.default) in SETTING_TYPES,
                f"The setting {key} of {name} needs a default that is a bool, int, "
                "float, str or tuple.",
            )
            require(
                key != stage.selector
                and field.name not in ("needs", "gives", "signed", "source"),
                f"{name} cannot have the setting {key}. Drop the annotation, or "
                "choose another name.",
            )
        stage.registered_name, stage.source = name, source
        stage.registry[name] = stage
        return stage

    return add


def read_stage(kind: type[StageT], values: Mapping[str, Any]) -> StageT:
    """Builds the stage of this kind that a flat config selects, with its settings."""
    name = values[kind.selector]
    if name not in kind.registry:
        raise InputError(
            f"Unknown {kind.selector} {name}. {suggestion(name, kind.registry)} A "
            "stage of your own must be registered first: import its file, or give a "
            "command --config=FILE.py."
        )
    return read(kind.registry[name], values)


def stage_values(stage: Stage) -> dict[str, Any]:
    """The reverse of `read_stage`."""
    return {stage.selector: stage.registered_name, **values_of(stage)}
