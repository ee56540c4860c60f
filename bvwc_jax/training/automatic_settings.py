"""Derives settings from the training images: their value range, size and colour."""

import dataclasses
import math
from typing import Any

import numpy as np

from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.sections import MAX_SIDE
from bvwc_jax.core.settings import values_of
from bvwc_jax.encoder.names import MAIN, channel_key
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.method.train import LEAST_COLORFUL
from bvwc_jax.pooling.maps import CELL
from bvwc_jax.runtime.image_validation import ImageStatistics

# Smaller images are enlarged, by up to this much, and their patches shrink.
_SMALL_SIDE, _ENLARGEMENT, _LEAST_SIDE = 160, 1.5, 48
_PATCH_POWER = 0.5
_ONE_RESOLUTION = 1.02
# The longest side is rounded up to halves of `max_side`.
_HALVES = 2
_OF_THE_GRID = (
    "descriptor.patch_sizes",
    "descriptor.stride",
    "codebook.samples_per_image",
)


def automatic_settings(recipe: Recipe, images: ImageStatistics) -> dict[str, Any]:
    """Returns the settings that follow from the images alone, by dotted key."""
    values = {
        f"image.{name}": value
        for name, value in _image_settings(recipe, images).items()
    }
    values |= _map_settings(recipe, images)
    if not (side := values.get("image.max_side")):
        return values
    shrink = (side / _SMALL_SIDE) ** _PATCH_POWER
    for name, (channel, codebook) in recipe.channels.items():
        if channel.descriptor.on_grid:
            smaller = channel.descriptor.for_small_images(side, shrink)
            # Where each image has few patches, more images must be drawn from.
            drawn = min(codebook.samples_per_image, smaller.count((side, side)))
            scaled = values_of(smaller) | {"codebook.samples_per_image": drawn}
            values |= {channel_key(name, key): scaled[key] for key in _OF_THE_GRID}
    return values


def _map_settings(recipe: Recipe, images: ImageStatistics) -> dict[str, Any]:
    """The longest side that these images need, and the shape of their maps."""
    image, values = recipe.image, dict[str, Any]()
    if not (image.by_area or _gives_maps(recipe)):
        return values
    sizes = np.array([recipe.preprocessing.shape(*size) for size in images.sizes])
    usual = np.median(sizes, 0)
    if image.tiles:  # A tile has the area of a resized image, and lies within these.
        short = min(usual.min(), image.max_side)
        usual = np.minimum(usual, min(image.max_side**2 / short, MAX_SIDE))
        usual[usual.argmin()] = short
    elif image.by_area:
        steps = math.ceil(_HALVES * sizes.max() / image.max_side)
        longest = max(steps, _HALVES) * image.max_side // _HALVES
        values["image.longest"] = min(longest, MAX_SIDE)
    least = max(
        channel.channel.descriptor.least_side for channel in recipe.channels.values()
    )
    shape = tuple(math.ceil(max(side, least) / CELL) for side in usual)
    for name in recipe.channels if _gives_maps(recipe) else ():
        values[channel_key(name, "pooling.map_shape")] = shape
    return values


def _gives_maps(recipe: Recipe) -> bool:
    return recipe.channels[MAIN].channel.pooling.gives_map


def automatic_preprocessing(recipe: Recipe, images: ImageStatistics) -> Preprocessing:
    """Returns how the images are to be read under the automatic settings."""
    settings: Any = _image_settings(recipe, images) | {"colorful": False}
    return recipe._replace(
        image=dataclasses.replace(recipe.image, **settings)
    ).preprocessing


def _image_settings(recipe: Recipe, images: ImageStatistics) -> dict[str, Any]:
    image, values = recipe.image, dict[str, Any]()
    values["colorful"] = images.colorful_share > 0.5
    if image.range_learned or not image.range:
        values |= {
            "range": images.value_range,
            "range_learned": bool(images.value_range),
        }
    on_grid = recipe.channels[MAIN].channel.descriptor.on_grid
    if recipe.choose.scale and on_grid and images.longer_side < _SMALL_SIDE:
        side = 8 * round(_ENLARGEMENT * images.longer_side / 8)
        side = min(max(side, _LEAST_SIDE), _SMALL_SIDE)
        values |= {"min_side": side, "max_side": side}
    elif recipe.choose.scale and on_grid and not image.min_side:
        # The words were learned at this size, so a thumbnail is enlarged to it.
        values["min_side"] = min(round(images.longer_side), image.max_side)
    if _gives_maps(recipe) and image.by_area and not image.tiles:
        sides = np.sqrt(np.prod(images.sizes, 1))
        if sides.max() <= _ONE_RESOLUTION * sides.min():
            # One camera took them, so a new image is brought to its resolution.
            source = min(math.ceil(sides.max()), image.max_side)
            least = max(min(math.floor(sides.min()), source), image.min_side)
            values |= {"source_side": source, "min_side": least}
    return values


def idle_channels(recipe: Recipe, images: ImageStatistics) -> dict[str, Any]:
    """Returns a weight of 0 for each extra colour channel, if the images are grey."""
    further = {n: x.channel.descriptor for n, x in recipe.used.items() if n != MAIN}
    # A detector's colour map is kept: it also sees brightness, and colours that no good
    # image had.
    grey = images.colorful_share < LEAST_COLORFUL and not _gives_maps(recipe)
    idle = (n for n, value in further.items() if value.only_for_color)
    return {channel_key(name, "pooling.weight"): 0.0 for name in idle if grey}
