"""Times each stage against VLFeat, faiss, NumPy, LIBLINEAR and scikit-learn.

    python -m experiments.benchmark --data=CALTECH101 --workdir=DIR [--only=hog,svm]

Run it on an idle machine. It writes DIR/benchmark.json after every contest, and
skips the contests found there unless --only names them.
"""

import json

import jax
from absl import flags

from bvwc_jax.cli import common
from bvwc_jax.errors import InputError, suggestion
from bvwc_jax.files import as_path, write_json
from bvwc_jax.pipeline.stages import Stages
from bvwc_jax.progress import log
from experiments import machine, tables, timing
from experiments.contests import Contests
from third_party import vlfeat

FLAGS = flags.FlagValues()
_DATA = flags.DEFINE_string("data", None, "Caltech-101's folder.", FLAGS)
_WORKDIR = flags.DEFINE_string("workdir", None, "For results and caches.", FLAGS)
_ONLY = flags.DEFINE_list("only", None, "Contests to run, or to run again.", FLAGS)
_RUNS = flags.DEFINE_integer(
    "runs", 5, "Runs of a short contest.", 1, flag_values=FLAGS
)
_LONG_RUNS = flags.DEFINE_integer(
    "long_runs", 3, "Runs of a long one.", 1, flag_values=FLAGS
)


def main(_: common.Arguments) -> None:
    """Runs the contests."""
    data, workdir = common.require(_DATA, _WORKDIR)
    if not vlfeat.available():
        raise InputError("VLFeat is missing. On Debian: apt-get install libvlfeat1")
    jax.config.update("jax_enable_compilation_cache", False)  # To show compile times.
    path = as_path(workdir) / "benchmark.json"
    results = json.loads(path.read_text("utf-8")) if path.exists() else {}
    contests = Contests(data, Stages(workdir)).by_name()
    names = _ONLY.value or [name for name in contests if name not in results]
    if unknown := [name for name in names if name not in contests]:
        raise InputError(
            f"Unknown contest {unknown[0]}. {suggestion(unknown[0], contests)}"
        )
    for name in names:
        contest = contests[name]()
        result = timing.run_contest(
            contest, (_LONG_RUNS if contest.long else _RUNS).value
        )
        log.info("%s: %s", name, result)
        results[name] = {**result, "machine": machine.describe()}
        write_json(path, results)
    print(tables.benchmark_table(results))


if __name__ == "__main__":
    common.run(main, FLAGS, __doc__)
