"""How an encoder or a model came to be. Encoding and scoring never read it."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.sections import (
    AFTER_THE_ENCODER,
    Keep,
    Runtime,
    defaults,
    dial_keys,
    is_dial,
)
from bvwc_jax.configs.values import flatten, watched
from bvwc_jax.core.settings import check_value, fields_of, read, values_of
from bvwc_jax.encoder.names import main_key
from bvwc_jax.runtime.cache import fingerprint


@dataclasses.dataclass(frozen=True)
class Record:
    """What was asked, chosen and seen.

    Attributes:
      asked: The config as it was given, by dotted key, without `runtime`.
      settled: The values that training adjusted or chose in place of those.
      diagnostics: Objectives, convergence and skipped images.
      training_hashes: Of the training images' pixels.
      hashed_in_full: Whether some are of JPEGs that were decoded without `quick`.
      provenance: Of a model, as files' contents: its training images' `signatures`, and
        in `training` their groups and suspect labels.
      runtime: How its holder uses this machine. It is not saved.
    """

    asked: dict[str, Any] = dataclasses.field(hash=False)
    settled: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    diagnostics: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    training_hashes: frozenset[str] = frozenset()
    hashed_in_full: bool = False
    provenance: dict[str, bytes] = dataclasses.field(
        default_factory=dict, hash=False, repr=False
    )
    runtime: Runtime = dataclasses.field(default=Runtime(), compare=False)

    @classmethod
    def of(cls, config: Any, settled: Any = (), **rest: Any) -> "Record":
        """From the config before training, and the values that training put in it."""
        values, usage = defaults() | flatten(config), fields_of(Runtime)
        for key, field in usage.items():
            check_value(key, values[key], field)
        asked = {key: x for key, x in flatten(config).items() if key not in usage}
        settled = {key: x for key, x in dict(settled).items() if asked.get(key) != x}
        return cls(asked, settled, runtime=read(Runtime, values), **rest)

    @property
    def values(self) -> dict[str, Any]:
        """The config by dotted key, less the keys of stages that are not registered."""
        known = defaults()
        values = known | self.asked | self.settled | values_of(self.runtime)
        return {k: x for k, x in values.items() if main_key(k) in known}

    @functools.cached_property
    def parted(self) -> tuple[dict[str, Any], tuple[tuple[str, Any], ...]]:
        """The `values` that are a model's leaves, and the others besides `runtime`."""
        values, keys = self.values, dial_keys()
        dials = {key: x for key, x in values.items() if is_dial(key, keys)}
        rest = values.keys() - dials.keys() - fields_of(Runtime).keys()
        return dials, tuple((key, values[key]) for key in sorted(rest))

    @functools.cached_property
    def digest(self) -> bytes:
        """Tells its run from others."""
        files = {k: np.frombuffer(x, np.uint8) for k, x in self.provenance.items()}
        run = repr(self.diagnostics), sorted(self.training_hashes), files
        return bytes.fromhex(fingerprint(self.asked, self.settled, run))[:8]

    def dial(self, key: str) -> float:
        """The value of one of those leaves, which a channel may inherit."""
        return self.parted[0].get(key, self.parted[0].get(main_key(key), np.nan))

    def dialled(self, dials: Mapping[str, float]) -> "Record":
        """With these values, if they are not its own."""
        record = self
        for key in sorted(dials, key=len):  # A channel inherits, so it comes later.
            if np.float32(record.dial(key)) != np.float32(dials[key]):
                part = "settled" if key in record.settled else "asked"
                values = getattr(record, part) | {key: dials[key]}
                record = dataclasses.replace(record, **{part: values})
        return record

    def config(self, on_change: Callable[[ConfigDict], None], dials: Any) -> ConfigDict:
        """The `values` under any `dials`, as a config that reports each assignment."""
        return watched(self.values | (dials or {}), on_change)

    def changed_in(self, config: Any) -> list[str]:
        """The keys besides `runtime` in which a config differs."""
        ours, theirs = self.values, defaults() | flatten(config)
        keys = (ours | theirs).keys() - fields_of(Runtime).keys()
        return sorted(key for key in keys if ours.get(key) != theirs.get(key))

    def under(self, config: Any) -> "Record":
        """With another config."""
        changed, new = self.changed_in(config), Record.of(config)
        settings: Any = {"asked": new.asked, "settled": {}} if changed else {}
        record = dataclasses.replace(self, runtime=new.runtime, **settings)
        forgets = any(key.startswith("keep.") for key in changed)
        return record.as_kept() if forgets else record

    def with_encoder(self, other: "Record") -> "Record":
        """With another encoder's settings and images, and its own head's."""

        def joined(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> Any:
            own = {k: x for k, x in ours.items() if k.startswith(AFTER_THE_ENCODER)}
            rest = (key for key in theirs if not key.startswith(AFTER_THE_ENCODER))
            return {key: theirs[key] for key in rest} | own

        return dataclasses.replace(
            self,
            asked=joined(self.asked, other.asked),
            settled=joined(self.settled, other.settled),
            training_hashes=self.training_hashes | other.training_hashes,
            hashed_in_full=self.hashed_in_full or other.hashed_in_full,
        )

    def as_kept(self) -> "Record":
        """Without the names that its `keep` settings rule out."""
        keep, provenance = read(Keep, self.asked), dict(self.provenance)
        if not keep.signatures:
            provenance.pop("signatures", None)
        if keep.signatures or keep.novelty:
            return dataclasses.replace(self, provenance=provenance)
        skipped = {"skipped": ["an image" for _ in self.diagnostics.get("skipped", ())]}
        diagnostics = self.diagnostics | skipped
        return dataclasses.replace(self, provenance={}, diagnostics=diagnostics)

    @property
    def training(self) -> dict[str, Any]:
        """The training images' `groups`, and those whose labels are `doubtful`."""
        return json.loads(self.provenance.get("training", b"{}"))
