"""Writes the heat maps and masks of `predict --maps`, and their table columns."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from bvwc_jax.cli.outputs import DEFECT_COLUMNS, begins_with, check_output, path_text
from bvwc_jax.datasets.mask_detection import MAP_ENDINGS
from bvwc_jax.encoder.regions import covered
from bvwc_jax.heads.coarse_map import CoarseMap
from bvwc_jax.host.files import as_path, replacing
from bvwc_jax.host.progress import log, progress
from bvwc_jax.images.encoder_input import shown
from bvwc_jax.model.encoder import Encoder
from bvwc_jax.reports.heat_maps import heated
from bvwc_jax.runtime import parallel

_CREATOR = "bvwc predict"


def planned(images: Sequence[Any], folder: str) -> list[list[Path]]:
    """Returns the paths of each image's two files, and checks that they are writable.

    The paths repeat the image's name and its folders, starting with the images' common
    folder. If that would replace other images' maps, more parent folders are included.
    """
    paths = [Path(os.path.abspath(as_path(image))) for image in images]
    common = Path(os.path.commonpath([path.parent for path in paths]))
    for top in common.parents or [common]:
        stems = [as_path(folder) / path.relative_to(top) for path in paths]
        if not any(map(_is_of_another, stems, paths)):
            break
    ours = begins_with(_CREATOR, 200)
    return [
        [check_output(f"{stem}{end}", "an earlier map", ours) for end in MAP_ENDINGS]
        for stem in stems
    ]


def _stamp(image: Path) -> str:
    """Tells one image's maps from another's, without giving its path away."""
    digest = hashlib.sha256(os.fsencode(os.path.abspath(as_path(image)))).hexdigest()
    return f"{_CREATOR} {digest[:16]}"


def _is_of_another(stem: Path, image: Path) -> bool:
    files = filter(os.path.isfile, (Path(f"{stem}{end}") for end in MAP_ENDINGS))
    is_map, is_own = begins_with(_CREATOR, 200), begins_with(_stamp(image), 200)
    return any(is_map(file) and not is_own(file) for file in files)


def write_maps(
    encoder: Encoder,
    images: Sequence[Any],
    maps: Sequence[CoarseMap],
    files: Sequence[Any],
) -> list[list[str]]:
    """Writes each image's heat map and mask, and returns its cells for the table."""
    preprocessing, runtime = (
        encoder.preprocessing._replace(color=False, tiled=True),
        encoder.runtime,
    )

    def write(row: int) -> list[str]:
        (stamp := PngImagePlugin.PngInfo()).add_text("Software", _stamp(images[row]))
        pixels = shown(images[row], preprocessing, runtime)
        values = maps[row].at(pixels.shape)
        values[covered(preprocessing.ignored, pixels.shape, pixels.shape)] = -1
        for path, picture in zip(
            files[row], (heated(pixels, values), values > 0), strict=True
        ):
            with replacing(path) as file:
                levels = Image.fromarray((255 * picture + 0.5).astype(np.uint8))
                levels.save(file, "png", pnginfo=stamp, compress_level=1)
        return [*map(path_text, files[row]), *_largest_defect(values > 0)]

    written = parallel.thread_map(write, range(len(images)), runtime.threads)
    cells = list(progress(written, "Writing maps", len(images)))
    log.info("Wrote a heat map and a mask for each image, as %s", files[0][0])
    return cells


def _largest_defect(mask: np.ndarray) -> list[str]:
    from scipy import ndimage  # Slow to import, and not needed to predict.

    labels, count = ndimage.label(mask, np.ones((3, 3)))
    if not count:
        return [""] * (len(DEFECT_COLUMNS) - len(MAP_ENDINGS) - 1) + ["0"]
    areas = np.bincount(labels[mask])
    rows, columns = ndimage.find_objects(labels)[areas.argmax() - 1]
    box = (
        columns.start,
        rows.start,
        columns.stop - columns.start,
        rows.stop - rows.start,
    )
    return list(map(str, (*box, areas.max())))
