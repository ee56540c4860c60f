"""Writes images' features to one .npz, as the arrays features and paths.

Usage: bvwc encode --model=FILE PATH... --output=FILE.npz
       bvwc encode --config=PRESET --codebook=FILE PATH... --output=FILE.npz

--model takes the file of a model or of an encoder.
"""

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from bvwc_jax.cli import common
from bvwc_jax.cli.data_flags import exclude_flag
from bvwc_jax.cli.outputs import check_output
from bvwc_jax.cli.trained import CONFIG_HELP, open_trained
from bvwc_jax.configs.loading import get_config
from bvwc_jax.core.errors import InputError, plural
from bvwc_jax.data.walk import list_images
from bvwc_jax.host.files import check_room, replacing
from bvwc_jax.runtime.plan import encode_images
from bvwc_jax.storage.encoder import Encoder, scan_for
from bvwc_jax.storage.model import as_encoder
from bvwc_jax.storage.ready_codebook import codebook_encoder

FLAGS = flags.FlagValues()
_MODEL = common.model_flag(FLAGS)
_CODEBOOK = flags.DEFINE_string(
    "codebook", None, "Ready words, as .npy or .mat.", FLAGS
)
_CONFIG = flags.DEFINE_string(
    "config",
    None,
    "With --codebook: a preset or a FILE.py; llc by default. With --model: "
    + CONFIG_HELP,
    FLAGS,
)
_OUTPUT = flags.DEFINE_string("output", None, "The .npz file to write.", FLAGS)
_EXCLUDE = exclude_flag(FLAGS)
_SKIP = common.skip_flag(FLAGS)

_FEATURES, _PATHS = "features.npy", "paths.npy"


def main(arguments: common.Arguments) -> None:
    """Encodes."""
    (output,) = common.require(_OUTPUT)
    if not arguments.paths:
        raise InputError("Give at least one image or folder. See --help.")
    path = check_output(output, "a file of features", _holds_only_features)
    encoder = _encoder(arguments.overrides)
    images = list_images(arguments.paths, exclude=_EXCLUDE.value)
    check_room(path, 4 * len(images) * encoder.width, "Give --output a larger disk.")
    scanned = scan_for(encoder, images, _SKIP.value)
    paths = [str(images[row]) for row in scanned.rows]
    features = encode_images(scanned.images, encoder, encoder.runtime)
    _write(path, features, encoder.width, paths)
    skipped = f", {len(scanned.skipped):,} skipped" if scanned.skipped else ""
    print(f"Wrote {path}: {plural(len(paths), 'image')} × {encoder.width:,}{skipped}")


def _holds_only_features(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return archive.namelist() == [_FEATURES, _PATHS]


def _encoder(overrides: dict[str, Any]) -> Encoder:
    if _CODEBOOK.value and not _MODEL.value:
        return codebook_encoder(
            _CODEBOOK.value, get_config(_CONFIG.value or "llc", overrides)
        )
    if not _MODEL.value or _CODEBOOK.value:
        raise InputError(
            "Give either --model, which holds its config, or --codebook with --config."
        )
    return open_trained(as_encoder, _MODEL.value, _CONFIG.value, overrides)


def _write(
    path: Path, features: Iterable[np.ndarray], width: int, paths: list[str]
) -> None:
    """As `np.savez`, which would need all the features in memory at once."""
    header = {"descr": "<f4", "fortran_order": False, "shape": (len(paths), width)}
    with replacing(path) as output, zipfile.ZipFile(output, "w") as archive:
        with archive.open(_FEATURES, "w", force_zip64=True) as file:
            np.lib.format.write_array_header_1_0(file, header)
            for feature in features:
                file.write(feature.tobytes())
        with archive.open(_PATHS, "w", force_zip64=True) as file:
            np.save(file, np.array(paths))
