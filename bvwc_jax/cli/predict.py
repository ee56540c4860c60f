"""Labels images, as CSV with the columns path, label and score.

Usage: bvwc predict --model=FILE PATH... [--top=K] [--output=FILE.csv]

A PATH is an image, or a folder that is searched recursively. A calibrated model
adds the column probability.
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
from bvwc_jax.models.model import Model, calibrated, load_model, score_images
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
    write_table(predictions(model, images, _TOP.value, _SKIP.value), _OUTPUT.value)


def predictions(
    model: Model,
    images: Sequence[Any],
    top: int | None = None,
    skip_unreadable: bool = False,
) -> Iterator[list[str]]:
    """The table's rows."""
    scanned, scores = score_images(model, images, skip_unreadable)
    if scanned.skipped:
        log.info(
            "Labelled %s; skipped %d",
            plural(len(scores), "image"),
            len(scanned.skipped),
        )
    return _rows(model, [str(images[row]) for row in scanned.rows], scores, top)


def _rows(
    model: Model, paths: list[str], scores: np.ndarray, top: int | None
) -> Iterator[list[str]]:
    columns = [scores]
    if model.classifier.calibration is not None:
        columns.append(calibrated(model, scores))
    yield _HEADER + ["probability"] * (len(columns) - 1)
    for row, path in enumerate(paths):
        name = spreadsheet_text(path, "./")
        count = top or (int(np.sum(scores[row] > 0)) if model.multilabel else 1)
        for index in np.argsort(-scores[row], kind="stable")[:count]:
            label = spreadsheet_text(str(model.classes[index]))
            yield [name, label, *(f"{column[row, index]:.6f}" for column in columns)]
        if not count:
            yield [name, "", *[""] * len(columns)]
