"""Suits a config to its training images: their range, their size and their colour."""

from typing import Any

from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.descriptors.grid import CELLS, GridDescriptor, count_patches
from bvwc_jax.encoder.framing import Framing
from bvwc_jax.encoder.names import MAIN, channel_key
from bvwc_jax.runtime.scan import Scan

# A stray colour image among grey ones is no reason for a channel.
_LEAST_COLORFUL = 0.05
# Smaller images are enlarged, by up to this much, and their patches shrink.
_SMALL_SIDE, _ENLARGEMENT, _LEAST_SIDE = 160, 1.5, 48
_PATCH_POWER = 0.5
_OF_THE_GRID = (
    "descriptor.patch_sizes",
    "descriptor.stride",
    "codebook.samples_per_image",
)


def suited_settings(recipe: Recipe, scan: Scan) -> dict[str, Any]:
    """The values, by dotted key, that follow from the images alone."""
    values = {f"image.{name}": x for name, x in _image_settings(recipe, scan).items()}
    if not (side := values.get("image.max_side")):
        return values
    shrink = (side / _SMALL_SIDE) ** _PATCH_POWER
    for name, (channel, codebook) in recipe.channels.items():
        if isinstance(own := channel.descriptor, GridDescriptor):
            sizes = {min(max(round(x * shrink), CELLS), side) for x in own.patch_sizes}
            grid = tuple(sorted(sizes)), max(int(own.stride * shrink), 1)
            # Where each image has few patches, more images must be drawn from.
            drawn = min(codebook.samples_per_image, count_patches((side, side), *grid))
            for key, value in zip(_OF_THE_GRID, (*grid, drawn), strict=True):
                values[channel_key(name, key)] = value
    return values


def suited_framing(recipe: Recipe, scan: Scan) -> Framing:
    """How the images are to be read under those."""
    names = {"range": "value_range"}
    settings: Any = _image_settings(recipe, scan) | {"colorful": False}
    return recipe.framing._replace(**{names.get(k, k): x for k, x in settings.items()})


def _image_settings(recipe: Recipe, scan: Scan) -> dict[str, Any]:
    image, values = recipe.image, dict[str, Any]()
    values["colorful"] = 2 * scan.colorful > len(scan.rows)
    if image.range_learned or not image.range:
        values |= {"range": scan.value_range, "range_learned": bool(scan.value_range)}
    on_grid = isinstance(recipe.channels[MAIN].channel.descriptor, GridDescriptor)
    if recipe.choose.scale and on_grid and scan.longer_side < _SMALL_SIDE:
        side = 8 * round(_ENLARGEMENT * scan.longer_side / 8)
        side = min(max(side, _LEAST_SIDE), _SMALL_SIDE)
        values |= {"min_side": side, "max_side": side}
    return values


def idle_channels(recipe: Recipe, scan: Scan) -> dict[str, Any]:
    """A weight of 0 for each further channel of colour, if the images have none."""
    further = {n: x.channel.descriptor for n, x in recipe.used.items() if n != MAIN}
    grey = scan.colorful < _LEAST_COLORFUL * len(scan.rows)
    idle = (n for n, x in further.items() if x.needs_color and not x.works_in_grey)
    return {channel_key(name, "pooling.weight"): 0.0 for name in idle if grey}
