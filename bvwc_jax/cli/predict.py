"""Labels images, as CSV with the columns path, label and score.

Usage: bvwc predict --model=FILE PATH... [--top=K] [--output=FILE.csv] [--maps=DIR]

A PATH is an image, or a folder that is searched recursively. A calibrated model
adds the column probability. With a model of good images alone, a score above 0 is
anomalous, and --maps adds the largest defect's box and area, in pixels.
"""

from collections.abc import Iterator, Sequence

from bvwc_jax.cli import outputs
from bvwc_jax.cli.common import Arguments
from bvwc_jax.cli.options import define, given_images, keywords, open_trained, required
from bvwc_jax.cli.outputs import (
    DEFECT_COLUMNS,
    check_output,
    path_text,
    spreadsheet_text,
    table_of,
)
from bvwc_jax.core.errors import plural
from bvwc_jax.host.progress import log
from bvwc_jax.images.loading import ImageSource
from bvwc_jax.model.model import Model, as_model, novelty_limit
from bvwc_jax.runtime.judging import judge_images

FLAGS = define(
    "model config output exclude include_masks skip_unreadable",
    top=(int, "Rank this many classes, in place of the model's answer.", 1),
    novelty=(False, "Add the column novelty: higher is less like the training images."),
    unknown=(float, "Label novel images unknown, at false alarms such as 0.05."),
    maps=(str, "A folder for a detector's heat map and mask of each image."),
)

_HEADER = ["path", "label", "score"]


def main(arguments: Arguments) -> None:
    """Predicts."""
    (path,) = required(FLAGS, "model")
    if FLAGS.output:
        check_output(FLAGS.output, "a table of predictions", table_of(_HEADER))
    model = open_trained(as_model, path, FLAGS.config, arguments.overrides)
    images = given_images(arguments, FLAGS)
    given = keywords(FLAGS, "top skip_unreadable novelty unknown maps")
    outputs.write_table(predictions(model, images, **given), FLAGS.output)


def predictions(
    model: Model,
    images: Sequence[ImageSource],
    top: int | None = None,
    skip_unreadable: bool = False,
    novelty: bool = False,
    unknown: float | None = None,
    maps: str | None = None,
) -> Iterator[list[str]]:
    """The table's rows."""
    head, limit = model.head, novelty_limit(model, unknown)
    shown, runtime = novelty or limit is not None, model.encoder.runtime
    if maps is not None:
        from bvwc_jax.cli import map_files  # It imports matplotlib, which is slow.

        files = map_files.planned(images, maps)
    wanted = {"novelty": shown, "maps": maps is not None}
    scanned, judged = judge_images(
        model, images, runtime, skip_unreadable=skip_unreadable, **wanted
    )
    defects: list[list[str]] = [[]] * len(scanned.rows)
    if maps is not None:
        readable = [[listed[row] for row in scanned.rows] for listed in (images, files)]
        defects = map_files.write_maps(
            model.encoder, readable[0], judged.map, readable[1]
        )
    if scanned.skipped:
        count = plural(len(scanned.rows), "image")
        log.info("Labelled %s; skipped %d", count, len(scanned.skipped))
    columns = {"score": judged.scores, "probability": judged.probabilities}
    columns = {name: column for name, column in columns.items() if column is not None}
    yield (
        _HEADER[:2]
        + [*columns]
        + ["novelty"] * shown
        + [*DEFECT_COLUMNS] * wanted["maps"]
    )
    no_class = "(unknown)" if "unknown" in head.classes else "unknown"
    for row, scores in enumerate(judged.scores):
        name = path_text(scanned.names[row])
        answers = [(str(head.classes[c]), c) for c in head.answers(scores, top)]
        if limit is not None and judged.novelty[row] > limit:
            answers = [(no_class, head.answers(scores, 1)[0])]
        last = [f"{judged.novelty[row]:.6f}"] if shown else []
        last += defects[row]
        for label, c in answers:
            figures = (
                f"{column[row, head.scored_by(c)]:.6f}" for column in columns.values()
            )
            yield [name, spreadsheet_text(label), *figures, *last]
        if not answers:
            yield [name, "", *[""] * len(columns), *last]
