"""Lists groups of copies as CSV. It deletes nothing.

Usage: bvwc duplicates PATH... [--against=PATH] [--output=FILE.csv] [--report=FILE.html]

A copy may be resized, recompressed, converted, recoloured, blurred, captioned, framed,
cropped, mirrored or turned. The column keep says no only if a file can be deleted: it
has the same bytes as a kept file, or is a smaller or more compressed version of one and
has no metadata of its own.
"""

from bvwc_jax.cli.common import Arguments
from bvwc_jax.cli.options import define, keywords
from bvwc_jax.cli.outputs import (
    COPY_COLUMNS,
    check_table_and_page,
    path_text,
    write_table,
)
from bvwc_jax.core.errors import plural, require
from bvwc_jax.host.extras import require_search
from bvwc_jax.host.progress import log
from bvwc_jax.reports.retrieval_reports import write_duplicates_report
from bvwc_jax.retrieval.duplicates import find_duplicates

FLAGS = define(
    "exclude include_masks seed output report",
    against=(list, "A collection that stays: list only groups with images of both."),
    config=(str, "Only as --config.runtime.KEY=VALUE and --config.image.range."),
)
_HEADER = ["group", "path", "width", "height", "bytes", "identical", "against", "score"]


def main(arguments: Arguments) -> None:
    """Finds the copies."""
    require_search()
    require(not FLAGS.config, "duplicates has no presets. See --help.")
    check_table_and_page(FLAGS, "duplicates", _HEADER)
    paths, given = (
        arguments.needed_paths(),
        keywords(FLAGS, "against exclude include_masks seed"),
    )
    found = find_duplicates(paths, config=arguments.overrides, **given)
    rows = [[*_HEADER, *COPY_COLUMNS]]
    for number, group in enumerate(found.groups, 1):
        for copy in group:
            sizes = map(str, (copy.width, copy.height, copy.size))
            marks = [
                "yes" if x else "no" for x in (copy.identical, copy.against, copy.keep)
            ]
            start = str(number), path_text(copy.image), *sizes, *marks[:2]
            original = "" if copy.keep else path_text(copy.original)
            rows.append([*start, f"{copy.score:.6f}", copy.kind, marks[2], original])
    write_table(rows, FLAGS.output)
    if FLAGS.report:
        write_duplicates_report(found, arguments.overrides, FLAGS.report)
    log.info(
        "%s among %s; %d unreadable. %s can be deleted, which frees %s.",
        *(plural(len(found.groups), "group"), plural(found.images, "image")),
        *(
            len(found.unreadable),
            plural(found.removable, "file"),
            plural(found.freed, "byte"),
        ),
    )
