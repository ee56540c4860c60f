"""Lays one closeup on another, to a fraction of a pixel."""

import functools
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from bvwc_jax.copies.closeup import Closeup
from bvwc_jax.copies.geometry import to_pixels
from bvwc_jax.copies.likeness import Likeness
from bvwc_jax.host.extras import opencv

_REFINED_AT = 640


def blurred(pixels: np.ndarray, sigma: float) -> np.ndarray:
    """By a Gaussian."""
    return opencv().GaussianBlur(pixels, (0, 0), sigma)


def shrunk(pixels: np.ndarray, factors: Any) -> np.ndarray:
    """By these factors (down, across), wherever they are above 1."""
    shape = np.rint(pixels.shape[:2] / np.maximum(factors, 1) / np.ones(2))
    size = tuple(shape.astype(int).clip(1)[::-1].tolist())
    if size == pixels.shape[1::-1]:
        return pixels
    # OpenCV's filters alias, which would look like a changed stroke.
    planes = (Image.fromarray(x) for x in np.moveaxis(np.atleast_3d(pixels), 2, 0))
    small = np.dstack(
        [np.asarray(x.resize(size, Image.Resampling.BICUBIC)) for x in planes]
    )
    return small if pixels.ndim == 3 else small[..., 0]


def _in_pixels(
    matrix: np.ndarray, ours: tuple[int, ...], theirs: tuple[int, ...]
) -> Any:
    return to_pixels(theirs) @ matrix @ np.linalg.inv(to_pixels(ours))


class Laid:
    """The `other` picture in the frame of one's `own`, at the coarser's resolution.

    Attributes:
      matrix: From shares of the own sides to shares of the other's.
      fineness: How many of the other's pixels lie along one own pixel, in their files.
      exact: Whether each own pixel lies on one of the other's.
      inside: Which own pixels lie in the other picture.
    """

    def __init__(self, own: Closeup, other: Closeup, matrix: np.ndarray) -> None:
        self.own, self.other, self.matrix = own, other, matrix
        self.fineness = (
            abs(np.linalg.det(_in_pixels(matrix, own.size, other.size))) ** 0.5
        )
        full = _in_pixels(matrix, own.grey.shape, other.grey.shape)
        self.exact = (
            np.abs(full - np.rint(full)).max() < 1e-6 and abs(self.fineness - 1) < 1e-6
        )
        linear = full[1::-1, 1::-1]
        self._own_factors = 1 / np.hypot(*linear)
        self._other_factors = np.hypot(*linear.T)
        self.ours = shrunk(own.grey, self._own_factors)
        self.theirs = self.brought(other.grey)
        self.inside = self.brought(np.ones_like(other.grey), False) > 0.5

    def brought(self, plane: np.ndarray, repeats: bool = True) -> np.ndarray:
        """One of the other's planes, in this frame."""
        cv2, plane = opencv(), shrunk(plane, self._other_factors)
        to = _in_pixels(self.matrix, self.ours.shape, plane.shape)
        on_pixels = np.abs(to - np.rint(to)).max() < 1e-6 or not repeats
        flags = (
            cv2.INTER_NEAREST if on_pixels else cv2.INTER_CUBIC
        ) | cv2.WARP_INVERSE_MAP
        border = cv2.BORDER_REPLICATE if repeats else cv2.BORDER_CONSTANT
        return cv2.warpAffine(
            plane, to[:2], self.ours.shape[::-1], flags=flags, borderMode=border
        )

    @functools.cached_property
    def back(self) -> "Laid":
        """The own picture in the other's frame."""
        return Laid(self.other, self.own, np.linalg.inv(self.matrix))

    @functools.cached_property
    def chromas(self) -> tuple[np.ndarray, np.ndarray]:
        """The own and the other's, in this frame."""
        own, other, none = (
            self.own.chroma,
            self.other.chroma,
            np.zeros((*self.ours.shape, 2), np.float32),
        )
        ours = none if own is None else shrunk(own, self._own_factors)
        return ours, none if other is None else self.brought(other)


class Pair(NamedTuple):
    """Each of two pictures with the other laid on it."""

    first: Laid
    second: Laid


def lay(first: Closeup, second: Closeup, like: Likeness) -> Pair:
    """From how they lay on each other when they were small."""
    matrix = like.matrix if like.whole else _refined(first, second, like.matrix)
    return Pair(laid := Laid(first, second, matrix), laid.back)


def _refined(first: Closeup, second: Closeup, matrix: np.ndarray) -> np.ndarray:
    cv2, area = opencv(), abs(np.linalg.det(matrix))
    if area > 1:  # The one that shows less is the template.
        return np.linalg.inv(_refined(second, first, np.linalg.inv(matrix)))
    shapes = first.grey.shape, second.grey.shape
    fineness = abs(np.linalg.det(_in_pixels(matrix, *shapes))) ** 0.5
    factor = max(max(shapes[0]) / _REFINED_AT, 1, 1 / fineness)
    ours, theirs = shrunk(first.grey, factor), shrunk(second.grey, factor * fineness)
    start = _in_pixels(matrix, ours.shape, theirs.shape)[:2].astype(np.float32)
    stop = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-5
    try:
        fitted = cv2.findTransformECC(
            ours, theirs, start, cv2.MOTION_AFFINE, stop, None, 3
        )[1]
    except cv2.error:  # It did not converge.
        return matrix
    fitted = np.vstack([fitted, [0, 0, 1]])
    matrix = np.linalg.inv(to_pixels(theirs.shape)) @ fitted @ to_pixels(ours.shape)
    # A crop or a frame moves pixels by whole steps.
    full = _in_pixels(matrix, *shapes)
    centre, whole = np.r_[np.array(shapes[0][::-1]) / 2, 1], np.rint(full)
    whole[:2, 2] = np.rint((full @ centre)[:2] - whole[:2, :2] @ centre[:2])
    if (np.abs(full - whole)[:2, :2] @ centre[:2]).max() < 0.5:
        return np.linalg.inv(to_pixels(shapes[1])) @ whole @ to_pixels(shapes[0])
    return matrix
