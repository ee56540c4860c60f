"""Times each stage, and the way from files to scores, against Pillow, VLFeat, faiss,
NumPy, LIBLINEAR and scikit-learn.

    python -m experiments.benchmark --data=CALTECH101 --workdir=DIR [--only=hog,svm]

Run it on an idle machine. It writes DIR/benchmark.json after every contest, and
skips the contests that it holds unless --only names them.
"""

import json
from pathlib import Path

from absl import flags

from bvwc_jax import InputError, mains
from bvwc_jax.mains import suggestion, write_json
from experiments import log, machine, tables, timing
from experiments.speed.contests import Contests
from experiments.speed.file_contests import FileContests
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


def main(_: mains.Arguments) -> None:
    """Runs the contests."""
    data, workdir = mains.require(_DATA, _WORKDIR)
    if not vlfeat.available():
        raise InputError("VLFeat is missing. On Debian: apt-get install libvlfeat1")
    path = Path(workdir).expanduser() / "benchmark.json"
    results = json.loads(path.read_text("utf-8")) if path.exists() else {}
    stages = Contests(data, workdir)
    contests = stages.by_name() | FileContests(stages, workdir).by_name()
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
    mains.run(main, FLAGS, __doc__)
