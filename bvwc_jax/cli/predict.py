"""Labels images, as CSV with the columns path, label and score.

Usage: bvwc predict --model=FILE PATH... [--top=K] [--output=FILE.csv]

A PATH is an image, or a folder that is searched recursively. A calibrated model
adds the column probability. With a model of good images alone, a score above 0 is
anomalous.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from bvwc_jax.cli import outputs
from bvwc_jax.cli.common import Arguments
from bvwc_jax.cli.options import define, given_images, keywords, open_trained, required
from bvwc_jax.cli.outputs import check_output, path_text, spreadsheet_text, table_of
from bvwc_jax.core.errors import plural
from bvwc_jax.host.progress import log
from bvwc_jax.runtime.judging import judge_images
from bvwc_jax.storage.model import Model, as_model, novelty_limit

FLAGS = define(
    "model config output exclude include_masks skip_unreadable",
    top=(int, "Rank this many classes, in place of the model's answer.", 1),
    novelty=(False, "Add the column novelty: higher is less like the training images."),
    unknown=(float, "Label novel images unknown, at false alarms such as 0.05."),
)

_HEADER = ["path", "label", "score"]


def main(arguments: Arguments) -> None:
    """Predicts."""
    (path,) = required(FLAGS, "model")
    if FLAGS.output:
        check_output(FLAGS.output, "a table of predictions", table_of(_HEADER))
    model = open_trained(as_model, path, FLAGS.config, arguments.overrides)
    images = given_images(arguments, FLAGS)
    given = keywords(FLAGS, "top skip_unreadable novelty unknown")
    outputs.write_table(predictions(model, images, **given), FLAGS.output)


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
    shown, runtime = novelty or limit is not None, model.encoder.runtime
    scanned, judged = judge_images(
        model, images, runtime, novelty=shown, skip_unreadable=skip_unreadable
    )
    if scanned.skipped:
        count = plural(len(scanned.rows), "image")
        log.info("Labelled %s; skipped %d", count, len(scanned.skipped))
    columns = {"score": judged.scores, "probability": judged.probabilities}
    columns = {name: x for name, x in columns.items() if x is not None}
    yield _HEADER[:2] + [*columns] + ["novelty"] * shown
    no_class = "(unknown)" if "unknown" in head.classes else "unknown"
    for row, scores in enumerate(judged.scores):
        name = path_text(scanned.names[row])
        answers = [(str(head.classes[c]), c) for c in head.answers(scores, top)]
        if limit is not None and judged.novelty[row] > limit:
            answers = [(no_class, head.answers(scores, 1)[0])]
        last = [f"{judged.novelty[row]:.6f}"] if shown else []
        for label, c in answers:
            figures = (f"{x[row, head.scored_by(c)]:.6f}" for x in columns.values())
            yield [name, spreadsheet_text(label), *figures, *last]
        if not answers:
            yield [name, "", *[""] * len(columns), *last]
