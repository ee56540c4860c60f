"""The strict test of the same picture, by keypoints and pixels. It needs OpenCV.

It tells an edited copy from another photo of the same thing, for `bvwc duplicates`.
"""

from typing import NamedTuple

import numpy as np

from bvwc_jax.copies import geometry
from bvwc_jax.copies.geometry import Agreement, KeypointImage

_PAPER, _SAME_LAYOUT, _LEAST_PAIRS = 190, 0.85, 10


class Likeness(NamedTuple):
    """How much of two pictures' detail agrees, and how they are aligned.

    Attributes:
      score: The share of the detail that agrees.
      matrix: The [3, 3] map from the first's (x, y) to the second's, as shares of their
        sides.
      whole: Whether the two frames coincide, with no crop.
    """

    score: float
    matrix: np.ndarray
    whole: bool = False


def likeness(first: KeypointImage, second: KeypointImage) -> Likeness | None:
    """Compares two pictures, and returns None unless one is a copy of the other."""

    def result(found: Agreement, matrix: np.ndarray, whole: bool = False) -> Likeness:
        ours, theirs = (geometry.to_pixels(x.pixels.shape) for x in (first, second))
        shares = np.linalg.inv(theirs) @ np.vstack([matrix, [0, 0, 1]]) @ ours
        return Likeness(found.overall, shares, whole)

    frames, fit = geometry.frame_to_frame(first, second)
    if fit > 0.5 and _agrees(found := geometry.agreement(first, second, frames), 0.75):
        return result(found, frames, True)
    for mirrored in (False, True):
        if aligned := geometry.align(first, second, mirrored=mirrored):
            found = geometry.agreement(first, second, aligned.matrix)
            # An edit crops along the axes or rotates about the centre. A second shot by
            # hand does neither, and never matches as tightly.
            edited = (
                (found.inside > 0.97 and geometry.is_square_on(aligned.matrix))
                or geometry.is_centred(first, second, aligned.matrix)
                or found.tightness > 0.997
            )
            # The alignment was fitted to these pictures, so a higher agreement is
            # needed.
            if edited and _agrees(found, 0.9):
                return result(found, aligned.matrix)
    return None


def may_be_pages(first: KeypointImage, second: KeypointImage) -> bool:
    """Whether both look like printed pages with one layout.

    Print is too fine for `likeness`, so such pairs go to `page_likeness`.
    """
    paper = all(np.median(x.pixels) > _PAPER for x in (first, second))
    return paper and geometry.frame_to_frame(first, second)[1] > _SAME_LAYOUT


def page_likeness(first: KeypointImage, second: KeypointImage) -> float:
    """Returns a score above 0 if two pages are scans of the same sheet."""
    aligned = geometry.align(first, second)
    if not aligned or len(aligned.pairs) < _LEAST_PAIRS:
        return 0
    spread = aligned.pairs[:, 0].std(0) / first.keypoints[0].std(0)
    found = geometry.agreement(first, second, aligned.matrix)
    whole = spread.min() > 0.7 and min(found.inside, found.covered) > 0.85
    return found.overall if whole and found.tightness > 0.68 else 0


def _agrees(found: Agreement, in_the_middle: float) -> bool:
    """Whether two aligned pictures agree enough, above all in their middle.

    A caption changes only the border, and a shared frame makes only the border agree.
    """
    overlap = found.inside > 0.8 and found.covered > 0.2 and found.detail > 0.02
    return overlap and found.overall > 0.65 and found.central > in_the_middle
