"""Reads what an encoder takes: a picture, or the user's own descriptors."""

import math
from typing import Any

import numpy as np

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.core.errors import InputError, require
from bvwc_jax.descriptors.precomputed import LocalFeatures
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.images.loading import ImageSource, read_picture


def read_input(
    source: ImageSource, preprocessing: Preprocessing, runtime: Runtime
) -> Any:
    """A `Picture` or checked `LocalFeatures`. An `InputError` gives the cause."""
    if preprocessing.precomputed and isinstance(source, LocalFeatures):
        return checked_features(source, preprocessing.precomputed)
    return read_picture(source, preprocessing, runtime.max_megapixels)


def shown(
    source: ImageSource, preprocessing: Preprocessing, runtime: Runtime
) -> np.ndarray:
    """Returns the pixels that an encoder sees, or a white page for `LocalFeatures`."""
    image = read_input(source, preprocessing, runtime)
    if preprocessing.precomputed:
        return np.broadcast_to(np.float32(1), tuple(map(math.ceil, image.size)))
    return image.shown()


def checked_features(image: LocalFeatures, width: int) -> LocalFeatures:
    """Checks `LocalFeatures`, and returns their unmasked rows as float32."""
    try:
        descriptors, positions, size = (
            np.asarray(x).astype(np.float32, casting="same_kind", copy=False)
            for x in (image.descriptors, image.positions, image.size)
        )
    except (TypeError, ValueError):
        raise InputError("LocalFeatures must hold arrays of real numbers") from None
    rows = descriptors.shape[:1]
    mask = np.ones(rows, bool) if image.mask is None else np.asarray(image.mask, bool)
    shapes = [x.shape for x in (descriptors, positions, size)]
    require(
        shapes == [(*rows, width), (*rows, 2), (2,)] and mask.shape == rows,
        f"descriptors, positions and size must have the shapes [n, {width}], [n, 2] "
        f"and [2], and any mask [n]; not {shapes}",
    )
    descriptors, positions = descriptors[mask], positions[mask]
    require(np.isfinite(descriptors).all(), "the descriptors have NaN or ∞")
    require(
        np.all((size > 0) & (size < 2**24))
        and np.all((positions >= -0.5) & (positions <= size + 0.5)),
        "positions must be (row, column) within the size, which is (height, width): "
        f"{size.tolist()}",
    )
    return LocalFeatures(descriptors, positions, size)
