"""Reads images for keypoint matching, and caches the most recent ones."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.copies.geometry import Scene
from bvwc_jax.core.errors import InputError
from bvwc_jax.data.images import read_picture
from bvwc_jax.encoder.framing import Framing

_KEPT_PIXELS = 1 << 26


def read_scene(source: Any, side: int, like: Framing, runtime: Runtime) -> Scene | None:
    """Reads an image at this size, or returns None if it cannot be read."""
    framing = like.resized(side, side, color=False)
    try:
        return Scene(read_picture(source, framing, runtime.max_megapixels).pixels)
    except InputError:
        return None


def scene_reader(
    source_of: Callable[[Any], Any], side: int, like: Framing, runtime: Runtime
) -> Callable[[Hashable], Scene | None]:
    """Returns a cached function from a key to the image that `source_of` names."""
    return functools.lru_cache(_KEPT_PIXELS // side**2)(
        lambda key: read_scene(source_of(key), side, like, runtime)
    )
