"""Decides which values are black and white in images that are not 8-bit."""

import math
from collections.abc import Sequence
from typing import NamedTuple

# What floats are usually scaled to, and how far resizing can overshoot that.
_FLOAT_WHITES = (1.0, 255.0, 65535.0)
_OVERSHOOT = 0.5
# If the learned range is this wide, floats from 0 to 1 are taken as already scaled.
# Otherwise they would come out blank.
_WIDE = 16
# Values that fill less of their range than this would leave HOG little to see.
_LEAST_FILLED, _MARGIN = 1 / 8, 0.1


class Extent(NamedTuple):
    """An image's least and greatest stored value, with and without lone hot pixels."""

    low: float
    high: float
    bulk_low: float
    bulk_high: float
    is_float: bool

    @property
    def within_unit(self) -> bool:
        """Whether it looks like what `read_image` gives."""
        return range_of(self.low, self.high, self.is_float) == (0, 1)


def white_of(largest: float, is_float: bool) -> float:
    """Returns the white level for values up to `largest`.

    It is 1 for floats up to 1, and otherwise the smallest 2ᵇ - 1 (b ≥ 8) that holds
    them.
    """
    if is_float:
        largest /= 1 + 1e-6  # Rounding must not change the range.
        if largest <= 1:
            return 1
    return 2.0 ** max(8, math.ceil(largest).bit_length()) - 1


def range_of(low: float, high: float, is_float: bool) -> tuple[float, float]:
    """The (black, white) of an image with these extremes."""
    for white in _FLOAT_WHITES if is_float else ():
        reaches = white == 1 or high > white / 2
        # An edge that overshoots much also undershoots.
        slack = _OVERSHOOT if white == 1 or low < 0 else _OVERSHOOT / 3
        if reaches and -slack * white <= low and high <= (1 + slack) * white:
            return 0, white
    black = min(0, low)
    return black, black + white_of(high - black, is_float and not black)


def range_for(
    image: Extent, given: Sequence[float], learned: bool
) -> tuple[float, float]:
    """Returns the (black, white) by which to scale an image."""
    if not given or (learned and image.within_unit and given[1] - given[0] >= _WIDE):
        return range_of(image.low, image.high, image.is_float)
    return given[0], given[1]


def common_range(images: Sequence[Extent]) -> tuple[float, ...]:
    """One (black, white) for a data set. Empty if its images need none."""
    unscaled = [image for image in images if not image.within_unit]
    if not unscaled:
        return ()
    if max(x.high for x in unscaled) - min(0, *(x.low for x in unscaled)) >= _WIDE:
        images = unscaled
    is_float = all(image.is_float for image in images)
    low, high = (
        min(image.bulk_low for image in images),
        max(x.bulk_high for x in images),
    )
    whole = range_of(
        min(image.low for image in images), max(x.high for x in images), is_float
    )
    # A hot pixel must not darken every image.
    for black, white in (whole, range_of(low, high, is_float)):
        if high - low >= _LEAST_FILLED * (white - black) or high == low:
            return float(black), float(white)
    return low - _MARGIN * (high - low), high + _MARGIN * (high - low)
