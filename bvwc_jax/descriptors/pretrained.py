"""The base class of descriptors that use a pretrained network."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import jax

from bvwc_jax.core.errors import require
from bvwc_jax.core.types import ConfigValues
from bvwc_jax.descriptors.descriptor import Descriptor


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Weights:
    """A network's arrays and their file's hash. A model file stores only the hash."""

    arrays: Any
    sha256: str = dataclasses.field(metadata={"static": True})


class Pretrained(Descriptor):
    """Its arrays are `Weights`, which the host fetches by name and checks by hash."""

    works_in_grey = is_pretrained = True

    weights: str = ""
    sha256: str = ""

    @staticmethod
    def arrays_of(config: ConfigValues, tensors: Mapping[str, Any]) -> Any:
        """Converts a checkpoint's config.json and model.safetensors to the arrays."""
        raise NotImplementedError

    def resolved(self, weights: Weights) -> dict[str, Any]:
        """Returns the settings that follow from these weights, by dotted key."""
        return {"descriptor.sha256": weights.sha256}

    def check(self) -> None:
        require(self.weights, "descriptor.weights must name a network or a folder.")
        require(
            re.fullmatch("([0-9a-f]{64})?", self.sha256),
            "descriptor.sha256 must be empty, or 64 lower-case hexadecimal digits.",
        )
