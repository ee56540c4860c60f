"""Writes a model or an encoder as a jax.export program that runs without bvwc_jax.

Usage: bvwc export --model=FILE --output=FILE
"""

from absl import flags

from bvwc_jax.cli import common
from bvwc_jax.cli.outputs import check_output
from bvwc_jax.cli.trained import config_flag, open_trained
from bvwc_jax.host.files import replacing
from bvwc_jax.storage.exported import is_exported, serialize
from bvwc_jax.storage.model import load

FLAGS = flags.FlagValues()
_MODEL = common.model_flag(FLAGS)
_CONFIG = config_flag(FLAGS)
_OUTPUT = flags.DEFINE_string("output", None, "The file to write.", FLAGS)


def main(arguments: common.Arguments) -> None:
    """Exports."""
    source, output = common.require(_MODEL, _OUTPUT)
    path = check_output(output, "an exported program", is_exported)
    program = serialize(open_trained(load, source, _CONFIG.value, arguments.overrides))
    with replacing(path) as file:
        file.write(program)
    print(
        f"Wrote {path}. With jax and flatbuffers installed, run it by:\n"
        f"  program = jax.export.deserialize(open({str(path)!r}, 'rb').read())\n"
        "  about, answer = json.loads(program.fun_name), program.call(pixels)"
    )
