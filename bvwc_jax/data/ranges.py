"""Which values of an image that is not 8-bit are black and white."""

import math

# What floats are usually scaled to, and how far resizing can overshoot that.
_FLOAT_WHITES = (1.0, 255.0, 65535.0)
_OVERSHOOT = 0.5


def white_of(largest: float, is_float: bool) -> float:
    """1 for floats up to that, and else the smallest 2ᵇ - 1 that holds the value."""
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
