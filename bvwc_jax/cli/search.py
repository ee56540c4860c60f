"""Finds the indexed images most like each query, as CSV: query, rank, path and score.

Usage: bvwc search --index=DIR IMAGE... [--top=K] [--output=FILE.csv]
                   [--report=FILE.html]
"""

from bvwc_jax.cli import options
from bvwc_jax.cli.common import Arguments
from bvwc_jax.cli.options import define, given_images, open_trained, required
from bvwc_jax.cli.outputs import check_table_and_page, path_text, write_table
from bvwc_jax.configs.values import convert
from bvwc_jax.host.extras import require_search
from bvwc_jax.model.encoder import scan_for
from bvwc_jax.reports.retrieval_reports import write_search_report
from bvwc_jax.retrieval.index import VERIFIED, open_index

FLAGS = define(
    "config exclude include_masks skip_unreadable output report",
    index=(str, "What bvwc index made."),
    top=(10, "Results for each query.", 1),
    region=(str, "Look only for LEFT,TOP,WIDTH,HEIGHT of a query, in its pixels."),
    verify=(VERIFIED, "Rerank this many by matching keypoints.", 0),
    exact=(False, "Compare with every image, even in a large index."),
)
_HEADER = ["query", "rank", "path", "score"]


def main(arguments: Arguments) -> None:
    """Searches."""
    require_search()
    (path,) = required(FLAGS, "index")
    region = FLAGS.region and convert("--region", FLAGS.region, tuple) or None
    check_table_and_page(FLAGS, "search", _HEADER)
    index = open_trained(open_index, path, FLAGS.config, arguments.overrides)
    given = given_images(arguments, FLAGS)
    queries = scan_for(index.encoder, given, FLAGS.skip_unreadable).names
    how = options.keywords(FLAGS, "top verify exact")
    found = index.search(queries, region=region, **how)
    rows = (
        [path_text(query), str(rank), path_text(hit.image), f"{hit.score:.6f}"]
        for query, hits in zip(queries, found, strict=True)
        for rank, hit in enumerate(hits, 1)
    )
    write_table([_HEADER, *rows], FLAGS.output)
    if FLAGS.report:
        write_search_report(index, queries, found, region, FLAGS.report)
