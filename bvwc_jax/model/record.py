"""The record of a training run: its settings, diagnostics and image hashes.

No feature or score depends on it.
"""

import dataclasses
import json
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

import jax

from bvwc_jax.configs.sections import (
    AFTER_THE_ENCODER,
    Keep,
    Runtime,
    defaults,
    hyperparameters_in,
)
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.settings import STATIC, check_value, fields_of, read, values_of
from bvwc_jax.encoder.hyperparameters import as_leaf, as_number, same_value
from bvwc_jax.encoder.names import main_key

# The static settings hold this in place of a value that is stored in a leaf.
PLACEHOLDER = 1.0


class _FrozenDict(dict[str, Any]):
    """A dict that can be the static part of a pytree."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return _FrozenDict, (dict(self),)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A model cannot be changed. Use dataclasses.replace.")

    __setitem__ = __delitem__ = __ior__ = _refuse  # type: ignore[assignment]
    clear = pop = popitem = setdefault = update = _refuse  # type: ignore[assignment]


def _static(**options: Any) -> Any:
    return dataclasses.field(metadata=STATIC, **options)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Record:
    """The settings, choices and diagnostics of a training run.

    A record from `fit` is static, and has no leaves.

    Attributes:
      asked: The config as it was given, by dotted key, without `runtime`.
      resolved: The values that training adjusted or chose in place of those.
      diagnostics: Objectives, convergence and skipped images.
      training_hashes: The hashes of the training images' pixels.
      hashed_in_full: Whether some are of JPEGs that were decoded without `quick`.
      provenance: For a model, two stored files. `signatures` has those of its training
        images, and `training` has their groups and suspect labels.
      runtime: The `runtime` settings. They are not saved.
      hyperparameters: For a stackable model, the real-valued settings that only
        training reads, as leaves.
      diagnostic_arrays: For a stackable model, its diagnostics as leaves.
    """

    asked: dict[str, Any] = _static()
    resolved: dict[str, Any] = _static(default_factory=dict)
    diagnostics: dict[str, Any] = _static(default_factory=dict)
    training_hashes: frozenset[str] = _static(default=frozenset())
    hashed_in_full: bool = _static(default=False)
    provenance: dict[str, bytes] = _static(default_factory=dict, repr=False)
    runtime: Runtime = _static(default=Runtime())
    hyperparameters: dict[str, Any] = dataclasses.field(default_factory=dict)
    diagnostic_arrays: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("asked", "resolved", "diagnostics", "provenance"):
            if type(value := getattr(self, name)) is not _FrozenDict:
                vars(self)[name] = _FrozenDict(value)

    @classmethod
    def of(cls, config: Any, resolved: Any = (), **rest: Any) -> "Record":
        """Makes one from the config as given, and the values that training chose."""
        values, usage = defaults() | flatten(config), fields_of(Runtime)
        for key, field in usage.items():
            check_value(key, values[key], field)
        asked = {
            key: value for key, value in flatten(config).items() if key not in usage
        }
        resolved = {
            key: value
            for key, value in dict(resolved).items()
            if asked.get(key) != value
        }
        return cls(asked, resolved, runtime=read(Runtime, values), **rest)

    @property
    def values(self) -> dict[str, Any]:
        """The config by dotted key, less the keys of stages that are not registered."""
        known = defaults()
        values = known | self.asked | self.resolved | values_of(self.runtime)
        return {key: value for key, value in values.items() if main_key(key) in known}

    def with_values(self, leaves: Mapping[str, Any]) -> "Record":
        """Returns a copy without leaves, whose settings have these leaves' values."""
        parts = {"asked": dict(self.asked), "resolved": dict(self.resolved)}
        values = self.values
        for key, leaf in (self.hyperparameters | dict(leaves)).items():
            if key not in values or not same_value(values[key], leaf):
                parts["resolved" if key in self.resolved else "asked"][key] = as_number(
                    leaf
                )
        numbers = {key: float(array) for key, array in self.diagnostic_arrays.items()}
        changes: Any = parts | {"hyperparameters": {}, "diagnostic_arrays": {}}
        return dataclasses.replace(
            self, diagnostics=self.diagnostics | numbers, **changes
        )

    def stackable(
        self, values: Mapping[str, Any], of_encoder: Collection[str]
    ) -> "Record":
        """Returns a record whose static part does not depend on real-valued settings.

        Those are taken from `values` and become leaves, unless the encoder has them
        already. The weight of a channel that is left out stays static.
        """
        leaves = {
            key: as_leaf(value)
            for key, value in hyperparameters_in(values).items()
            if key in of_encoder or main_key(key) != "pooling.weight"
        }
        return dataclasses.replace(
            self,
            asked=self.asked | dict.fromkeys(leaves, PLACEHOLDER),
            resolved={
                key: value for key, value in self.resolved.items() if key not in leaves
            },
            hyperparameters={
                key: leaf for key, leaf in leaves.items() if key not in of_encoder
            },
        )

    def under(self, config: Any) -> "Record":
        """Returns a copy with another config."""
        ours, theirs, new = self.values, defaults() | flatten(config), Record.of(config)
        keys = (ours | theirs).keys() - fields_of(Runtime).keys()
        changed = [key for key in keys if ours.get(key) != theirs.get(key)]
        settings: Any = {"asked": new.asked, "resolved": {}} if changed else {}
        record = dataclasses.replace(self, runtime=new.runtime, **settings)
        forgets = any(key.startswith("keep.") for key in changed)
        return record.as_kept() if forgets else record

    def with_encoder(self, other: "Record") -> "Record":
        """Returns a copy with another encoder's settings, keeping those of the head."""

        def joined(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> Any:
            of_head = {
                key: value
                for key, value in ours.items()
                if key.startswith(AFTER_THE_ENCODER)
            }
            rest = (key for key in theirs if not key.startswith(AFTER_THE_ENCODER))
            return {key: theirs[key] for key in rest} | of_head

        return dataclasses.replace(
            self,
            asked=joined(self.asked, other.asked),
            resolved=joined(self.resolved, other.resolved),
            hyperparameters=joined(self.hyperparameters, other.hyperparameters),
            training_hashes=self.training_hashes | other.training_hashes,
            hashed_in_full=self.hashed_in_full or other.hashed_in_full,
        )

    def as_kept(self) -> "Record":
        """Returns a copy without the file names that the `keep` settings rule out."""
        keep, provenance = read(Keep, self.asked), dict(self.provenance)
        if not keep.signatures:
            provenance.pop("signatures", None)
        if keep.signatures or keep.novelty:
            return dataclasses.replace(self, provenance=provenance)
        lists = {"skipped", "outliers"} & {"skipped", *self.diagnostics}
        unnamed = {
            items: ["an image"] * len(self.diagnostics.get(items, ()))
            for items in lists
        }
        diagnostics = self.diagnostics | unnamed
        return dataclasses.replace(self, provenance={}, diagnostics=diagnostics)

    @property
    def training(self) -> dict[str, Any]:
        """The training images' `groups`, and those whose labels are `doubtful`."""
        return json.loads(self.provenance.get("training", b"{}"))
