"""Labels images, as CSV with the columns path, label and score.

Usage: bvwc predict --model=FILE PATH... [--top=K] [--output=FILE.csv]

A PATH is an image, or a folder that is searched recursively. A calibrated model
adds the column probability. With a model of good images alone, a score above 0 is
anomalous.
"""

from collections.abc import Iterator, Sequence
from typing import Any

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
from bvwc_jax.core.errors import InputError, plural
from bvwc_jax.data.walk import list_images
from bvwc_jax.host.progress import log
from bvwc_jax.runtime.judging import judge_images
from bvwc_jax.storage.model import Model, as_model, novelty_limit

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
    model = open_trained(as_model, path, _CONFIG.value, arguments.overrides)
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
    head, limit = model.head, novelty_limit(model, unknown)
    shown = novelty or limit is not None
    scanned, judged = judge_images(
        model,
        images,
        model.encoder.runtime,
        novelty=shown,
        skip_unreadable=skip_unreadable,
    )
    if scanned.skipped:
        count = plural(len(scanned.rows), "image")
        log.info("Labelled %s; skipped %d", count, len(scanned.skipped))
    columns = {"score": judged.scores, "probability": judged.probabilities}
    columns = {name: x for name, x in columns.items() if x is not None}
    yield _HEADER[:2] + [*columns] + ["novelty"] * shown
    no_class = "(unknown)" if "unknown" in head.classes else "unknown"
    for row, (path, scores) in enumerate(
        zip(scanned.names, judged.scores, strict=True)
    ):
        name = spreadsheet_text(path, "./")
        answers = [(str(head.classes[c]), c) for c in head.answers(scores, top)]
        if limit is not None and judged.novelty[row] > limit:
            answers = [(no_class, head.answers(scores, 1)[0])]
        last = [f"{judged.novelty[row]:.6f}"] if shown else []
        for label, column in answers:
            figures = (
                f"{x[row, head.scored_by(column)]:.6f}" for x in columns.values()
            )
            yield [name, spreadsheet_text(label), *figures, *last]
        if not answers:
            yield [name, "", *[""] * len(columns), *last]
