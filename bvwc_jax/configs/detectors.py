"""Turns any config into that of a detector, for training on good images alone."""

from ml_collections import ConfigDict

from bvwc_jax.configs.loading import (
    ConfigLike,
    changed_keys,
    get_config,
    opened_config,
    stated_values,
)
from bvwc_jax.configs.presets import DISTANCE_MAP, FOR_NORMAL_ONLY
from bvwc_jax.configs.sections import MAX_SIDE, defaults
from bvwc_jax.configs.values import convert, flatten
from bvwc_jax.core.errors import require, some
from bvwc_jax.core.types import ConfigValues
from bvwc_jax.descriptors.descriptor import Descriptor
from bvwc_jax.encoder.names import main_key
from bvwc_jax.pooling.pooling import Pooling

# These settings are for a classifier or its feature. A detector cannot use them.
_CLASSIFIER_KEYS = (
    "classifier.",
    "choose.",
    "finetune.",
    "pooling.grids",
    "pooling.method",
)
# These are let through, since setting the threshold reads them or gives its own error.
_THRESHOLD_KEYS = "false_alarms negative recall precision calibrate"
_STILL_READ = {f"classifier.{name}" for name in _THRESHOLD_KEYS.split()}
_STILL_READ |= {"choose.scale", "choose.channels"}


def detector_config(
    config: ConfigLike, overrides: ConfigValues | None = None
) -> ConfigDict:
    """The detector's preset for the main descriptor, with the user's own settings.

    A config that is a detector's already stays as it is. A setting that only a
    classifier could use is refused.
    """
    config, overrides = opened_config(config), flatten(overrides or {})
    stated = stated_values(config)
    changes = {key: stated[key] for key in changed_keys(config, stated)} | overrides
    pooling = Pooling.registry.get(stated.get("pooling.method", ""), Pooling)
    if pooling.for_detector:
        methods = (key for key in stated if main_key(key) == "pooling.method")
        start = stated | dict.fromkeys(methods, DISTANCE_MAP["pooling.method"])
        start["image.longest"] = MAX_SIDE  # Training sets it anew.
        changes = {
            key: change for key, change in changes.items() if change == start.get(key)
        } | overrides
        kind = overrides.get("descriptor.kind", start.get("descriptor.kind", "hog"))
        alone = not Descriptor.registry.get(kind, Descriptor).needs_pixels
    else:
        kind = (defaults() | stated | overrides)["descriptor.kind"]
        start = stated_values(FOR_NORMAL_ONLY.get(kind, FOR_NORMAL_ONLY["hog"]))
        alone = kind not in FOR_NORMAL_ONLY
    if alone:  # The further channels are those of another descriptor's preset.
        start = {
            key: value
            for key, value in start.items()
            if not key.startswith("channels.")
        }
    _refuse_unused(changes)
    return get_config(start, changes)


def _refuse_unused(changes: ConfigValues) -> None:
    usual = defaults() | DISTANCE_MAP
    unused = [
        key
        for key, value in changes.items()
        if (name := main_key(key)).startswith(_CLASSIFIER_KEYS)
        and name in usual.keys() - _STILL_READ
        and convert(key, value, type(usual[name])) != usual[name]
    ]
    require(
        not unused,
        f"A detector cannot use {some(sorted(unused), 10)}: it learns from good images "
        "alone, and has no classifier. Leave that out.",
    )
