"""Makes an index of images for bvwc search, or brings it up to date.

Usage: bvwc index --index=DIR PATH... [--config=PRESET | --model=FILE]

A PATH is an image, or a folder that is searched recursively. The index remembers them:
run again, with or without more, it encodes what is new or changed, and drops what is
gone.
"""

from absl import flags

from bvwc_jax.cli import common
from bvwc_jax.cli.data_flags import exclude_flag
from bvwc_jax.cli.hosts import HostFlags
from bvwc_jax.cli.trained import open_trained
from bvwc_jax.configs.config_file import is_config_file, run_config_file
from bvwc_jax.configs.loading import get_config
from bvwc_jax.core.errors import plural, require
from bvwc_jax.host.files import as_path
from bvwc_jax.retrieval.building import build_index
from bvwc_jax.storage.model import as_encoder

FLAGS = flags.FlagValues()
_INDEX = flags.DEFINE_string("index", None, "The index's own folder.", FLAGS)
_CONFIG = flags.DEFINE_string(
    "config",
    None,
    "A preset that needs no labels, such as pretrained, or a FILE.py. For a new index, "
    "the default is search.",
    FLAGS,
)
_MODEL = flags.DEFINE_string(
    "model", None, "Take the encoder of this file, in place of learning one.", FLAGS
)
_EXCLUDE = exclude_flag(FLAGS)
_RELEARN = flags.DEFINE_bool(
    "relearn", False, "Learn the vocabulary again, and encode everything.", FLAGS
)
_SEED = flags.DEFINE_integer("seed", 0, "Fixes the result.", flag_values=FLAGS)
_HOSTS = HostFlags(FLAGS)


def main(arguments: common.Arguments) -> None:
    """Indexes."""
    (path,), overrides = common.require(_INDEX), arguments.overrides
    require(
        arguments.paths or as_path(path).exists(),
        "Give at least one image or folder. See --help.",
    )
    name, encoder = _CONFIG.value, None
    if _MODEL.value:
        encoder, name = open_trained(as_encoder, _MODEL.value, name, overrides), None
    elif name and is_config_file(name) and not run_config_file(name, required=False):
        name = None  # It only registers the stages of an index that exists.
    _HOSTS.join()
    index = build_index(
        arguments.paths,
        path,
        config=get_config(name, overrides) if name else overrides,
        encoder=encoder,
        exclude=_EXCLUDE.value,
        relearn=_RELEARN.value,
        seed=_SEED.value,
    )
    if index is not None:
        done = index.last_update
        print(
            f"Indexed {plural(len(index), 'image')} in {path}: {done.encoded:,} "
            f"encoded, {done.unchanged:,} unchanged, {done.removed:,} removed, "
            f"{len(done.unreadable):,} unreadable"
        )
