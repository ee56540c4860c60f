"""Lays a class's evidence over an image: red speaks for it, blue against.

For a detector, it is the map of where the defects are.

Usage: bvwc explain --model=FILE IMAGE --output=FILE.png [--label=CLASS]
"""

from bvwc_jax.cli.common import Arguments
from bvwc_jax.cli.options import define, open_trained, required
from bvwc_jax.cli.outputs import begins_with, check_output
from bvwc_jax.core.errors import require
from bvwc_jax.evaluation.explain import explain
from bvwc_jax.model.model import as_model
from bvwc_jax.reports.overlay import CREATOR, save_overlay

FLAGS = define(
    "model config",
    label=(str, "The class. Without it, the model's answer."),
    output=(str, "The .png file to write."),
)


def main(arguments: Arguments) -> None:
    """Explains."""
    path, output = required(FLAGS, "model", "output")
    require(len(arguments.paths) == 1, "Give exactly one image. See --help.")
    require(output.lower().endswith(".png"), f"--output must end in .png: {output}")
    check_output(output, "an earlier explanation", begins_with(CREATOR, 200))
    model = open_trained(as_model, path, FLAGS.config, arguments.overrides)
    why = explain(model, arguments.paths[0], FLAGS.label)
    save_overlay(why, output)
    print(why.title)
    print(f"Wrote {output}")
