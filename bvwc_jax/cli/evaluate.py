"""Scores a model on labelled images.

Usage: bvwc evaluate --model=FILE --data=PATH [--workdir=DIR] [--masks=DIR]

With --workdir, it also writes metrics.json and report.html there.
"""

from collections.abc import Sequence
from pathlib import Path

from bvwc_jax.cli.common import Arguments
from bvwc_jax.cli.data_flags import DATA, read_data
from bvwc_jax.cli.options import define, keywords, open_trained, required
from bvwc_jax.cli.outputs import check_output, check_page, json_with
from bvwc_jax.evaluation.evaluate import Evaluation, evaluate
from bvwc_jax.evaluation.text_summary import summary
from bvwc_jax.host.files import as_path, write_json
from bvwc_jax.host.progress import log
from bvwc_jax.model.model import Model, as_model
from bvwc_jax.reports.evaluation_report import write_report
from bvwc_jax.training.fold_models import FoldModel

FLAGS = define(
    "model config exclude include_masks skip_unreadable",
    **DATA,
    split=("test", "Which part of divided data: train, val or test."),
    workdir=(str, "For metrics.json and report.html."),
    normal=(str, "The good class, for a model trained with --normal_only."),
    masks=(str, "Its defects' masks, unless they are beside them or in ground_truth."),
)


def main(arguments: Arguments) -> None:
    """Evaluates."""
    path, _ = required(FLAGS, "model", "data")
    folder = as_path(FLAGS.workdir) if FLAGS.workdir else None
    if folder:
        check_results(folder)
    model = open_trained(as_model, path, FLAGS.config, arguments.overrides)
    dataset = read_data(FLAGS, FLAGS.split, model.head.expected)
    evaluation = evaluate(
        model, dataset, **keywords(FLAGS, "skip_unreadable normal masks")
    )
    print(summary(evaluation.metrics))
    if folder:
        write_results(model, evaluation, folder)
    else:
        log.info("Add --workdir=DIR for the confusion matrix and a report.")


def check_results(folder: Path) -> None:
    """Fails now if `write_results` would."""
    ours = json_with("per_class", "trained_on")
    check_output(folder / "metrics.json", "from bvwc", ours)
    check_page(folder / "report.html", "evaluate")


def write_results(
    model: Model, evaluation: Evaluation, folder: Path, folds: Sequence[FoldModel] = ()
) -> None:
    """Writes metrics.json and report.html."""
    write_json(folder / "metrics.json", evaluation.metrics)
    write_report(model, evaluation, folder / "report.html", folds)
    print(f"Wrote {folder / 'metrics.json'} and {folder / 'report.html'}")
