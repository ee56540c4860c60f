"""Draws, for a model's most used or most telling words, the patches nearest to each.

Usage: bvwc words --model=FILE PATH... --output=FILE.png [--order=telling]
"""

from bvwc_jax.cli.common import Arguments
from bvwc_jax.cli.options import define, given_images, keywords, open_trained, required
from bvwc_jax.cli.outputs import begins_with, check_output
from bvwc_jax.core.errors import require
from bvwc_jax.evaluation.words import CREATOR, show_words
from bvwc_jax.model.model import load

FLAGS = define(
    "model config exclude include_masks",
    output=(str, "The .png file to write."),
    channel=(
        "main",
        "Which channel. auto has main, texture, shape, color and palette.",
    ),
    order=("used", "used, or telling for the words that add most to the answers."),
    words=(12, "How many words to show.", 1),
    patches=(10, "How many patches to show of each.", 1),
)


def main(arguments: Arguments) -> None:
    """Draws."""
    path, output = required(FLAGS, "model", "output")
    require(output.lower().endswith(".png"), f"--output must end in .png: {output}")
    check_output(output, "an earlier picture of words", begins_with(CREATOR, 200))
    model = open_trained(load, path, FLAGS.config, arguments.overrides)
    wanted = keywords(FLAGS, "channel order words patches")
    found = show_words(model, given_images(arguments, FLAGS), **wanted)
    found.save(output)
    print(found)
    print(f"Wrote {output}")
