"""Estimates accuracy on held-out folds, and compares presets on the same ones.

Usage: bvwc crossval --data=PATH [--config=auto,llc] [--folds=K] [--workdir=DIR]
                     [--grid=KEY=V1,V2]... [--train_sizes=5,15,30]

Folds are stratified. A manifest's groups, and an image's copies and near-duplicates,
mirrored or turned too, stay in one fold. Each config is compared with the first. The
work folder gets crossval.json and all_predictions.csv, and, for the recommended config,
metrics.json, predictions.csv and report.html.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from absl import flags

from bvwc_jax.cli import outputs
from bvwc_jax.cli.common import Arguments
from bvwc_jax.cli.data_flags import DATA, read_data
from bvwc_jax.cli.evaluate import check_results, write_results
from bvwc_jax.cli.options import define, keywords, required
from bvwc_jax.cli.outputs import check_output, json_with, path_text, spreadsheet_text
from bvwc_jax.configs.presets import DEFAULT
from bvwc_jax.evaluation import sweeps
from bvwc_jax.evaluation.crossval import CrossValidation, cross_validate
from bvwc_jax.evaluation.evaluate import Evaluation
from bvwc_jax.evaluation.text_summary import summary
from bvwc_jax.host.files import as_path, write_json
from bvwc_jax.host.progress import log
from bvwc_jax.training.fold_models import FoldModel

FLAGS = define(
    "seed exclude include_masks skip_unreadable",
    **DATA,
    folds=(4, "Splits in each repeat.", 2),
    repeats=(1, "Times to reshuffle.", 1),
    group_duplicates=(True, "If false, near-duplicates cross folds, and are named."),
    workdir=(str, "For the results and the report. Finished splits are reused."),
    grid=([], "Try each value, as in coding.theta=5,10,20."),
)
flags.DEFINE_multi_string(
    "config", DEFAULT, "Presets or FILE.py, separated by commas.", FLAGS
)
flags.DEFINE_list(
    "train_sizes", None, "Images of each class for a learning curve, as 5,15,30.", FLAGS
)

_TABLE, _HEADER = "predictions.csv", ["path", "fold", "truth", "label", "score"]
_ALL, _ALL_HEADER = (
    "all_predictions.csv",
    ["config", "repeat", "path", "truth", "label"],
)
_RESULTS, _SWEEP, _PLOT = "crossval.json", "sweep.csv", "sweep.png"


def main(arguments: Arguments) -> None:
    """Cross-validates."""
    required(FLAGS, "data")
    # A file's argument may hold commas, so it runs to the end of its flag.
    names = re.findall(r"[^,\n]*\.py:.*|[^,\n]+", "\n".join(FLAGS.config))
    names = list(filter(None, map(str.strip, names)))
    grid, sizes = sweeps.parse_grid(FLAGS.grid), FLAGS.train_sizes or ()
    sweeps.points_of(names, grid, arguments.overrides)  # Fails before the data is read.
    workdir = as_path(FLAGS.workdir) if FLAGS.workdir else None
    if workdir:
        _check_outputs(workdir, is_sweep=bool(grid or sizes))
    found = cross_validate(
        read_data(FLAGS),
        configs=names,
        grid=grid,
        train_sizes=sizes,
        overrides=arguments.overrides,
        workdir=workdir,
        **keywords(FLAGS, "folds repeats seed skip_unreadable group_duplicates"),
    )
    print(f"Held-out images, with {found.results['recommended']}:")
    print(summary(found.evaluation.metrics), end="\n\n")
    print(found)
    if workdir:
        _write(found, workdir, is_sweep=bool(grid or sizes))


def _check_outputs(workdir: Path, is_sweep: bool) -> None:
    check_output(workdir / _RESULTS, "from bvwc", json_with("held_out", "configs"))
    check_results(_folder_for_metrics(workdir))
    tests = {_TABLE: outputs.table_of(_HEADER), _ALL: outputs.table_of(_ALL_HEADER)}
    for name, is_ours in (tests | (_sweep_files() if is_sweep else {})).items():
        check_output(workdir / name, "from bvwc crossval", is_ours)


def _sweep_files() -> dict[str, Callable[[Path], bool]]:
    return {_SWEEP: _is_sweep, _PLOT: outputs.begins_with(sweeps.CREATOR, 200)}


def _write(found: CrossValidation, workdir: Path, is_sweep: bool) -> None:
    """Replaces the results of an earlier run as a whole."""
    results, evaluation, done, _ = found
    if (path := workdir / _RESULTS).exists():
        log.info("Replacing the results of the earlier run in %s", workdir)
    for name, is_ours in _sweep_files().items():
        if (workdir / name).is_file() and is_ours(workdir / name):
            (workdir / name).unlink()
    folder = _folder_for_metrics(workdir)
    write_json(path, results)
    outputs.write_table(_predictions(evaluation, done), workdir / _TABLE)
    outputs.write_table(_all_predictions(found), workdir / _ALL)
    print(f"Wrote {path}")
    if is_sweep:
        rows = (map(spreadsheet_text, row) for row in sweeps.table(results))
        outputs.write_table(rows, workdir / _SWEEP)
        sweeps.save_plot(results, workdir / _PLOT)
        print(f"Wrote {workdir / _PLOT}")
    write_results(done[0].model, evaluation, folder, done)


def _is_sweep(path: Path) -> bool:
    """Whether this is a sweep's table, for any grid, with nothing added to it."""
    header = path.read_bytes().partition(b"\n")[0].decode(errors="replace").split(",")
    keys = [name for name in header[1:] if "." in name or name == sweeps.TRAIN_SIZE]
    return outputs.table_of(["config", *keys, *sweeps.FIGURES])(path)


def _folder_for_metrics(workdir: Path) -> Path:
    """The work folder, unless it holds the metrics.json of `evaluate`."""
    path = workdir / "metrics.json"
    taken = path.is_file() and json_with("trained_on")(path)
    return workdir / "crossval" if taken and not json_with("config")(path) else workdir


def _predictions(evaluation: Evaluation, done: list[FoldModel]) -> Iterator[list[str]]:
    """Each image's held-out answer. With many labels, all above 0 or the best one."""
    (_, dataset, scores), head = evaluation, done[0].model.head
    fold_of = {
        row: fold for fold, fold_model in enumerate(done, 1) for row in fold_model.rows
    }
    yield _HEADER
    for row, (image, image_scores) in enumerate(
        zip(dataset.images, scores, strict=True)
    ):
        truth = [dataset.classes[c] for c in np.flatnonzero(dataset.targets[row] > 0)]
        for column in head.answers(image_scores) or head.answers(image_scores, 1):
            labels = ", ".join(map(str, truth)), str(dataset.classes[column])
            start = path_text(image), str(fold_of[row])
            yield [
                *start,
                *map(spreadsheet_text, labels),
                f"{image_scores[column]:.6f}",
            ]


def _all_predictions(found: CrossValidation) -> Iterator[list[str]]:
    """The best class that each config gave each image, in each repeat."""
    dataset = found.evaluation.dataset
    classes = [spreadsheet_text(str(name)) for name in dataset.classes]
    truths = [
        ", ".join(itertools.compress(classes, target > 0)) for target in dataset.targets
    ]
    yield _ALL_HEADER
    for name, repeats in found.predictions.items():
        for repeat, columns in enumerate(repeats, 1):
            for image, truth, column in zip(
                dataset.images, truths, columns, strict=True
            ):
                start = spreadsheet_text(name), str(repeat), path_text(image)
                yield [*start, truth, classes[column]]
