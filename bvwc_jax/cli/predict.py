"""Labels images, as CSV with the columns path, label and score.

Usage: bvwc predict --model=FILE PATH... [--top=K] [--output=FILE.csv]

A PATH is an image, or a folder that is searched recursively. A calibrated model
adds the column probability. With a model of good images alone, a score above 0 is
anomalous.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from absl import flags

from bvwc_jax.cli import common
from bvwc_jax.cli.data_flags import exclude_flag
from bvwc_jax.cli.outputs import (
    check_output,
    spreadsheet_text,
    table_of,
    write_table,
)
from bvwc_jax.cli.trained import config_flag, open_trained
from bvwc_jax.data.walk import list_images
from bvwc_jax.errors import InputError
from bvwc_jax.models.model import (
    Model,
    calibrated,
    judge_images,
    load_model,
    reference_of,
    score_images,
)
from bvwc_jax.progress import log, plural

FLAGS = flags.FlagValues()
_MODEL = common.model_flag(FLAGS)
_CONFIG = config_flag(FLAGS)
_TOP = flags.DEFINE_integer(
    "top",
    None,
    "Rank this many classes. Without it: the best, or for a multi-label model all that "
    "score above 0.",
    1,
    flag_values=FLAGS,
)
_OUTPUT = flags.DEFINE_string(
    "output", None, "Write here, not to standard output.", FLAGS
)
_NOVELTY = flags.DEFINE_bool(
    "novelty",
    False,
    "Add the column novelty: higher is less like the training images.",
    FLAGS,
)
_UNKNOWN = flags.DEFINE_float(
    "unknown",
    None,
    "Label the most novel images unknown, at this rate of false alarms, such as 0.05.",
    flag_values=FLAGS,
)
_EXCLUDE = exclude_flag(FLAGS)
_SKIP = common.skip_flag(FLAGS)

_HEADER = ["path", "label", "score"]


def main(arguments: common.Arguments) -> None:
    """Predicts."""
    (path,) = common.require(_MODEL)
    if not arguments.paths:
        raise InputError("Give at least one image or folder. See --help.")
    if _OUTPUT.value:
        check_output(_OUTPUT.value, "a table of predictions", table_of(_HEADER))
    model = open_trained(load_model, path, _CONFIG.value, arguments.overrides)
    images = list_images(arguments.paths, exclude=_EXCLUDE.value)
    rows = predictions(
        model, images, _TOP.value, _SKIP.value, _NOVELTY.value, _UNKNOWN.value
    )
    write_table(rows, _OUTPUT.value)


def predictions(
    model: Model,
    images: Sequence[Any],
    top: int | None = None,
    skip_unreadable: bool = False,
    novelty: bool = False,
    unknown: float | None = None,
) -> Iterator[list[str]]:
    """The table's rows."""
    limit, novelties = np.inf, None
    if unknown is not None:
        limit = reference_of(model).limit(unknown)
    if novelty or unknown is not None:
        scanned, scores, novelties = judge_images(model, images, skip_unreadable)
    else:
        scanned, scores = score_images(model, images, skip_unreadable)
    if scanned.skipped:
        log.info(
            "Labelled %s; skipped %d",
            plural(len(scores), "image"),
            len(scanned.skipped),
        )
    paths = [str(images[row]) for row in scanned.rows]
    return _rows(model, paths, scores, top, novelties, limit)


def _rows(
    model: Model,
    paths: list[str],
    scores: np.ndarray,
    top: int | None,
    novelties: np.ndarray | None,
    limit: float,
) -> Iterator[list[str]]:
    # Of good images alone there is one score, whatever the label.
    columns = {"score": scores[:, [0, 0]] if model.normal_only else scores}
    if model.classifier.calibration is not None:
        columns["probability"] = calibrated(model, scores)
    yield _HEADER[:2] + [*columns] + ["novelty"] * (novelties is not None)
    unknown = "(unknown)" if "unknown" in model.classes else "unknown"
    for row, path in enumerate(paths):
        name, order = (
            spreadsheet_text(path, "./"),
            np.argsort(-scores[row], kind="stable"),
        )
        count = top or (int(np.sum(scores[row] > 0)) if model.multilabel else 1)
        answers = [(str(model.classes[index]), index) for index in order[:count]]
        last = [] if novelties is None else [f"{novelties[row]:.6f}"]
        if novelties is not None and novelties[row] > limit:
            answers = [(unknown, order[0])]
        for label, index in answers[: 1 if model.normal_only else None]:
            figures = (f"{column[row, index]:.6f}" for column in columns.values())
            yield [name, spreadsheet_text(label), *figures, *last]
        if not answers:
            yield [name, "", *[""] * len(columns), *last]
