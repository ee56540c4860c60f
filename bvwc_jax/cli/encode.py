"""Writes images' features to one .npz, as the arrays features and paths.

Usage: bvwc encode --model=FILE PATH... --output=FILE.npz
       bvwc encode --config=PRESET --codebook=FILE PATH... --output=FILE.npz
"""

import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from absl import flags

from bvwc_jax.cli import common
from bvwc_jax.cli.outputs import check_output
from bvwc_jax.configs.loading import get_config
from bvwc_jax.data.folders import list_images
from bvwc_jax.errors import InputError
from bvwc_jax.files import replacing
from bvwc_jax.pipeline.encode import Encoder, encode
from bvwc_jax.pipeline.model import codebook_encoder, load
from bvwc_jax.pipeline.scan import scan
from bvwc_jax.progress import plural

FLAGS = flags.FlagValues()
_MODEL = common.model_flag(FLAGS)
_CODEBOOK = flags.DEFINE_string(
    "codebook", None, "Ready words, as .npy or .mat.", FLAGS
)
_CONFIG = flags.DEFINE_string(
    "config", None, "With --codebook: a preset or a FILE.py. Default: llc.", FLAGS
)
_OUTPUT = flags.DEFINE_string("output", None, "The .npz file to write.", FLAGS)
_SKIP = common.skip_flag(FLAGS)

_FEATURES, _PATHS = "features.npy", "paths.npy"


def main(arguments: common.Arguments) -> None:
    """Encodes."""
    (output,) = common.require(_OUTPUT)
    if not arguments.paths:
        raise InputError("Give at least one image or folder. See --help.")
    path = check_output(output, "a file of features", _holds_only_features)
    encoder = _encoder(arguments.overrides)
    images = list_images(arguments.paths)
    found = scan(images, encoder.config, skip_unreadable=_SKIP.value)
    paths = [str(images[row]) for row in found.rows]
    _write(path, encode(found.images, encoder), encoder.width, paths)
    skipped = f", {len(found.skipped):,} skipped" if found.skipped else ""
    print(f"Wrote {path}: {plural(len(paths), 'image')} × {encoder.width:,}{skipped}")


def _holds_only_features(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return archive.namelist() == [_FEATURES, _PATHS]


def _encoder(overrides: dict[str, str]) -> Encoder:
    if _CODEBOOK.value and not _MODEL.value:
        return codebook_encoder(
            _CODEBOOK.value, get_config(_CONFIG.value or "llc", overrides)
        )
    if not _MODEL.value or _CODEBOOK.value or _CONFIG.value or overrides:
        raise InputError(
            "Give either --model, which holds its config, or --codebook with --config."
        )
    model = load(_MODEL.value)
    return Encoder(model.config, model.vocabulary)


def _write(
    path: Path, features: Iterable[np.ndarray], width: int, paths: list[str]
) -> None:
    """As `np.savez`, which would need all the features in memory at once."""
    header = {"descr": "<f4", "fortran_order": False, "shape": (len(paths), width)}
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        with archive.open(_FEATURES, "w", force_zip64=True) as file:
            np.lib.format.write_array_header_1_0(file, header)
            for feature in features:
                file.write(feature.tobytes())
        with archive.open(_PATHS, "w", force_zip64=True) as file:
            np.save(file, np.array(paths))
