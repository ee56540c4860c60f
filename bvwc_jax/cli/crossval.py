"""Estimates accuracy on held-out folds, and compares presets on the same ones.

Usage: bvwc crossval --data=PATH [--config=auto,llc] [--folds=K] [--workdir=DIR]
                     [--grid=KEY=V1,V2]...

Folds are stratified. A manifest's groups, and an image's copies and near-duplicates,
mirrored or turned too, stay in one fold. The work folder gets crossval.json, and of the
recommended config metrics.json, predictions.csv and report.html.
"""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from bvwc_jax.cli import outputs
from bvwc_jax.cli.common import Arguments
from bvwc_jax.cli.data_flags import DATA, read_data
from bvwc_jax.cli.evaluate import check_results, summary, write_results
from bvwc_jax.cli.options import define, keywords, required
from bvwc_jax.cli.outputs import check_output, json_with, path_text, spreadsheet_text
from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.presets import DEFAULT
from bvwc_jax.core.errors import plural, require, some
from bvwc_jax.evaluation import sweeps
from bvwc_jax.evaluation.crossval import cross_validate
from bvwc_jax.evaluation.evaluate import Evaluation
from bvwc_jax.evaluation.metrics import percent
from bvwc_jax.host.files import as_path, write_json
from bvwc_jax.training.trials import Trial

FLAGS = define(
    "seed exclude include_masks skip_unreadable",
    **DATA,
    folds=(4, "Splits in each repeat.", 2),
    repeats=(1, "Times to reshuffle.", 1),
    group_duplicates=(True, "If false, near-duplicates cross folds, and are named."),
    workdir=(str, "For the results and the report."),
    grid=([], "Try each value, as in coding.theta=5,10,20"),
)
flags.DEFINE_multi_string(
    "config", DEFAULT, "Presets or FILE.py, separated by commas or repeated.", FLAGS
)

_TABLE, _HEADER = "predictions.csv", ["path", "fold", "truth", "label", "score"]
_SWEEP, _PLOT = "sweep.csv", "sweep.png"


def main(arguments: Arguments) -> None:
    """Cross-validates."""
    required(FLAGS, "data")
    # A file's argument may hold commas, so it runs to the end of its flag.
    names = re.findall(r"[^,\n]*\.py:.*|[^,\n]+", "\n".join(FLAGS.config))
    names = list(filter(None, map(str.strip, names)))
    points, fixed = sweeps.grid_points(FLAGS.grid), arguments.overrides
    both = some(points[0].keys() & fixed.keys())
    require(not both, f"{both} is in --grid, so it cannot be set by a flag too.")
    configs = {
        name: [(x, get_config(name, fixed | x)) for x in points] for name in names
    }
    require(configs, "--config names no preset.")
    path = as_path(FLAGS.workdir) / "crossval.json" if FLAGS.workdir else None
    if path:
        folder = _folder_for_figures(path.parent)
        check_output(path, "from bvwc", json_with("held_out", "configs"))
        check_results(folder)
        table = outputs.table_of(_HEADER)
        check_output(path.with_name(_TABLE), "from bvwc crossval", table)
        if FLAGS.grid:
            check_output(path.with_name(_SWEEP), "from bvwc crossval", _is_sweep)
            drawn = outputs.begins_with(sweeps.CREATOR, 200)
            check_output(path.with_name(_PLOT), "from bvwc crossval", drawn)
    given = keywords(FLAGS, "folds repeats seed skip_unreadable group_duplicates")
    with contextlib.ExitStack() as stack:
        if FLAGS.grid:  # Its models are too many to hold in memory.
            spare = tempfile.TemporaryDirectory
            given["workdir"] = FLAGS.workdir or stack.enter_context(spare())
        results, evaluation, done = cross_validate(read_data(FLAGS), configs, **given)
    print(f"Held-out images, with {results['recommended']}:")
    print(summary(evaluation.metrics), end="\n\n")
    print(_summary(results))
    if path:
        write_json(path, results)
        outputs.write_table(_predictions(evaluation, done), path.with_name(_TABLE))
        print(f"Wrote {path}")
        if FLAGS.grid:
            rows = (map(spreadsheet_text, row) for row in sweeps.table(results))
            outputs.write_table(rows, path.with_name(_SWEEP))
            sweeps.save_plot(results, path.with_name(_PLOT))
            print(f"Wrote {path.with_name(_PLOT)}")
        write_results(done[0].model, evaluation, folder, done)


def _is_sweep(path: Path) -> bool:
    """Whatever its grid was, but with no column or cell of the user's."""
    header = path.read_bytes().partition(b"\n")[0].decode(errors="replace").split(",")
    keys = [name for name in header[1:] if "." in name]
    return outputs.table_of(["config", *keys, *sweeps.FIGURES])(path)


def _folder_for_figures(workdir: Path) -> Path:
    """The work folder, unless the figures there are those of evaluate."""
    path = workdir / "metrics.json"
    taken = path.is_file() and json_with("trained_on")(path)
    return workdir / "crossval" if taken and not json_with("config")(path) else workdir


def _predictions(evaluation: Evaluation, done: list[Trial]) -> Iterator[list[str]]:
    """Each image's held-out answer. Of a multi-label one, those above 0 or the best."""
    (_, dataset, scores), head = evaluation, done[0].model.head
    fold_of = {row: fold for fold, x in enumerate(done, 1) for row in x.rows}
    yield _HEADER
    for row, (image, own) in enumerate(zip(dataset.images, scores, strict=True)):
        truth = [dataset.classes[c] for c in np.flatnonzero(dataset.targets[row] > 0)]
        for column in head.answers(own) or head.answers(own, 1):
            labels = ", ".join(map(str, truth)), str(dataset.classes[column])
            start = path_text(image), str(fold_of[row])
            yield [*start, *map(spreadsheet_text, labels), f"{own[column]:.6f}"]


def _summary(results: dict[str, Any]) -> str:
    metric = results["metric"].replace("_class", " per-class").replace("_", " ")
    metric = metric.replace("average precision", "11-point average precision")
    rows = results["configs"]
    leaked = any(x["score_without_near_duplicates"] is not None for x in rows.values())
    lines = [
        f"{metric.capitalize()} of "
        f"{plural(results['images'], 'image')} over {len(results['held_out'])} "
        f"{'grouped' if results['grouped'] else 'stratified'} splits",
        f" Score  Spread  {'Without the leak  ' * leaked}Training  Per image  Config",
    ]
    for name, row in rows.items():
        corrected = f"{percent(row['score_without_near_duplicates']):>16}  " * leaked
        lines.append(
            f"{percent(row['score']):>6}  ± {100 * row['standard_deviation']:4.1f}  "
            f"{corrected}{row['train_seconds']:6.1f} s  "
            f"{row['predict_ms_per_image']:6.1f} ms  {name}"
        )
    if len(rows) > 1:
        best, chosen = results["best"], results["recommended"]
        reason = f"it is faster than {best}, and within a standard error of it"
        reason = "none scores better" if best == chosen else reason
        lines.append(f"Use {chosen}: {reason}.")
    if any(row["point"] for row in rows.values()):
        lines.append(
            "Later points reuse stages, so they train faster than they would alone.\n"
            "The best of several flatters a little. Confirm it on new images."
        )
    return "\n".join(lines)
