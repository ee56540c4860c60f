"""Checks and times each stage on every device, against pure JAX on the CPU.

Usage: bvwc selftest [--output=FILE.json]

It also runs on the CPU the forms that an accelerator takes. If any stage disagrees, it
names that, and its exit status is 1.
"""

import jax

from bvwc_jax import __version__
from bvwc_jax.cli.common import Arguments
from bvwc_jax.cli.options import define
from bvwc_jax.cli.outputs import check_output, json_with
from bvwc_jax.core.errors import plural, require
from bvwc_jax.evaluation.selftest import Outcome, outcomes
from bvwc_jax.host.files import write_json

FLAGS = define("", output=(str, "Also write the results to this JSON file."))


def main(_: Arguments) -> None:
    """Checks."""
    if FLAGS.output:
        check_output(FLAGS.output, "from bvwc selftest", json_with("stages", "agrees"))
    done: list[Outcome] = []
    for outcome in outcomes():
        if not done or outcome.path != done[-1].path:
            print(f"{outcome.path}\n  Stage                  ms    Error")
        figures = (
            outcome.failure or f"{outcome.milliseconds:8.2f}  {outcome.error:7.1e}"
        )
        print(f"  {outcome.stage:17}{figures}{'' if outcome.agrees else '  DISAGREES'}")
        done.append(outcome)
    wrong = [
        f"{outcome.stage} on {outcome.path}" for outcome in done if not outcome.agrees
    ]
    if FLAGS.output:
        about = {"bvwc_jax": __version__, "jax": jax.__version__, "agrees": not wrong}
        write_json(
            FLAGS.output,
            about | {"stages": [outcome._asdict() for outcome in done]},
        )
    require(not wrong, f"These disagree with the reference: {'; '.join(wrong)}.")
    paths = {outcome.path for outcome in done}
    print(f"All stages agree on {plural(len(paths), 'path')}.")
