"""Names for the types that many modules share."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import numpy as np

# An array on a device or on the host.
AnyArray: TypeAlias = jax.Array | np.ndarray
# Arrays in any nesting of containers that JAX knows. Python has no type for that.
PyTree: TypeAlias = Any
# Config values by their keys, such as {"codebook.size": 256}.
ConfigValues: TypeAlias = Mapping[str, Any]
# Figures, names and lists of them, in the form in which a JSON file holds them.
JsonObject: TypeAlias = dict[str, Any]
