"""Writes a model or an encoder as a jax.export program that runs without bvwc_jax.

Usage: bvwc export --model=FILE --output=FILE [--judge]
"""

import jax

from bvwc_jax.cli.common import Arguments
from bvwc_jax.cli.options import define, open_trained, required
from bvwc_jax.cli.outputs import check_output
from bvwc_jax.host.files import replacing
from bvwc_jax.storage.exported import is_exported, serialize
from bvwc_jax.storage.model import load

FLAGS = define(
    "model config",
    output=(str, "The file to write."),
    judge=(False, "Give a dict: the scores, and any probabilities, novelty and map."),
)


def main(arguments: Arguments) -> None:
    """Exports."""
    source, output = required(FLAGS, "model", "output")
    path = check_output(output, "an exported program", is_exported)
    trained = open_trained(load, source, FLAGS.config, arguments.overrides)
    program = serialize(trained, FLAGS.judge)
    with replacing(path) as file:
        file.write(program)
    print(
        f"Wrote {path}. After pip install 'jax>={jax.__version__}' flatbuffers, run:\n"
        f"  program = jax.export.deserialize(open({str(path)!r}, 'rb').read())\n"
        "  about, answer = json.loads(program.fun_name), program.call(pixels)"
    )
