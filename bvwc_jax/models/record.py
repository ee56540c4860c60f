"""How an encoder or a model came to be. Encoding and scoring never read it."""

import dataclasses
import functools
import io
import json
from typing import Any

from ml_collections import ConfigDict

from bvwc_jax.configs.sections import Runtime, defaults
from bvwc_jax.configs.values import flatten, nested
from bvwc_jax.files import read_arrays
from bvwc_jax.progress import log, some
from bvwc_jax.settings import check_value, fields_of, read, values_of


@dataclasses.dataclass(frozen=True)
class Record:
    """Compared by value, so that it can be the static part of a pytree.

    Attributes:
      asked: The config as it was given, by dotted key, without `runtime`.
      settled: The values that training adjusted or chose in place of those.
      diagnostics: Objectives, convergence and skipped images.
      training_hashes: Of the training images' pixels.
      first_runtime: What `config.runtime` starts as. It is not saved.
      kept: What a model keeps of its training images, as files' contents by name.
    """

    asked: dict[str, Any] = dataclasses.field(hash=False)
    settled: dict[str, Any] = dataclasses.field(hash=False)
    diagnostics: dict[str, Any] = dataclasses.field(hash=False)
    training_hashes: frozenset[str]
    first_runtime: Runtime = dataclasses.field(default=Runtime(), compare=False)
    kept: dict[str, bytes] = dataclasses.field(
        default_factory=dict, compare=False, repr=False
    )

    @classmethod
    def of(
        cls, asked: Any, resolved: Any, diagnostics: Any, hashes: Any, kept: Any = ()
    ) -> "Record":
        """From the config before training, and after it."""
        before, after = flatten(asked), flatten(resolved)
        runtime = read(Runtime, after)
        saved = [key for key in after if key not in fields_of(Runtime)]
        settled = {key: after[key] for key in saved if before.get(key) != after[key]}
        before = {key: before[key] for key in saved if key in before}
        return cls(before, settled, diagnostics, frozenset(hashes), runtime, dict(kept))

    def kept_arrays(self, name: str) -> dict[str, Any]:
        """The arrays of one thing that is kept, or none."""
        return read_arrays(io.BytesIO(self.kept[name])) if name in self.kept else {}

    @property
    def kept_facts(self) -> dict[str, Any]:
        """The training images' `groups`, and those whose labels are `doubtful`."""
        return json.loads(self.kept.get("training", b"{}"))

    @functools.cached_property
    def config(self) -> ConfigDict:
        """`asked` with `settled`, less the keys of stages that are not registered."""
        known = defaults()
        values = known | self.asked | self.settled | values_of(self.first_runtime)
        kept = {k: x for k, x in values.items() if ".".join(k.split(".")[-2:]) in known}
        return ConfigDict(nested(kept)).lock()

    @property
    def edited(self) -> list[str]:
        """The keys of `config`, besides `runtime`, that a user has assigned to."""
        stored = self.asked | self.settled
        return [k for k, x in flatten(self.config).items() if stored.get(k, x) != x]

    @property
    def runtime(self) -> Runtime:
        """`config.runtime` as it is now."""
        if edited := self.edited:
            log.warning(
                "An encoder's config is a record, so changing %s has no effect.",
                some(edited),
            )
        values = flatten(self.config)
        for key, field in fields_of(Runtime).items():
            check_value(key, values[key], field)
        return read(Runtime, values)
