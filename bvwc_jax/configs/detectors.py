"""A config's counterpart for good images alone."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from bvwc_jax.configs.loading import ConfigLike, get_config, stated_values
from bvwc_jax.configs.presets import FOR_NORMAL_ONLY, PRESETS, STRANGENESS
from bvwc_jax.configs.sections import defaults
from bvwc_jax.configs.values import flatten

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
    values = flatten(whole := get_config(stated, overrides))
    if values["pooling.method"] == STRANGENESS["pooling.method"]:
        return whole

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
    changed = {key: values[key] for key in keys - {*STRANGENESS, "classifier.kernel"}}
    preset = FOR_NORMAL_ONLY.get(values["descriptor.kind"], FOR_NORMAL_ONLY["hog"])
    return get_config(preset, changed | dict(overrides or {}))
