"""Reads images for the geometric checks, and keeps the latest."""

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
    """None if there are no pixels to be had, as for a file that has gone."""
    framing = like.resized(side, side, color=False)
    try:
        return Scene(read_picture(source, framing, runtime.max_megapixels).pixels)
    except InputError:
        return None


def scene_reader(
    source_of: Callable[[Any], Any], side: int, like: Framing, runtime: Runtime
) -> Callable[[Hashable], Scene | None]:
    """`read_scene` by key, with a cache."""
    return functools.lru_cache(_KEPT_PIXELS // side**2)(
        lambda key: read_scene(source_of(key), side, like, runtime)
    )
