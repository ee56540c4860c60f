"""Aligns two pictures by their keypoints, and measures how well their pixels agree."""

import functools
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.host.extras import opencv

_KEYPOINTS = 500
_RATIO = 0.85
_TOLERANCE = 3.0
_LEAST_INLIERS = 5
_THUMBNAIL = 16
# Pixels are compared at this size, where blur and recompression hardly show.
_COMPARED_SIDE = 144
_WINDOW = 11
# Where a descriptor's elements come from in the mirrored picture.
_MIRRORED = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8)].ravel()


class KeypointImage:
    """A picture's grey pixels, with its keypoints and thumbnail computed on demand."""

    def __init__(self, pixels: np.ndarray) -> None:
        low, high = np.percentile(pixels[::2, ::2], [0.2, 99.8])
        stretched = (pixels - low) / max(high - low, 0.1)
        self.pixels = np.rint(255 * stretched.clip(0, 1)).astype(np.uint8)
        self._keypoints: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def keypoints(self) -> tuple[np.ndarray, np.ndarray]:
        """[n, 2] (x, y), and [n, 128] RootSIFT."""
        if self._keypoints is None:
            sift = opencv().SIFT_create(_KEYPOINTS, contrastThreshold=0.02)
            found, rows = sift.detectAndCompute(self.pixels, None)
            rows = np.zeros((0, 128), np.float32) if rows is None else rows
            points = np.array([item.pt for item in found], np.float32).reshape(-1, 2)
            roots = np.sqrt(rows / (rows.sum(1, keepdims=True) + 1e-6))
            self._keypoints = points, roots
        return self._keypoints

    @functools.cached_property
    def thumbnail(self) -> np.ndarray:
        """A small square of mean 0 and length 1."""
        cv2 = opencv()
        small = cv2.resize(self.pixels, (_THUMBNAIL,) * 2, interpolation=cv2.INTER_AREA)
        small = small - small.mean()
        return small / (np.linalg.norm(small) + 1e-6)


class Alignment(NamedTuple):
    """A [2, 3] map of one picture's (x, y) to another's, and its [n, 2, 2] pairs."""

    matrix: np.ndarray
    pairs: np.ndarray


def align(
    first: KeypointImage,
    second: KeypointImage,
    *,
    mirrored: bool = False,
    tolerance: float = _TOLERANCE,
) -> Alignment | None:
    """The affine map that most of their matched keypoints agree on, if there is one."""
    (points, rows), (others, other_rows) = first.keypoints, second.keypoints
    if min(len(rows), len(other_rows)) < _LEAST_INLIERS:
        return None
    products = (rows[:, _MIRRORED] if mirrored else rows) @ other_rows.T
    numbers, best = np.arange(len(rows)), products.argmax(1)
    mutual, nearest = products.argmax(0)[best] == numbers, 1 - products[numbers, best]
    products[numbers, best] = 0
    kept = mutual & (nearest < _RATIO**2 * (1 - products.max(1)))
    # A keypoint with two orientations must not count twice.
    pairs = np.unique(np.stack([points[kept], others[best[kept]]], 1), axis=0)
    if len(pairs) < _LEAST_INLIERS:
        return None
    ends, limits = pairs.swapaxes(0, 1).copy(), {"ransacReprojThreshold": tolerance}
    matrix, inliers = opencv().estimateAffine2D(*ends, maxIters=500, **limits)
    found = matrix is not None and np.isfinite(matrix).all()
    if not found or inliers.sum() < _LEAST_INLIERS:
        return None
    longer, shorter = np.linalg.svd(matrix[:, :2], compute_uv=False)
    plausible = 0.1 < shorter <= longer < min(10, 3 * shorter)
    if not plausible or (np.linalg.det(matrix[:, :2]) < 0) != mirrored:
        return None
    return Alignment(matrix, pairs[inliers.ravel() > 0])


def frame_to_frame(
    first: KeypointImage, second: KeypointImage
) -> tuple[np.ndarray, float]:
    """Aligns two whole pictures by the best of the 8 mirror images and turns.

    It returns the [2, 3] map, and the correlation of their thumbnails.
    """
    (height, width), (rows, columns) = first.pixels.shape, second.pixels.shape
    best = np.zeros((2, 3)), -1.0
    for swap, down, across in np.ndindex(2, 2, 2):
        small = first.thumbnail.T if swap else first.thumbnail
        small = small[:: 1 - 2 * down, :: 1 - 2 * across]
        if (fit := float(np.sum(small * second.thumbnail))) > best[1]:
            linear = np.diag([1 / width, 1 / height])[:: 1 - 2 * swap]
            sides = np.array([columns, rows])
            linear = np.diag(sides * [1 - 2 * across, 1 - 2 * down]) @ linear
            centre = sides - 1 - linear @ [width - 1, height - 1]
            best = np.column_stack([linear, centre / 2]), fit
    return best


