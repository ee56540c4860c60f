"""Writes a model as a program that runs without bvwc_jax: for JAX, or as ONNX.

Usage: bvwc export --model=FILE --output=FILE [--judge]
       bvwc export --model=FILE --output=FILE.onnx --size=HEIGHT,WIDTH
"""

import re

import jax

from bvwc_jax.cli.common import Arguments
from bvwc_jax.cli.options import define, open_trained, required
from bvwc_jax.cli.outputs import check_output
from bvwc_jax.configs.sections import MAX_SIDE
from bvwc_jax.core.errors import require
from bvwc_jax.host.files import replacing
from bvwc_jax.model.jax_export import is_exported, serialize
from bvwc_jax.model.model import as_model, load
from bvwc_jax.model.onnx_export import is_onnx_export, to_onnx

FLAGS = define(
    "model config",
    output=(str, "The file to write."),
    size=(str, "For ONNX: the HEIGHT,WIDTH of the images that it will be given."),
    judge=(False, "Give a dict: the scores, and any probabilities, novelty and map."),
)


def main(arguments: Arguments) -> None:
    """Exports."""
    source, output = required(FLAGS, "model", "output")
    if output.lower().endswith(".onnx"):
        _export_onnx(source, output, arguments)
        return
    require(not FLAGS.size, "--size is for an --output that ends in .onnx.")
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


def _export_onnx(source: str, output: str, arguments: Arguments) -> None:
    size = re.fullmatch(r"\s*(\d{1,9})\s*,\s*(\d{1,9})\s*", FLAGS.size or "")
    sides = list(map(int, size.groups())) if size else [0]
    require(
        min(sides) > 0 and max(sides) <= 2 * MAX_SIDE,
        f"ONNX needs --size=HEIGHT,WIDTH, each from 1 to {2 * MAX_SIDE}, as 480,640.",
    )
    require(not FLAGS.judge, "--judge is not for ONNX, which has scores and any map.")
    path = check_output(output, "an earlier export", is_onnx_export)
    model = open_trained(as_model, source, FLAGS.config, arguments.overrides)
    content, difference = to_onnx(model, *sides)
    with replacing(path) as file:
        file.write(content)
    print(f"Wrote {path}. On a trial image it is within {difference:.0e} of the model.")
