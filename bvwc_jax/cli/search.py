"""Finds the indexed images most like each query, as CSV: query, rank, path and score.

Usage: bvwc search --index=DIR IMAGE... [--top=K] [--output=FILE.csv]
                   [--report=FILE.html]
"""

from absl import flags

from bvwc_jax.cli import common
from bvwc_jax.cli.data_flags import exclude_flag
from bvwc_jax.cli.outputs import TableFlags, spreadsheet_text
from bvwc_jax.cli.trained import config_flag, open_trained
from bvwc_jax.core.errors import InputError, require
from bvwc_jax.data.walk import list_images
from bvwc_jax.retrieval.index import VERIFIED, open_index
from bvwc_jax.retrieval.reports import write_search_report
from bvwc_jax.storage.encoder import scan_for

FLAGS = flags.FlagValues()
_INDEX = flags.DEFINE_string("index", None, "What bvwc index made.", FLAGS)
_CONFIG = config_flag(FLAGS)
_TOP = flags.DEFINE_integer("top", 10, "Results for each query.", 1, flag_values=FLAGS)
_REGION = flags.DEFINE_list(
    "region",
    None,
    "Look only for LEFT,TOP,WIDTH,HEIGHT of a query, in its pixels.",
    FLAGS,
)
_VERIFY = flags.DEFINE_integer(
    "verify", VERIFIED, "Rerank this many by matching keypoints.", 0, flag_values=FLAGS
)
_EXACT = flags.DEFINE_bool(
    "exact", False, "Compare with every image, even in a large index.", FLAGS
)
_EXCLUDE = exclude_flag(FLAGS)
_SKIP = common.skip_flag(FLAGS)
_OUTPUTS = TableFlags(FLAGS, "search", ["query", "rank", "path", "score"])


def main(arguments: common.Arguments) -> None:
    """Searches."""
    (path,) = common.require(_INDEX)
    require(arguments.paths, "Give at least one image or folder. See --help.")
    try:
        region = list(map(float, _REGION.value or ())) or None
    except ValueError:
        raise InputError(
            "--region must be four numbers: LEFT,TOP,WIDTH,HEIGHT."
        ) from None
    _OUTPUTS.check()
    index = open_trained(open_index, path, _CONFIG.value, arguments.overrides)
    queries = list_images(arguments.paths, exclude=_EXCLUDE.value)
    queries = [
        queries[row] for row in scan_for(index.encoder, queries, _SKIP.value).rows
    ]
    found = index.search(
        queries, top=_TOP.value, region=region, verify=_VERIFY.value, exact=_EXACT.value
    )
    _OUTPUTS.write(
        [
            spreadsheet_text(str(query), "./"),
            str(rank),
            spreadsheet_text(str(hit.image), "./"),
            f"{hit.score:.6f}",
        ]
        for query, hits in zip(queries, found, strict=True)
        for rank, hit in enumerate(hits, 1)
    )
    if _OUTPUTS.report.value:
        write_search_report(index, queries, found, region, _OUTPUTS.report.value)
