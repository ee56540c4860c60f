"""A config's counterpart for good images alone."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from bvwc_jax.configs.loading import ConfigLike, get_config, stated_values
from bvwc_jax.configs.presets import DISTANCE_MAP, FOR_NORMAL_ONLY, PRESETS
from bvwc_jax.configs.sections import MAX_SIDE, defaults
from bvwc_jax.configs.values import flatten
from bvwc_jax.descriptors.precomputed import Precomputed
from bvwc_jax.pooling.pooling import Pooling
from bvwc_jax.pooling.strangeness import Strangeness

# What makes a feature for a classifier, and so says nothing of a detector.
_NOT_TAKEN = ("channels.", "choose.", "finetune.", "pooling.", "coding.", "projection.")


def detector_config(
    config: ConfigLike, overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """The detector's preset for the main descriptor, with what the user has changed.

    It goes by values, so a preset's name and its config give the same. A key counts as
    changed if an override or a plain dict names it, or if it differs from the preset
    that the config is most like.
    """
    stated, usual = stated_values(config), defaults()
    if (overrides or {}).get("descriptor.kind") == Precomputed.registered_name:
        stated = {k: x for k, x in stated.items() if not k.startswith("channels.")}
    # Only a detector's channels make tiles valid, and they come below.
    asked = stated | dict(overrides or {})
    plain = {"image.tiles": False} if "image.tiles" in asked else {}
    values = flatten(get_config(stated | plain, dict(overrides or {}) | plain))
    values |= {key: asked[key] for key in plain}
    if issubclass(Pooling.registry[values["pooling.method"]], Strangeness):
        methods = (key for key in values if key.endswith("pooling.method"))
        own = dict.fromkeys(methods, DISTANCE_MAP["pooling.method"])
        return get_config(values | own | {"image.longest": MAX_SIDE})

    given = usual | {key: values[key] for key in stated if key not in (overrides or ())}

    def differing(preset: str) -> set[str]:
        own = usual | stated_values(preset)
        return {
            k for k in given if given[k] != own.get(k) and k not in (overrides or ())
        }

    named = isinstance(config, Mapping) and usual.keys() - stated
    classifying = (x for x in PRESETS if x not in FOR_NORMAL_ONLY.values())
    keys = set(stated) if named else min(map(differing, classifying), key=len)
    keys = {k for k in keys if k == "pooling.strangest" or not k.startswith(_NOT_TAKEN)}
    changed = {key: values[key] for key in keys - {*DISTANCE_MAP, "classifier.kernel"}}
    if preset := FOR_NORMAL_ONLY.get(values["descriptor.kind"]):
        return get_config(preset, changed | dict(overrides or {}))
    alone = {
        k: x for k, x in PRESETS[FOR_NORMAL_ONLY["hog"]].items() if k != "channels"
    }
    return get_config(alone, changed | dict(overrides or {}))
