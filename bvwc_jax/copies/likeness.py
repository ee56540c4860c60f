"""The strict test: tells an edited copy from another picture of the same thing."""

from bvwc_jax.copies import geometry
from bvwc_jax.copies.geometry import Agreement, Scene


def likeness(first: Scene, second: Scene) -> float:
    """The share of their detail that agrees if one is a copy of the other, or 0."""
    matrix, fit = geometry.frame_to_frame(first, second)
    if fit > 0.5 and _agrees(found := geometry.agreement(first, second, matrix), 0.75):
        return found.overall
    for mirrored in (False, True):
        if aligned := geometry.align(first, second, mirrored=mirrored):
            found = geometry.agreement(first, second, aligned.matrix)
            # An editor cuts along the axes, or turns about the centre. A hand that
            # takes a second shot does neither, and the two never match as tightly.
            edited = (
                (found.inside > 0.97 and geometry.is_square_on(aligned.matrix))
                or geometry.is_centred(first, second, aligned.matrix)
                or found.tightness > 0.997
            )
            # The map was fitted to these very pictures, so more must agree.
            if edited and _agrees(found, 0.9):
                return found.overall
    return 0


def _agrees(found: Agreement, in_the_middle: float) -> bool:
    """A caption spoils the rim, and a shared frame cannot mend the middle."""
    overlap = found.inside > 0.8 and found.covered > 0.2 and found.detail > 0.02
    return overlap and found.overall > 0.65 and found.central > in_the_middle
