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

from bvwc_jax.cli import options
from bvwc_jax.cli.common import Arguments
from bvwc_jax.cli.options import define, given_images, open_trained, required
from bvwc_jax.cli.outputs import check_output
from bvwc_jax.configs.loading import get_config
from bvwc_jax.core.errors import plural, require
from bvwc_jax.host.files import check_room, replacing
from bvwc_jax.model.encoder import Encoder, scan_for
from bvwc_jax.model.model import as_encoder
from bvwc_jax.model.ready_codebook import codebook_encoder
from bvwc_jax.runtime.plan import encode_images

_CONFIG = (
    f"With --codebook a preset, llc by default. With --model: {options.STAGES_HELP}"
)
FLAGS = define(
    "model codebook exclude include_masks skip_unreadable",
    config=(str, _CONFIG),
    output=(str, "The .npz file to write."),
)

_FEATURES, _PATHS = "features.npy", "paths.npy"


def main(arguments: Arguments) -> None:
    """Encodes."""
    (output,) = required(FLAGS, "output")
    path = check_output(output, "a file of features", _holds_only_features)
    encoder = _encoder(arguments.overrides)
    images = given_images(arguments, FLAGS)
    check_room(path, 4 * len(images) * encoder.width, "Give --output a larger disk.")
    scanned = scan_for(encoder, images, FLAGS.skip_unreadable)
    paths = scanned.names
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
    require(
        bool(FLAGS.model) != bool(FLAGS.codebook),
        "Give either --model, which holds its config, or --codebook with --config.",
    )
    if FLAGS.codebook:
        config = get_config(FLAGS.config or "llc", overrides)
        return codebook_encoder(FLAGS.codebook, config)
    return open_trained(as_encoder, FLAGS.model, FLAGS.config, overrides)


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
