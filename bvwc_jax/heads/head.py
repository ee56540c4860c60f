"""The base class of heads, which turn a feature into class scores."""

import dataclasses
import unicodedata
from collections.abc import Sequence
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.core.errors import require, suggestion
from bvwc_jax.core.numerics import as_float, matmul
from bvwc_jax.core.settings import STATIC
from bvwc_jax.core.types import AnyArray
from bvwc_jax.heads.coarse_map import CoarseMap


@dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Head:
    """Turns a feature into scores. A subclass is a pytree, saved by its fields.

    Attributes:
      classes: The names, in the order of the scores.
      weights: [feature width, classes].
      bias: [classes], with any threshold in it.
      flagged: For each threshold, the columns of the classes that it flags.
      multilabel: Whether an image has all the classes that score above 0.
      normal_only: Whether it learned from good images alone.
      gives_maps: Whether it has a `field`, which then gives its margins.
      reads_novelty: Whether `scores` needs the image's novelty.
      name: The name of its kind in a model file.
      leeway: For each measure of novelty, the standard deviations that are tolerated
        before it counts.
    """

    name: ClassVar[str]
    leeway: ClassVar[tuple[float, ...]]
    normal_only: ClassVar[bool] = False
    gives_maps: ClassVar[bool] = False
    reads_novelty: ClassVar[bool] = False

    classes: tuple[Any, ...] = dataclasses.field(metadata=STATIC)
    weights: Any
    bias: Any
    flagged: tuple[tuple[int, ...], ...] = dataclasses.field(
        default=(), metadata=STATIC
    )
    multilabel: bool = dataclasses.field(default=False, metadata=STATIC)

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, kw_only=True)(cls)
        jax.tree_util.register_dataclass(cls)

    def margins(self, features: Array) -> Array:
        """Returns the [n, classes] scores of [n, width] features, without novelty."""
        return matmul(as_float(features), self.weights) + self.bias

    def field(self, feature: Array) -> CoarseMap | None:
        """Returns how unusual each part of one image is, or None without maps."""
        return None

    def conclude(
        self, field: CoarseMap, novelty: Array | None
    ) -> tuple[Array, CoarseMap]:
        """Returns the scores and the final map of an image, from its raw map."""
        raise NotImplementedError

    def element_weights(self, feature: Array, column: int) -> Array:
        """What each element of one feature is multiplied by in a class's margin."""
        return jnp.asarray(self.weights)[:, column]

    def uncertainty(self, margins: AnyArray) -> Any:
        """Returns how unsure [..., classes] margins are, which is part of novelty."""
        raise NotImplementedError

    def scores(self, margins: Array, novelty: Array | None) -> Array:
        """Returns one image's [classes] scores, from its margins and novelty."""
        return margins

    def probabilities(self, scores: AnyArray) -> Array | None:
        """Returns the probabilities of [..., classes] scores, if it is calibrated."""
        return None

    def answers(self, scores: np.ndarray, top: int | None = None) -> list[int]:
        """The columns of one image's classes, or of its `top` ones, the best first."""
        count = top or (int(np.sum(scores > 0)) if self.multilabel else 1)
        return np.argsort(-scores, kind="stable")[:count].tolist()

    def warning_for(self, novelties: np.ndarray | None) -> str | None:
        """Returns a warning about a batch with these novelties, or None."""
        return None

    def scored_by(self, column: int) -> int:
        """Returns which column's score is reported for the answer `column`."""
        return column

    @property
    def expected(self) -> tuple[Any, ...]:
        """The names that the classes of a test set are likely to have."""
        return self.classes

    def match(
        self, classes: Sequence[Any], targets: np.ndarray, good: Any = None
    ) -> tuple[np.ndarray, list[int | None]]:
        """Maps a test set's classes to the head's columns.

        Returns the targets in those columns, and each class's column or None.
        """
        raise NotImplementedError

    def configured(self, values: Any) -> Self:
        """Returns a copy with the same arrays, under a config's values."""
        return self

    def about(self) -> dict[str, Any]:
        """What an exported program needs, in JSON, to turn scores into answers."""
        return {"classes": self.classes, "multilabel": self.multilabel}


def columns_of(names: str, classes: Sequence[Any], key: str) -> list[int]:
    """Returns the columns that a setting such as "crack,dent" names.

    A class whose own name has a comma can be named too.
    """
    known, names = list(map(str, classes)), unicodedata.normalize("NFC", names)
    given = [names] if names in known else [part.strip() for part in names.split(",")]
    for name in given:
        require(
            name in known, f"{key} names no class {name}. {suggestion(name, known)}"
        )
    return sorted(set(map(known.index, given)))
