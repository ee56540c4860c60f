"""The base of the anomaly detectors, which learn from good images alone."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from bvwc_jax.core.errors import require, some
from bvwc_jax.core.settings import STATIC
from bvwc_jax.core.types import AnyArray
from bvwc_jax.heads.head import Head, columns_of

CLASSES = ("anomalous", "normal")

_LEAST_BATCH = 3
_GOOD_NAMES = ("good", "normal", "ok")


class Detector(Head):
    """A head with the classes "anomalous" and "normal".

    Its first score is above 0 for an anomalous image. The second is always 0.

    Attributes:
      good: The names that the good images had.
      novelty_limit: An image whose novelty is above this is anomalous, whatever its
        patches score.
    """

    name, normal_only = "detector", True
    leeway = (0, 4, 4, 4, 4, 4, 4, 4)

    good: tuple[Any, ...] = dataclasses.field(default=(), metadata=STATIC)
    novelty_limit: Any = None

    @property
    def reads_novelty(self) -> bool:  # type: ignore[override]
        return self.novelty_limit is not None

    def uncertainty(self, margins: AnyArray) -> Any:
        return margins[..., 0]

    def scores(self, margins: Array, novelty: Array | None) -> Array:
        if not self.reads_novelty:
            return margins
        # A blank frame has no unusual patch, so only its novelty can flag it.
        return margins.at[0].max(novelty - self.novelty_limit)

    def answers(self, scores: np.ndarray, top: int | None = None) -> list[int]:
        return [0 if scores[0] > 0 else 1]

    def warning_for(self, novelties: np.ndarray | None) -> str | None:
        if novelties is None or not self.reads_novelty:
            return None
        flagged = int(np.sum(novelties > np.asarray(self.novelty_limit)))
        if flagged < _LEAST_BATCH or 2 * flagged <= len(novelties):
            return None
        return (
            f"{flagged:,} of {len(novelties):,} images are flagged because they are "
            "unfamiliar as a whole. The conditions have changed, such as the light, "
            "the camera or the part. Restore them, or train again on new good images."
        )

    def scored_by(self, column: int) -> int:
        return 0

    @property
    def expected(self) -> tuple[Any, ...]:
        return *self.good, *_GOOD_NAMES

    def match(
        self, classes: Sequence[Any], targets: np.ndarray, good: Any = None
    ) -> tuple[np.ndarray, list[int | None]]:
        if good is None:
            names = [str(name).casefold() for name in classes]
            trained = {str(name).casefold() for name in self.good} & set(names)
            usual = set(_GOOD_NAMES) & set(names)
            # A folder of good images may be named for the defect that they lack.
            require(
                (trained or usual) and not (trained - usual and usual - trained),
                f"Which of the classes {some(classes, 10)} is the good one? Name it by "
                "--normal.",
            )
            passed = [c for c, name in enumerate(names) if name in trained | usual]
        else:
            passed = columns_of(str(good), classes, "--normal")
        bad = np.delete(targets > 0, passed, 1).sum(1) > 0
        matched = np.where(bad[:, None], [1, -1], [-1, 1]).astype(np.int8)
        return matched, [int(c in passed) for c in range(len(classes))]
