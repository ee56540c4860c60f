"""Lists groups of copies as CSV, the best copy of each first. It deletes nothing.

Usage: bvwc duplicates PATH... [--against=PATH] [--output=FILE.csv] [--report=FILE.html]

A copy may be resized, recompressed, converted, recoloured, blurred, captioned, framed,
cropped, mirrored or turned.
"""

from absl import flags

from bvwc_jax.cli import common
from bvwc_jax.cli.data_flags import exclude_flag
from bvwc_jax.cli.outputs import TableFlags, spreadsheet_text
from bvwc_jax.core.errors import plural, require
from bvwc_jax.host.progress import log
from bvwc_jax.retrieval.duplicates import find_duplicates
from bvwc_jax.retrieval.reports import write_duplicates_report

FLAGS = flags.FlagValues()
_AGAINST = flags.DEFINE_multi_string(
    "against", None, "A second collection: list only groups with images of both.", FLAGS
)
_CONFIG = flags.DEFINE_string(
    "config",
    None,
    "Only as --config.runtime.KEY=VALUE and --config.image.range.",
    FLAGS,
)
_EXCLUDE = exclude_flag(FLAGS)
_SEED = flags.DEFINE_integer("seed", 0, "Fixes the result.", flag_values=FLAGS)
_OUTPUTS = TableFlags(
    FLAGS,
    "duplicates",
    ["group", "path", "width", "height", "bytes", "identical", "against", "score"],
)


def main(arguments: common.Arguments) -> None:
    """Finds the copies."""
    require(arguments.paths, "Give at least one image or folder. See --help.")
    require(not _CONFIG.value, "duplicates has no presets. See --help.")
    _OUTPUTS.check()
    found = find_duplicates(
        arguments.paths,
        _AGAINST.value,
        exclude=_EXCLUDE.value,
        config=arguments.overrides,
        seed=_SEED.value,
    )
    log.info(
        "%s of copies among %s; %d unreadable",
        plural(len(found.groups), "group"),
        plural(found.images, "image"),
        len(found.unreadable),
    )
    _OUTPUTS.write(
        [
            str(number),
            spreadsheet_text(str(copy.image), "./"),
            *map(str, (copy.width, copy.height, copy.size)),
            *("yes" if x else "no" for x in (copy.identical, copy.against)),
            f"{copy.score:.6f}",
        ]
        for number, group in enumerate(found.groups, 1)
        for copy in group
    )
    if _OUTPUTS.report.value:
        write_duplicates_report(found, arguments.overrides, _OUTPUTS.report.value)
