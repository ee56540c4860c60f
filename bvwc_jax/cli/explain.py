"""Lays a class's evidence over an image: red speaks for it, blue against.

Usage: bvwc explain --model=FILE IMAGE --output=FILE.png [--label=CLASS]
"""

from absl import flags

from bvwc_jax.cli import common
from bvwc_jax.cli.outputs import begins_with, check_output
from bvwc_jax.cli.trained import config_flag, open_trained
from bvwc_jax.core.errors import InputError
from bvwc_jax.evaluation.explain import explain
from bvwc_jax.evaluation.overlay import CREATOR, save_overlay
from bvwc_jax.storage.model import as_model

FLAGS = flags.FlagValues()
_MODEL = common.model_flag(FLAGS)
_CONFIG = config_flag(FLAGS)
_LABEL = flags.DEFINE_string(
    "label", None, "The class. Without it, the model's answer.", FLAGS
)
_OUTPUT = flags.DEFINE_string("output", None, "The .png file to write.", FLAGS)


def main(arguments: common.Arguments) -> None:
    """Explains."""
    path, output = common.require(_MODEL, _OUTPUT)
    if len(arguments.paths) != 1:
        raise InputError("Give exactly one image. See --help.")
    if not output.lower().endswith(".png"):
        raise InputError(f"--output must end in .png: {output}")
    check_output(output, "an earlier explanation", begins_with(CREATOR, 200))
    model = open_trained(as_model, path, _CONFIG.value, arguments.overrides)
    why = explain(model, arguments.paths[0], _LABEL.value)
    save_overlay(why, output)
    print(why.title)
    print(f"Wrote {output}")