def to_pixels(shape: tuple[int, ...]) -> np.ndarray:
    """[3, 3] from shares of an image's sides to the (x, y) of its pixels' centres."""
    return np.array([[shape[1], 0, -0.5], [0, shape[0], -0.5], [0, 0, 1]])


def is_square_on(matrix: np.ndarray) -> bool:
    """Whether a map only scales, shifts, mirrors and makes quarter turns."""
    sizes = np.sort(np.abs(matrix[:, :2]), axis=1)
    return bool((sizes[:, 0] < 0.008 * sizes[:, 1]).all())


def is_centred(first: KeypointImage, second: KeypointImage, matrix: np.ndarray) -> bool:
    """Whether a map takes one picture's centre to the other's."""
    ours, theirs = ((np.array(x.pixels.shape[::-1]) - 1) / 2 for x in (first, second))
    return bool(np.hypot(*(matrix @ [*ours, 1] - theirs)) < 0.02 * theirs.max())


class Agreement(NamedTuple):
    """How two aligned pictures compare, in shares from 0 to 1.

    Attributes:
      inside: The share of the smaller view that lies within the other picture.
      covered: The share of that other picture that the two have in common.
      detail: The share of the smaller view that has the same detail in both.
      overall: The share of the detail that is the same.
      central: The same, for the middle of the common part.
      tightness: The median correlation of its detail. Another viewpoint lowers it.
    """

    inside: float
    covered: float
    detail: float
    overall: float
    central: float
    tightness: float


def agreement(
    first: KeypointImage, second: KeypointImage, matrix: np.ndarray
) -> Agreement:
    """Correlates the pictures' edges and spots, window by window."""
    cv2, area = opencv(), abs(np.linalg.det(matrix[:, :2]))
    if area * first.pixels.size > second.pixels.size:  # Work in the smaller view.
        first, second, area = second, first, 1 / area
        matrix = cv2.invertAffineTransform(matrix)
    shrink = max(first.pixels.shape) / _COMPARED_SIDE
    size = [max(1, round(side / shrink)) for side in first.pixels.shape[::-1]]
    shift = (shrink - 1) / 2
    grid = np.array([[shrink, 0, shift], [0, shrink, shift], [0, 0, 1]])

    def warped(pixels: np.ndarray, to: np.ndarray, border: int) -> np.ndarray:
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(pixels, to, size, flags=flags, borderMode=border)

    def blurred(pixels: np.ndarray, sigma: float) -> np.ndarray:
        return cv2.GaussianBlur(pixels, (0, 0), sigma)

    def band(scene: KeypointImage, to: np.ndarray, step: float) -> np.ndarray:
        smooth = blurred(scene.pixels.astype(np.float32), step)
        smooth = warped(smooth, to, cv2.BORDER_REPLICATE)
        return smooth - blurred(smooth, 2.5)

    common = warped(np.ones_like(second.pixels), matrix @ grid, cv2.BORDER_CONSTANT) > 0
    inside = float(common.mean())
    # Along its rim, one picture may have the edge of a frame.
    rim = np.ones((_WINDOW + 4,) * 2, np.uint8)
    common = cv2.erode(common.astype(np.uint8), rim, borderValue=0) > 0
    ours = band(first, grid[:2], shrink)
    theirs = band(second, matrix @ grid, shrink * area**0.5)
    shared_energy, our_energy, their_energy = (
        cv2.blur(x, (_WINDOW,) * 2) for x in (ours * theirs, ours**2, theirs**2)
    )
    correlations = shared_energy / (np.sqrt(np.abs(our_energy * their_energy)) + 1e-6)
    same = common & (correlations > 0.8) & (np.minimum(our_energy, their_energy) > 0.2)
    # Detail that is in only one picture counts as a difference, unless it is faint.
    differs = common & ~same & (np.maximum(our_energy, their_energy) > 4)
    middle = tuple(slice(side // 5, side - side // 5) for side in same.shape)

    def share(part: Any) -> float:
        return float(same[part].sum() / max((same | differs)[part].sum(), 1))

    covered = inside * area * first.pixels.size / second.pixels.size
    tightness = float(np.median(correlations[same | differs])) if same.any() else 0
    shares = float(same.mean()), share(...), share(middle)
    return Agreement(inside, covered, *shares, tightness)
