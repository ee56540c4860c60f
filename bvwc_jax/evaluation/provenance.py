"""Records what a result came from: the code, the machine, the data and user files."""

import hashlib
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import jax

from bvwc_jax import __version__, native
from bvwc_jax.configs.config_file import files_that_ran
from bvwc_jax.configs.loading import ConfigLike, get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.core.definitions import is_library
from bvwc_jax.core.types import JsonObject
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.images.loading import ImageSource
from bvwc_jax.retrieval.collection import content_hash
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.cache import fingerprint, package_hash

_PACKAGE = Path(__file__).resolve().parents[1]


def provenance(dataset: Dataset, configs: Iterable[ConfigLike] = ()) -> JsonObject:
    """Describes the code, the machine and the data behind a result.

    Args:
      dataset: The images and labels that were used.
      configs: The configs that were used, to find the files of your own stages.

    Returns:
      A dict with the package's `version`, its git `commit` if it runs from a checkout,
      and a hash of its `sources`; the `command` line; the `kernels` and `devices`; a
      hash of the `data`; and under `files` the SHA-256 of your config files, of the
      files that define your stages, and of the modules that were imported from beside
      those.

    Examples:
      >>> bv.provenance(bv.read_dataset("photos"))["version"] == bv.__version__
      True
    """
    labels = list(map(str, dataset.classes)), dataset.targets
    groups = list(map(str, dataset.groups or ()))
    files = {*files_that_ran, *(x for config in configs for x in _stage_files(config))}
    files = {file for file in files if not file.is_relative_to(_PACKAGE)}
    files |= {*_imported_neighbors(files)}
    return {
        "version": __version__,
        "commit": _commit(),
        "sources": package_hash(),
        "command": sys.argv,
        "jax": jax.__version__,
        "kernels": native.path(),
        "devices": [device.device_kind for device in jax.devices()],
        "data": fingerprint(image_hashes(dataset.images), labels, groups),
        "files": {
            str(file): hashlib.sha256(file.read_bytes()).hexdigest()
            for file in sorted(files)
            if file.is_file()
        },
    }


def image_hashes(images: Sequence[ImageSource]) -> list[str]:
    """Returns a hash of each file's bytes, or of each array's values."""
    return [digest.hex() for digest in parallel.thread_map(content_hash, images)]


def _stage_files(config: ConfigLike) -> Iterator[Path]:
    for channel, codebook in Recipe.of(get_config(config)).channels.values():
        for stage in (*vars(channel).values(), codebook):
            codes = (
                getattr(value, "__code__", None) for value in vars(type(stage)).values()
            )
            files = (code.co_filename for code in codes if code)
            yield from (Path(file).resolve() for file in files if not is_library(file))


def _imported_neighbors(files: set[Path]) -> Iterator[Path]:
    """The modules that have been imported from beside these files."""
    folders = {file.parent for file in files}
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if (
            isinstance(file, str)
            and not is_library(file)
            and Path(file).parent in folders
        ):
            yield Path(file)


def _commit() -> str | None:
    if not (_PACKAGE.parent / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.check_output(command, cwd=_PACKAGE, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
