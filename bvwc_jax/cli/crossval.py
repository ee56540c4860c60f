"""Estimates accuracy on held-out folds, and compares presets on the same ones.

Usage: bvwc crossval --data=PATH [--config=bvwc,llc] [--folds=K] [--workdir=DIR]

Folds are stratified. A manifest's groups, and an image's copies and near-duplicates,
mirrored or turned too, stay in one fold.
"""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import flags

from bvwc_jax.cli import common
from bvwc_jax.cli.data_flags import DataFlags
from bvwc_jax.cli.evaluate import check_results, summary, write_results
from bvwc_jax.cli.outputs import (
    as_csv,
    check_output,
    json_with,
    spreadsheet_text,
    table_of,
)
from bvwc_jax.configs.loading import get_config
from bvwc_jax.core.errors import InputError, plural
from bvwc_jax.evaluation.crossval import cross_validate
from bvwc_jax.evaluation.evaluate import Evaluation
from bvwc_jax.evaluation.metrics import percent
from bvwc_jax.host.files import as_path, write_json, write_text
from bvwc_jax.training.trials import Trial

FLAGS = flags.FlagValues()
_DATA = DataFlags(FLAGS)
_CONFIGS = flags.DEFINE_multi_string(
    "config", "bvwc", "Presets or FILE.py, separated by commas or repeated.", FLAGS
)
_FOLDS = flags.DEFINE_integer(
    "folds", 4, "Splits in each repeat.", 2, flag_values=FLAGS
)
_REPEATS = flags.DEFINE_integer(
    "repeats", 1, "Times to reshuffle.", 1, flag_values=FLAGS
)
_GROUP_DUPLICATES = flags.DEFINE_bool(
    "group_duplicates",
    True,
    "Keep near-duplicates in one fold. If false, those that cross are named, and the "
    "score is given without them too.",
    FLAGS,
)
_SEED = flags.DEFINE_integer(
    "seed", 0, "Fixes the splits and the result.", flag_values=FLAGS
)
_WORKDIR = flags.DEFINE_string(
    "workdir",
    None,
    "For crossval.json, and the recommended config's metrics.json, "
    "predictions.csv and report.html.",
    FLAGS,
)
_SKIP = common.skip_flag(FLAGS)

_TABLE, _HEADER = "predictions.csv", ["path", "fold", "truth", "label", "score"]


def main(arguments: common.Arguments) -> None:
    """Cross-validates."""
    common.require(_DATA.path)
    # A file's argument may hold commas, so it runs to the end of its flag.
    names = [
        n.strip() for x in _CONFIGS.value for n in re.findall(r"[^,]*\.py:.*|[^,]+", x)
    ]
    configs = {name: get_config(name, arguments.overrides) for name in names if name}
    if not configs:
        raise InputError("--config names no preset.")
    path = as_path(_WORKDIR.value) / "crossval.json" if _WORKDIR.value else None
    if path:
        folder = _folder_for_figures(path.parent)
        check_output(path, "from bvwc", json_with("held_out", "configs"))
        check_results(folder)
        check_output(path.with_name(_TABLE), "from bvwc crossval", table_of(_HEADER))
    dataset = _DATA.read()
    results, evaluation, done = cross_validate(
        dataset,
        configs,
        folds=_FOLDS.value,
        repeats=_REPEATS.value,
        seed=_SEED.value,
        skip_unreadable=_SKIP.value,
        group_duplicates=_GROUP_DUPLICATES.value,
    )
    print(f"Held-out images, with {results['recommended']}:")
    print(summary(evaluation.metrics), end="\n\n")
    print(_summary(results))
    if path:
        write_json(path, results)
        write_text(path.with_name(_TABLE), as_csv(_predictions(evaluation, done)))
        print(f"Wrote {path} and {path.with_name(_TABLE)}")
        write_results(done[0].model, evaluation, folder, done)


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
        truth = ", ".join(
            map(str, itertools.compress(dataset.classes, dataset.targets[row] > 0))
        )
        for column in head.answers(own) or head.answers(own, 1):
            yield [
                spreadsheet_text(str(image), "./"),
                str(fold_of[row]),
                *map(spreadsheet_text, (truth, str(dataset.classes[column]))),
                f"{own[column]:.6f}",
            ]


def _summary(results: dict[str, Any]) -> str:
    metric = results["metric"].replace("_class", " per-class").replace("_", " ")
    metric = metric.replace("average precision", "11-point average precision")
    leaked = any(
        x["score_without_near_duplicates"] is not None
        for x in results["configs"].values()
    )
    lines = [
        f"{metric.capitalize()} of "
        f"{plural(results['images'], 'image')} over {len(results['held_out'])} "
        f"{'grouped' if results['grouped'] else 'stratified'} splits",
        f" Score  Spread  {'Without the leak  ' * leaked}Training  Per image  Config",
    ]
    for name, row in results["configs"].items():
        corrected = f"{percent(row['score_without_near_duplicates']):>16}  " * leaked
        lines.append(
            f"{percent(row['score']):>6}  ± {100 * row['standard_deviation']:4.1f}  "
            f"{corrected}{row['train_seconds']:6.1f} s  "
            f"{row['predict_ms_per_image']:6.1f} ms  {name}"
        )
    if len(results["configs"]) > 1:
        best, chosen = results["best"], results["recommended"]
        reason = (
            "it scores best"
            if best == chosen
            else f"it is faster than {best}, and within a standard error of it"
        )
        lines.append(f"Use {chosen}: {reason}.")
    return "\n".join(lines)
