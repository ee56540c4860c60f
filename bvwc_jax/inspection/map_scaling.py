"""Calibrates a detector's maps on those of held-out good images."""

import dataclasses
from typing import Any

import numpy as np

from bvwc_jax.heads.anomaly_map import AnomalyMapHead
from bvwc_jax.heads.detector import CLASSES

_HIGH = 0.995
# This is a share of the usual distance. Synthetic images can be so alike that any
# change would look huge.
_LEAST_SCALE = 0.02
# Each cell's variance is blurred over this many cells, and this share of the mean
# variance is added.
_BLUR, _PRIOR = 4, 0.3
# How much a cell's own deviation and mean count. At full weight, plain areas would
# cause false alarms.
_DEVIATION_POWER, _MEAN_SHARE = 0.35, 0.15


def scaled_head(
    maps: np.ndarray, weights: list[float], **fields: Any
) -> AnomalyMapHead:
    """A head without thresholds, from [images, channels, rows, columns] maps.

    In each channel, a good cell is 0 at the median and 1 at the 99.5th percentile.
    """
    from scipy import ndimage  # Slow to import, and not needed to predict.

    means = maps.mean((2, 3))
    gains, base = [], np.zeros(maps.shape[2:])
    for channel, share in enumerate(np.divide(weights, sum(weights))):
        centred = maps[:, channel] - means[:, channel, None, None]
        usual = ndimage.gaussian_filter(centred.mean(0), _BLUR)
        variances = ndimage.gaussian_filter(np.mean((centred - usual) ** 2, 0), _BLUR)
        variances += _PRIOR * variances.mean() + 1e-12
        gain = (variances / variances.mean()) ** -_DEVIATION_POWER
        offset = -_MEAN_SHARE * usual * gain
        median, high = np.quantile(centred * gain + offset, [0.5, _HIGH])
        scale = share / max(
            high - median, _LEAST_SCALE * means[:, channel].mean(), 1e-6
        )
        gains.append(gain * scale)
        base += (offset - median) * scale
    columns = np.outer(gains, [1, 0]).astype(np.float32)
    return AnomalyMapHead(
        classes=CLASSES,
        flagged=((0,),),
        weights=columns,
        bias=np.zeros(2, np.float32),
        base=base.astype(np.float32),
        levels=means.max(0),
        mask_limit=np.zeros((), np.float32),
        **fields,
    )


def rescaled(head: AnomalyMapHead, factor: float) -> AnomalyMapHead:
    """Multiplies the maps of a head that has no thresholds yet by a factor."""
    gain = np.float32(factor)
    return dataclasses.replace(head, weights=head.weights * gain, base=head.base * gain)
