"""Lists groups of copies as CSV, the best copy of each first. It deletes nothing.

Usage: bvwc duplicates PATH... [--against=PATH] [--output=FILE.csv] [--report=FILE.html]

A copy may be resized, recompressed, converted, recoloured, blurred, captioned, framed,
cropped, mirrored or turned.
"""

from bvwc_jax.cli.common import Arguments
from bvwc_jax.cli.options import define, keywords
from bvwc_jax.cli.outputs import check_table_and_page, path_text, write_table
from bvwc_jax.core.errors import plural, require
from bvwc_jax.host.progress import log
from bvwc_jax.retrieval.duplicates import find_duplicates
from bvwc_jax.retrieval.reports import write_duplicates_report

FLAGS = define(
    "exclude include_masks seed output report",
    against=(list, "A second collection: list only groups with images of both."),
    config=(str, "Only as --config.runtime.KEY=VALUE and --config.image.range."),
)
_HEADER = ["group", "path", "width", "height", "bytes", "identical", "against", "score"]


def main(arguments: Arguments) -> None:
    """Finds the copies."""
    require(not FLAGS.config, "duplicates has no presets. See --help.")
    check_table_and_page(FLAGS, "duplicates", _HEADER)
    paths, given = (
        arguments.needed_paths(),
        keywords(FLAGS, "against exclude include_masks seed"),
    )
    found = find_duplicates(paths, config=arguments.overrides, **given)
    counts = plural(len(found.groups), "group"), plural(found.images, "image")
    log.info("%s of copies among %s; %d unreadable", *counts, len(found.unreadable))
    rows = [_HEADER]
    for number, group in enumerate(found.groups, 1):
        for image, *sizes, score, identical, against in group:
            marks = ("yes" if x else "no" for x in (identical, against))
            start = str(number), path_text(image), *map(str, sizes)
            rows.append([*start, *marks, f"{score:.6f}"])
    write_table(rows, FLAGS.output)
    if FLAGS.report:
        write_duplicates_report(found, arguments.overrides, FLAGS.report)
