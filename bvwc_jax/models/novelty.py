"""How unlike its training images a model finds an image."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.data.images import ImageSource
from bvwc_jax.encoder.encoder import describe, describe_each, pool
from bvwc_jax.encoder.names import MAIN
from bvwc_jax.encoder.summary import Summary, summary
from bvwc_jax.models.encoder import Encoder
from bvwc_jax.progress import log, progress
from bvwc_jax.runtime.plan import IMAGE, plan_for
from bvwc_jax.settings import require

_AXES = 32
# Of a Gaussian's whole variance, this share is added in every direction.
_RIDGE = 0.01
_FOLDS = 5
_FAR_OUT = 3
# For doubt, word usage twice, moments, blankness, noise and blur: the least standard
# deviation, so that a few similar images do not make all others strange.
_LEAST_DEVIATIONS = (0.02, 0.005, 0.1, 0.1, 0.2, 0.02, 0.2)
# Light and focus vary harmlessly, so the pixels count only when they are far out.
_HEAD_STARTS = (0, 0, 0, 0, 1.5, 1.5, 1.5)
_NORMAL_ONLY_HEAD_STARTS = (0, 4, 4, 4, 4, 4, 4)


class _Gaussian(NamedTuple):
    """A mean, the main axes about it, and the variance in every other direction."""

    mean: np.ndarray
    axes: np.ndarray
    ridge: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> "_Gaussian":
        mean = rows.mean(0)
        _, sizes, axes = np.linalg.svd(rows - mean, full_matrices=False)
        variances = sizes**2 / len(rows)
        ridge = np.asarray(_RIDGE * variances.sum() + 1e-12)
        damped = axes * np.sqrt(variances / (variances + ridge))[:, None]
        return cls(mean, damped[:_AXES], ridge)

    def distances(self, rows: np.ndarray) -> np.ndarray:
        """Mahalanobis's, on a logarithmic scale."""
        apart = (rows - self.mean).astype(np.float64)
        squares = np.sum(apart**2, 1) - np.sum((apart @ self.axes.T) ** 2, 1)
        return np.log1p(np.maximum(squares, 0) / self.ridge)


class _Shape(NamedTuple):
    """Where summaries lie."""

    usage: _Gaussian
    moments: _Gaussian

    @classmethod
    def of(cls, sample: Summary) -> "_Shape":
        return cls(_Gaussian.of(sample.usage), _Gaussian.of(sample.moments))

    def distances(self, images: Summary) -> np.ndarray:
        """[n, 6], each higher for a stranger image."""
        # The angle sees too few words, and the Gaussian an unknown mix of them.
        usual = self.usage.mean / (np.linalg.norm(self.usage.mean) or 1)
        return np.column_stack(
            [
                1 - images.usage @ usual,
                self.usage.distances(images.usage),
                self.moments.distances(images.moments),
                images.texture,
                -np.log(images.texture[:, 1] + 1e-3),
            ]
        )


class Reference(NamedTuple):
    """What held-out training images were like.

    Attributes:
      shape: Where their summaries lie.
      zeros: [7] for each measure, the value that counts as 0.
      deviations: [7] and its standard deviation.
      held_out: Their own novelties, in rising order.
    """

    shape: _Shape
    zeros: np.ndarray
    deviations: np.ndarray
    held_out: np.ndarray

    @classmethod
    def of(
        cls, sample: Summary, doubts: np.ndarray, units: np.ndarray, normal_only: bool
    ) -> "Reference":
        """From their summaries, held-out `doubt`, and groups or other `units`."""
        shape = _Shape.of(sample)
        distances = shape.distances(sample)
        folds = np.unique(units, return_inverse=True)[1] % _FOLDS
        for fold in np.unique(folds) if folds.any() else ():
            rest, own = (
                Summary(*(x[rows] for x in sample))
                for rows in (folds != fold, folds == fold)
            )
            distances[folds == fold] = _Shape.of(rest).distances(own)
        measures = np.column_stack([doubts, distances])
        deviations = np.maximum(measures.std(0), _LEAST_DEVIATIONS)
        starts = _NORMAL_ONLY_HEAD_STARTS if normal_only else _HEAD_STARTS
        zeros = measures.mean(0) + deviations * starts
        return cls(
            shape, zeros, deviations, np.sort(_join(measures, zeros, deviations))
        )

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Reference":
        """The reverse of `arrays`."""
        shape = _Shape._make(
            _Gaussian._make(arrays[f"{part}_{name}"] for name in _Gaussian._fields)
            for part in _Shape._fields
        )
        return cls(shape, *(arrays[name] for name in cls._fields[1:]))

    def arrays(self) -> dict[str, Any]:
        """By name."""
        rest = dict(zip(self._fields[1:], self[1:], strict=True))
        return rest | {
            f"{part}_{name}": array
            for part, gaussian in self.shape._asdict().items()
            for name, array in gaussian._asdict().items()
        }

    def novelty(self, images: Summary, doubts: np.ndarray) -> np.ndarray:
        """[n]: about how many standard deviations out the worst measure is."""
        measures = np.column_stack([doubts, self.shape.distances(images)])
        return _join(measures, self.zeros, self.deviations)

    @property
    def far_out(self) -> float:
        """A novelty that no image of the known kinds is expected to reach."""
        return float(np.quantile(self.held_out, 0.95)) + _FAR_OUT

    def limit(self, false_alarms: float) -> float:
        """The novelty that this share of new images of the known kinds exceeds."""
        require(
            0 < false_alarms < 1 and not isinstance(false_alarms, bool),
            f"A rate of false alarms is above 0 and below 1, not {false_alarms}.",
        )
        count = len(self.held_out)
        if not (allowed := int(false_alarms * (count + 1) + 1e-9)):
            log.warning(
                "%d held-out images cannot set a rate of false alarms below %.2g: "
                "using that.",
                count,
                1 / (count + 1),
            )
        return float(self.held_out[-max(allowed, 1)])


def doubt(scores: np.ndarray, normal_only: bool, multilabel: bool) -> np.ndarray:
    """[n] how unsure the classifier is. With many labels, a clear no is sure too."""
    if normal_only:
        return scores[:, 0]
    return -np.abs(scores).min(1) if multilabel else -scores.max(1)


def _join(measures: Any, zeros: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """A soft maximum: any one measure can raise the alarm, and several add up."""
    return 2 * np.logaddexp.reduce((measures - zeros) / deviations / 2, 1) - 2


def summarize_images(
    encoder: Encoder, images: Sequence[ImageSource], features: bool = False
) -> Iterator[Any]:
    """Yields each readable image's `Summary`; with `features`, (feature, summary)."""
    plan, (channel, arrays) = plan_for(encoder), encoder.parts[MAIN]
    if features:
        described = describe(encoder, IMAGE, plan)
    else:
        described = describe_each(
            [(channel.descriptor, arrays.descriptor)], IMAGE, plan
        )
    wanted = summary(encoder, IMAGE, described[0], plan)
    wanted = (pool(encoder, described, plan), wanted) if features else wanted
    results = plan.run(wanted, images, encoder.framing, encoder.record.runtime)
    yield from progress(results, "Measuring", len(images))
