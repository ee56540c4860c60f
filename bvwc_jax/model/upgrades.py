"""Upgrades the header and arrays of an older model file, one version at a time."""

import io
from typing import Any

import numpy as np

from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.sections import defaults
from bvwc_jax.configs.values import from_json
from bvwc_jax.descriptors.color import Color
from bvwc_jax.heads.novelty import Novelty
from bvwc_jax.host.files import read_arrays

Named = dict[str, Any]


def _from_version_1(header: Named, arrays: Named) -> None:
    """Version 1 did not store `image`, `channels` or `kernel`: its config has them."""
    recipe = Recipe.of(defaults() | from_json(header["config"]))
    header["image"], header["settled"] = recipe.preprocessing._asdict(), {}
    header["channels"] = {name: x.channel.values() for name, x in recipe.used.items()}
    header["kernel"] = recipe.classifier.kernel


def _from_version_2(header: Named, arrays: Named) -> None:
    """Version 2 kept much of the head in its diagnostics, and novelty in a nested file.

    Colour profiles were not applied, and JPEGs were decoded more fully.
    """
    header["hashed_in_full"] = True
    # The config gets today's default, and the settled value keeps profiles off.
    header["config"]["image"]["profiles"] = True
    header["settled"] |= {"image.profiles": False}
    header["image"]["profiles"] = False
    channels = header["channels"].values()
    if any(channel["descriptor.kind"] == Color.registered_name for channel in channels):
        header["settled"]["image.colorful"] = header["image"]["colorful"] = True
    if "classes" not in header:
        return
    classes, diagnostics = header["classes"], header["diagnostics"]
    header["head"] = "detector" if "normal_classes" in diagnostics else "classifier"
    header["flagged"] = [
        list(map(classes.index, point["classes"]))
        for point in diagnostics.get("operating_points", [])
        if set(point["classes"]) <= set(classes)
    ]
    if "offsets" in diagnostics:
        arrays["offsets"] = np.float32(diagnostics["offsets"])
    if "kept.novelty" in arrays:
        inner = read_arrays(io.BytesIO(arrays.pop("kept.novelty").tobytes()))
        arrays |= {
            f"novelty.{name}": value.astype(np.float32) for name, value in inner.items()
        }
        if "normal_classes" in diagnostics:
            arrays["novelty_limit"] = Novelty.from_arrays(inner).outlier_threshold
    # Version 2 stored `parent/folder`. The bare name is accepted too.
    names = diagnostics.get("normal_classes", [])
    header["good"] = names + [x.split("/")[-1] for x in map(str, names) if "/" in x]


def _from_version_3(header: Named, _: Named) -> None:
    """Version 3 had no ignored regions, and never resized an image in two steps."""
    header["image"] |= {"source_side": 0, "ignored": []}


UPGRADES = {1: _from_version_1, 2: _from_version_2, 3: _from_version_3}
