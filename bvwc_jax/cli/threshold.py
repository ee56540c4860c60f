"""Moves a detector's thresholds, without training again.

Usage: bvwc threshold --model=FILE --output=FILE --false_alarms=0.01
       bvwc threshold --model=FILE --output=FILE --defects=PATH [--recall=0.9]

--output may be the model's own file.
"""

from bvwc_jax.cli.common import Arguments
from bvwc_jax.cli.options import define, keywords, open_trained, required
from bvwc_jax.cli.outputs import check_output
from bvwc_jax.datasets.listing import list_images
from bvwc_jax.evaluation.metrics import point_lines
from bvwc_jax.inspection.thresholds import move_threshold
from bvwc_jax.model.model import as_model
from bvwc_jax.model.model_file import is_model

FLAGS = define(
    "model config exclude include_masks",
    output=(str, "The .npz file to write."),
    false_alarms=(float, "The share of good images that may be flagged."),
    defects=([], "An image of a defect, or a folder of them."),
    recall=(float, "The share of such defects to catch."),
    good=([], "New good images, in place of those that training held out."),
    mask_false_alarms=(float, "The share of good pixels that masks may mark."),
)


def main(arguments: Arguments) -> None:
    """Moves and saves."""
    path, output = required(FLAGS, "model", "output")
    check_output(output, "a model", is_model)
    model = open_trained(as_model, path, FLAGS.config, arguments.overrides)
    goals = keywords(FLAGS, "false_alarms recall mask_false_alarms")
    selection = keywords(FLAGS, "exclude include_masks")
    for name, paths in keywords(FLAGS, "defects good").items():
        goals[name] = list_images(paths, **selection) if paths else None
    (moved := move_threshold(model, **goals)).save(output)
    rise = float(moved.head.bias[0] - model.head.bias[0])
    effect = "more" if rise > 0 else "fewer"
    change = f"Every score moves by {rise:+.3f}, so it flags {effect} images"
    print(f"Saved {output}. {change if rise else 'The scores stay'}.")
    print("On the images that set its threshold:")
    for name, text in point_lines(moved.diagnostics["operating_points"][0]):
        print(f"  {name}: {text}")
