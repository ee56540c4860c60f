"""Refuses arrays that have the shape of images but hold something else."""

import numpy as np

from bvwc_jax.core.errors import require
from bvwc_jax.host.progress import log

# The norms, and their values, that histograms, HOG and SIFT are scaled to.
_DESCRIPTOR_LENGTHS = ((1, 1), (2, 1), (2, 512))
_LEAST_ROWS = 5


def check_not_descriptors(array: np.ndarray) -> None:
    """Refuses a 2-d array whose rows look like normalised descriptors, not pixels."""
    if array.ndim != 2 or array.dtype.kind not in "iuf" or len(array) < _LEAST_ROWS:
        return
    if array.shape[1] < 32:
        return
    rows = array[:: -(-len(array) // 256)].astype(np.float64)
    squares = np.einsum("nd,nd->n", rows, rows)
    # The rows of an image are seldom as short as 1, or just 512 long.
    if (longest := squares.max()) > 1.03 and not 0.99 < longest / 512**2 < 1.03:
        return
    norms = {1: np.abs(rows).sum(1), 2: np.sqrt(squares)}
    for order, length in _DESCRIPTOR_LENGTHS:
        lengths = norms[order]
        if not 0.995 * length < lengths.max() <= 1.01 * length:
            continue
        scaled = rows[np.abs(lengths / length - 1) < 0.005]
        require(
            len(np.unique(scaled, axis=0)) <= max(len(rows) // 3, 4)
            or np.count_nonzero(scaled) < scaled.size / 4
            or scaled.std() < np.abs(scaled).mean() / 2,
            f"its {len(array):,} rows have the length {length}, so they are "
            "descriptors, not pixels; wrap them in LocalFeatures",
        )


def check_not_channel_first(stack: np.ndarray) -> None:
    """Refuses a stack of 3 or 4 grey images that are the bands of one colour image.

    Bands are recognised by their shared edges.
    """
    if stack.ndim != 3 or len(stack) not in (3, 4) or stack.dtype.kind not in "biuf":
        return
    advice = (
        "For one colour image, give np.moveaxis(array, 0, -1); for grey images, "
        "list(array)."
    )
    edges = np.diff(stack[:3, :256, :256].astype(np.float64)).reshape(3, -1)
    products = edges @ edges.T
    shared = products > 0.5 * np.sqrt(np.outer(*[products.diagonal()] * 2))
    require(
        not shared.all(),
        f"An array of shape {stack.shape} looks like one image with its channels "
        f"first. {advice}",
    )
    log.warning("Taking the shape %s as grey images. %s", stack.shape, advice)
