"""Reads images for keypoint matching, and caches the most recent ones."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.copies.geometry import KeypointImage
from bvwc_jax.core.errors import InputError
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.images.loading import read_picture

_KEPT_PIXELS = 1 << 26


def read_keypoint_image(
    source: Any, side: int, like: Preprocessing, runtime: Runtime
) -> KeypointImage | None:
    """Reads an image at this size, or returns None if it cannot be read."""
    preprocessing = like.resized(side, side, color=False)
    try:
        return KeypointImage(
            read_picture(source, preprocessing, runtime.max_megapixels).pixels
        )
    except InputError:
        return None


def keypoint_image_reader(
    source_of: Callable[[Any], Any], side: int, like: Preprocessing, runtime: Runtime
) -> Callable[[Hashable], KeypointImage | None]:
    """Returns a cached function from a key to the image that `source_of` names."""
    return functools.lru_cache(_KEPT_PIXELS // side**2)(
        lambda key: read_keypoint_image(source_of(key), side, like, runtime)
    )
