"""Learns a model from class folders or a CSV manifest.

Usage: bvwc train --data=PATH --model=FILE [--config=PRESET] [--config.a.b=VALUE]
       bvwc train --data=PATH --model=FILE --encoder=FILE
       bvwc train --data=GOOD_IMAGES --model=FILE --normal_only [--config=pretrained]

For a threshold that catches 95% of all but the class good, add
--config.classifier.recall=0.95 --config.classifier.negative=good. With --encoder, only
classifier.*, keep.* and runtime.* of a --config file count.
"""

from typing import Any

import jax

from bvwc_jax.cli import hosts
from bvwc_jax.cli.common import Arguments
from bvwc_jax.cli.data_flags import DATA, read_data
from bvwc_jax.cli.options import define, keywords, required
from bvwc_jax.cli.outputs import check_output
from bvwc_jax.configs.config_file import is_config_file, run_config_file
from bvwc_jax.configs.detectors import detector_config
from bvwc_jax.configs.loading import ConfigLike, get_config
from bvwc_jax.configs.presets import DEFAULT, PRESETS
from bvwc_jax.configs.sections import AFTER_THE_ENCODER
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.errors import plural, require
from bvwc_jax.evaluation.metrics import point_lines
from bvwc_jax.fitting import fit
from bvwc_jax.host.files import real_path
from bvwc_jax.inspection import detector_training
from bvwc_jax.model.model import Model, as_encoder
from bvwc_jax.model.model_file import is_model
from bvwc_jax.runtime.cache import Cache
from bvwc_jax.training.input_checks import check_seed, config_after, is_manifest

FLAGS = define(
    "model codebook seed exclude include_masks skip_unreadable",
    **DATA,
    config=(DEFAULT, f"A FILE.py[:ARGUMENT], or a preset: {', '.join(PRESETS)}."),
    encoder=(str, "A saved encoder or model, to keep. Only the classifier is learned."),
    normal_only=(False, "Learn from good images alone, to flag all others."),
    ignore=(str, "A mask image, whose white regions are ignored."),
    keep_outliers=(False, "With --normal_only, keep the images that look defective."),
    workdir=(str, "Keeps finished stages, so that a killed run picks up."),
    **hosts.FLAGS,
)


def main(arguments: Arguments) -> None:
    """Trains and saves."""
    _, path = required(FLAGS, "data", "model")
    config = _config(arguments.overrides)
    check_output(path, "a model", is_model)
    if FLAGS.workdir:
        require(
            not (real_path(FLAGS.workdir) / "cache").is_relative_to(real_path(path)),
            f"--workdir={FLAGS.workdir} needs {path} as a folder. Give --model "
            "another name.",
        )
    check_seed(FLAGS.seed)
    Cache(FLAGS.workdir)  # Fails if it cannot be written.
    if FLAGS.encoder:
        config_after(as_encoder(FLAGS.encoder), config)
    hosts.join(FLAGS)
    labelled = FLAGS.pattern or FLAGS.group_by_folder or is_manifest(FLAGS.data)
    if FLAGS.normal_only and not (labelled or get_config(config).classifier.negative):
        dataset = detector_training.unlabelled(
            FLAGS.data, **keywords(FLAGS, "exclude include_masks")
        )
    else:
        dataset = read_data(FLAGS)
    names = (
        "seed codebook workdir skip_unreadable encoder normal_only ignore keep_outliers"
    )
    model = fit(dataset, config=config, **keywords(FLAGS, names))
    if jax.process_index() == 0:
        model.save(path)
        print(summary(model, path))


def _config(overrides: dict[str, Any]) -> ConfigLike:
    if FLAGS.normal_only:
        return detector_config(FLAGS.config, overrides)
    if FLAGS.encoder and not FLAGS["config"].present:
        return overrides
    if FLAGS.encoder and is_config_file(FLAGS.config):
        # As in every command that opens a model, the file is there for its stages.
        stated = flatten(run_config_file(FLAGS.config, required=False))
        kept = {
            key: value
            for key, value in stated.items()
            if key.startswith(AFTER_THE_ENCODER)
        }
        return kept | overrides
    return get_config(FLAGS.config, overrides)


def summary(model: Model, path: object) -> str:
    """A line on a saved model, then what training chose."""
    images, skipped = model.diagnostics["images"], len(model.diagnostics["skipped"])
    classes = plural(len(model.classes), "class")
    classes = "good images alone" if model.normal_only else classes
    line = f"Saved {path}: {classes}, {plural(images, 'image')}"
    line += f", {skipped:,} skipped" if skipped else ""
    if outliers := model.diagnostics.get("outliers"):
        line += f", {len(outliers):,} left out as likely defects"
    if chosen := model.diagnostics.get("chosen"):
        line += "\nChose " + ", ".join(
            f"{key}={value}" for key, value in chosen.items()
        )
    for point in model.diagnostics.get("operating_points", []):
        line += "\nWith its threshold, on held-out training images:"
        line += "".join(f"\n  {name}: {text}" for name, text in point_lines(point))
    return line
