"""Learns a model from class folders or a CSV manifest.

Usage: bvwc train --data=PATH --model=FILE [--config=PRESET] [--config.a.b=VALUE]
       bvwc train --data=PATH --model=FILE --encoder=FILE
       bvwc train --data=GOOD_IMAGES --model=FILE --normal_only [--config=pretrained]

For a threshold that catches 95% of all but the class good, add
--config.classifier.recall=0.95 --config.classifier.negative=good. For rare classes, add
--config.classifier.class_weights=balanced.
"""

from typing import Any

import jax
from absl import flags

from bvwc_jax.cli import common
from bvwc_jax.cli.data_flags import DataFlags
from bvwc_jax.cli.hosts import HostFlags
from bvwc_jax.cli.outputs import check_output
from bvwc_jax.configs.config_file import is_config_file, run_config_file
from bvwc_jax.configs.detectors import detector_config
from bvwc_jax.configs.loading import ConfigLike, get_config
from bvwc_jax.configs.presets import PRESETS
from bvwc_jax.configs.sections import AFTER_THE_ENCODER
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.errors import plural, require
from bvwc_jax.evaluation.metrics import point_lines
from bvwc_jax.host.files import real_path
from bvwc_jax.runtime.cache import Cache
from bvwc_jax.storage.model import Model, as_encoder
from bvwc_jax.storage.model_file import is_model
from bvwc_jax.training import detector
from bvwc_jax.training.fit import fit
from bvwc_jax.training.inputs import check_seed, config_after

FLAGS = flags.FlagValues()
_DATA = DataFlags(FLAGS)
_MODEL = common.model_flag(FLAGS)
_CONFIG = flags.DEFINE_string(
    "config",
    "bvwc",
    f"A FILE.py or FILE.py:ARGUMENT, or a preset: {', '.join(PRESETS)}.",
    FLAGS,
)
_CODEBOOK = flags.DEFINE_string(
    "codebook", None, "Ready words, as .npy or .mat.", FLAGS
)
_ENCODER = flags.DEFINE_string(
    "encoder",
    None,
    "A saved encoder or model. Its encoder and settings are kept, and "
    "only the classifier is learned: of a --config file, "
    "classifier.*, keep.* and runtime.* count.",
    FLAGS,
)
_NORMAL_ONLY = flags.DEFINE_bool(
    "normal_only", False, "Learn from good images alone, to flag all others.", FLAGS
)
_SEED = flags.DEFINE_integer("seed", 0, "Fixes the result.", flag_values=FLAGS)
_WORKDIR = flags.DEFINE_string(
    "workdir", None, "Keeps finished stages, so that a killed run picks up.", FLAGS
)
_SKIP = common.skip_flag(FLAGS)
_HOSTS = HostFlags(FLAGS)


def main(arguments: common.Arguments) -> None:
    """Trains and saves."""
    _, path = common.require(_DATA.path, _MODEL)
    config = _config(arguments.overrides)
    check_output(path, "a model", is_model)
    if _WORKDIR.value:
        require(
            not (real_path(_WORKDIR.value) / "cache").is_relative_to(real_path(path)),
            f"--workdir={_WORKDIR.value} needs {path} as a folder. Give --model "
            "another name.",
        )
    check_seed(_SEED.value)
    Cache(_WORKDIR.value)  # Fails if it cannot be written.
    if _ENCODER.value:
        config_after(as_encoder(_ENCODER.value), config)
    _HOSTS.join()
    if _NORMAL_ONLY.value and not (
        _DATA.labelled or get_config(config).classifier.negative
    ):
        dataset = detector.unlabelled(_DATA.path.value, exclude=_DATA.exclude.value)
    else:
        dataset = _DATA.read()
    model = fit(
        dataset,
        config=config,
        seed=_SEED.value,
        codebook=_CODEBOOK.value,
        workdir=_WORKDIR.value,
        skip_unreadable=_SKIP.value,
        encoder=_ENCODER.value,
        normal_only=_NORMAL_ONLY.value,
    )
    if jax.process_index() == 0:
        model.save(path)
        print(summary(model, path))


def _config(overrides: dict[str, Any]) -> ConfigLike:
    if _NORMAL_ONLY.value:
        return detector_config(_CONFIG.value, overrides)
    if _ENCODER.value and not _CONFIG.present:
        return overrides
    if _ENCODER.value and is_config_file(_CONFIG.value):
        # As in every command that opens a model, the file is there for its stages.
        stated = flatten(run_config_file(_CONFIG.value, required=False))
        kept = {k: x for k, x in stated.items() if k.startswith(AFTER_THE_ENCODER)}
        return kept | overrides
    return get_config(_CONFIG.value, overrides)


def summary(model: Model, path: object) -> str:
    """A line on a saved model, then what training chose."""
    images, skipped = model.diagnostics["images"], len(model.diagnostics["skipped"])
    classes = plural(len(model.classes), "class")
    classes = "good images alone" if model.normal_only else classes
    line = f"Saved {path}: {classes}, {plural(images, 'image')}"
    line += f", {skipped:,} skipped" if skipped else ""
    if chosen := model.diagnostics.get("chosen"):
        line += "\nChose " + ", ".join(f"{k}={v}" for k, v in chosen.items())
    for point in model.diagnostics.get("operating_points", []):
        line += "\nWith its threshold, on held-out training images:"
        line += "".join(f"\n  {name}: {text}" for name, text in point_lines(point))
    return line
