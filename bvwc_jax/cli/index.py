"""Makes an index of images for bvwc search, or brings it up to date.

Usage: bvwc index --index=DIR PATH... [--config=PRESET | --model=FILE]

A PATH is an image, or a folder that is searched recursively. The index remembers them:
run again, with or without more, it encodes what is new or changed, and drops what is
gone. The images of a missing or empty folder are kept, unless --prune is given.
"""

from bvwc_jax.cli import hosts
from bvwc_jax.cli.common import Arguments
from bvwc_jax.cli.options import define, keywords, open_trained, required
from bvwc_jax.configs.config_file import is_config_file, run_config_file
from bvwc_jax.configs.loading import get_config
from bvwc_jax.core.errors import plural
from bvwc_jax.host.extras import require_search
from bvwc_jax.host.files import as_path
from bvwc_jax.host.progress import log
from bvwc_jax.model.model import as_encoder
from bvwc_jax.retrieval.building import build_index

FLAGS = define(
    "exclude include_masks seed",
    index=(str, "The index's own folder."),
    config=(str, "A preset that needs no labels, or a FILE.py. At first it is search."),
    model=(str, "Take the encoder of this file, in place of learning one."),
    relearn=(False, "Learn the vocabulary again, and encode everything."),
    prune=(False, "Forget the folders that are missing or empty, and their images."),
    clear_exclude=(False, "Forget the globs of every earlier --exclude."),
    **hosts.FLAGS,
)


def main(arguments: Arguments) -> None:
    """Indexes."""
    require_search()
    (path,), overrides = required(FLAGS, "index"), arguments.overrides
    paths = arguments.paths if as_path(path).exists() else arguments.needed_paths()
    name, encoder = FLAGS.config, None
    if FLAGS.model:
        encoder, name = open_trained(as_encoder, FLAGS.model, name, overrides), None
    elif name and is_config_file(name) and not run_config_file(name, required=False):
        name = None  # It only registers the stages of an index that exists.
    hosts.join(FLAGS)
    config = get_config(name, overrides) if name else overrides
    given = keywords(FLAGS, "exclude include_masks relearn seed prune clear_exclude")
    index = build_index(paths, path, config=config, encoder=encoder, **given)
    if index is not None:
        done = index.last_update
        for root, globs in index.excluded.items():
            log.info("Leaving out of %s: %s", root, ", ".join(globs))
        print(
            f"Indexed {plural(len(index), 'image')} in {path}: {done.encoded:,} "
            f"encoded, {done.unchanged:,} unchanged, {done.removed:,} removed, "
            f"{len(done.unreadable):,} unreadable"
        )
