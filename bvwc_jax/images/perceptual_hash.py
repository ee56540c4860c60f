"""A perceptual hash of a picture's fine detail, and how well a picture matches one.

All frequencies have equal weight, so a regular pattern, which has few, matches weakly.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

SIDE = 48

Edits = Sequence[tuple[float, float]]

_WINDOW = np.outer(*[np.sin(np.pi * (np.arange(SIDE) + 0.5) / SIDE) ** 0.5] * 2)
# Each edit is a (zoom, angle). A single edit changes one of them, and a joint edit
# both.
AS_IT_IS = [(1.0, 0.0)]
SINGLE_EDITS = [(1.04**step, 0.0) for step in range(-8, 9) if step]
SINGLE_EDITS += [(1.0, step / 20) for step in range(-5, 6) if step]
JOINT_EDITS = [(1.05**i, j / 18) for i in range(-4, 7) for j in range(-3, 4)]


def hash_of(pixels: np.ndarray) -> np.ndarray:
    """Returns the hash: the signs of a whitened thumbnail, as [SIDE² / 8] bytes."""
    return np.packbits(_whitened(np.asarray(_square(pixels).reduce(2))) > 0)


def signs_of(detail_hashes: np.ndarray) -> np.ndarray:
    """Unpacks [n, bytes] hashes to [n, SIDE, SIDE] values of ±1."""
    bits = np.unpackbits(detail_hashes, axis=1).reshape(-1, SIDE, SIDE)
    return bits * np.float32(2) - 1


def eight_views(squares: np.ndarray) -> np.ndarray:
    """Returns the mirror images and quarter turns of squares: [n, 8, side, side]."""
    sides = squares, squares.mT
    return np.stack([np.rot90(side, k, (1, 2)) for side in sides for k in range(4)], 1)


def fits(
    pixels: np.ndarray, detail_hashes: np.ndarray, edits: Edits = AS_IT_IS
) -> np.ndarray:
    """Correlates a picture with hashes, at its best shift and edit: [hashes, 8 views].

    An exact copy reaches about 0.75.
    """
    from scipy import fft  # Slow to import, and not needed to predict.

    square, fill = _square(pixels), float(pixels.mean())
    forms = [moved(square, *edit, fill) for edit in edits]
    small = np.array([np.asarray(form.reduce(2)) for form in forms])
    ours = fft.rfft2(eight_views(_whitened(small))) / SIDE
    theirs = fft.rfft2(signs_of(detail_hashes)).conj()
    return np.array([fft.irfft2(ours * spectrum).max((0, 2, 3)) for spectrum in theirs])


def _square(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels).resize((2 * SIDE,) * 2, Image.Resampling.BILINEAR)


def moved(image: Image.Image, zoom: float, angle: float, fill: float) -> Image.Image:
    """Zooms an image and turns it by an angle in radians, about its centre."""
    cos, sin, (x, y) = (
        np.cos(angle) / zoom,
        np.sin(angle) / zoom,
        np.divide(image.size, 2),
    )
    matrix = cos, sin, x - cos * x - sin * y, -sin, cos, y + sin * x - cos * y
    how = Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
    return image.transform(image.size, *how, fillcolor=fill)


def _whitened(squares: np.ndarray) -> np.ndarray:
    centred = squares - squares.mean((-2, -1), keepdims=True)
    spectrum = np.fft.rfft2(centred * _WINDOW.astype(np.float32))
    return np.fft.irfft2(spectrum / (np.abs(spectrum) + 1e-5))
