"""A config's counterpart for good images alone."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from bvwc_jax.configs.loading import ConfigLike, get_config, stated_values
from bvwc_jax.configs.presets import FOR_NORMAL_ONLY, STRANGENESS
from bvwc_jax.configs.sections import defaults
from bvwc_jax.configs.values import flatten

# What makes a feature for a classifier, and so says nothing of a detector.
_NOT_TAKEN = ("channels.", "choose.", "finetune.", "pooling.", "coding.", "projection.")


def detector_config(
    config: ConfigLike, overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """The detector's preset for the main descriptor, with what the user has changed.

    It goes by values, so a preset's name and its config give the same. A key counts as
    changed if an override or a plain dict names it, or if it has neither its default
    nor the value of that descriptor's classifying preset.
    """
    stated, usual = stated_values(config), defaults()
    values = flatten(whole := get_config(stated, overrides))
    if values["pooling.method"] == STRANGENESS["pooling.method"]:
        return whole
    kind = values["descriptor.kind"]
    like, preset = FOR_NORMAL_ONLY.get(kind, FOR_NORMAL_ONLY[usual["descriptor.kind"]])
    base = flatten(get_config(like))
    named = stated if isinstance(config, Mapping) and usual.keys() - stated else ()
    changed = {
        key: x
        for key, x in values.items()
        if (key in named or x not in (usual.get(key), base.get(key)))
        and (key == "pooling.strangest" or not key.startswith(_NOT_TAKEN))
        and key not in (*STRANGENESS, "classifier.kernel")
    }
    return get_config(preset, changed | dict(overrides or {}))
