"""Finds plain copies of a picture, by the edges in a 16 × 16 thumbnail.

This is cheap, and needs no encoder. It misses crops and tilts.
"""

from collections.abc import Sequence

import numpy as np

from bvwc_jax.copies import nearest
from bvwc_jax.images.perceptual_hash import eight_views

# Two images whose `detail` has this cosine show the same picture.
SAME_PICTURE = 0.98
_MOST_COPIES = 16


def detail(thumbnails: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the thumbnails' Laplacians, each scaled to length 1.

    Unlike the pixels, these do not agree merely because two images share their light.
    """
    grey = np.array(thumbnails, np.float32)
    edges = grey[:, 2:, 1:-1] + grey[:, :-2, 1:-1] + grey[:, 1:-1, 2:]
    edges += grey[:, 1:-1, :-2] - 4 * grey[:, 1:-1, 1:-1]
    return edges / np.maximum(np.linalg.norm(edges, axis=(1, 2), keepdims=True), 1)


def same_pictures(details: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Finds the copies of some images, in any mirror image or quarter turn.

    Args:
      details: The `detail` of all images.
      rows: The indices of the images whose copies are wanted.

    Returns:
      [pairs, 3]: a position in `rows`, the index of its copy, and their cosine.
    """
    views = eight_views(details[rows])
    every, count = details.reshape(len(details), -1), min(_MOST_COPIES, len(details))
    others, distances = nearest.in_each_view(views, every, count, nearest.by_product)
    same = -distances >= SAME_PICTURE
    return np.column_stack([np.nonzero(same)[0], others[same], -distances[same]])
