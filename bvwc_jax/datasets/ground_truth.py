"""Finds and reads the ground-truth masks that mark where defects are."""

import collections
import functools
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ImageOps

from bvwc_jax.core.errors import InputError, require
from bvwc_jax.datasets.listing import entries, folded, is_image, walk
from bvwc_jax.datasets.mask_detection import (
    MAP_ENDINGS,
    bare_name,
    find_masks,
    is_marked,
    looks_like_mask,
)
from bvwc_jax.host.files import PathLike, as_path
from bvwc_jax.images import pillow
from bvwc_jax.images.loading import ImageSource

# MVTec's ground_truth lies two folders above a class's.
_LEVELS_UP = 3
# A mask with more values than this may have soft edges.
_MOST_LABELS, _FLAT_SHARE = 16, 0.2


def masks_of(
    images: Sequence[ImageSource], folder: PathLike | None = None
) -> list[Path | None]:
    """Each image's mask, from this folder, or else from beside or above the image."""
    given = None if folder is None else Path(os.path.abspath(as_path(folder)))
    require(given is None or given.is_dir(), f"There is no folder of masks {folder}.")

    @functools.cache
    def by_name(root: Path, deep: bool) -> dict[str, list[Path]]:
        named = collections.defaultdict(list)
        for file in filter(is_image, walk(root) if deep else _listed(root)):
            if not file.name.endswith(MAP_ENDINGS):
                named[folded(bare_name(file.stem))].append(file)
        return named

    @functools.cache
    def roots(nearby: Path) -> list[Path]:
        above = (
            entry
            for up in [nearby, *nearby.parents][:_LEVELS_UP]
            for entry in _listed(up)
        )
        names = {"", *map(bare_name, nearby.parts)}  # As in test_masks, beside test.
        named = (x for x in above if is_marked(x.name) and bare_name(x.name) in names)
        return [x for x in named if x.is_dir()]

    def of(image: Path) -> Path | None:
        # Some tools add to the whole name, as in 1.jpg.png.
        names = {folded(bare_name(x)) for x in (image.stem, image.name)}
        if not given:
            listed = by_name(image.parent, False)
            others = [x for name in names for x in listed.get(name, ()) if x != image]
            if others and (beside := find_masks([image, *others]) - {image}):
                return min(beside)
        nearby = {folded(bare_name(part)) for part in image.parent.parts} | {""}
        fitting = []
        for root in [given] if given else roots(image.parent):
            for file in (
                x for name in names for x in by_name(root, True).get(name, ())
            ):
                # Every class has a 000.png, so the mask's folder names must match the
                # image's.
                parts = {
                    folded(bare_name(part))
                    for part in file.relative_to(root).parent.parts
                }
                # A folder such as "label" can be a class of photos.
                if (
                    file != image
                    and parts <= nearby
                    and (given or looks_like_mask(file))
                ):
                    fitting.append((-len(parts), not is_marked(file.stem), file))
        return min(fitting)[-1] if fitting else None

    files = (
        Path(os.path.abspath(image)) if isinstance(image, str | os.PathLike) else None
        for image in images
    )
    return [file and of(file) for file in files]


def _listed(folder: Path) -> list[Path]:
    return entries(folder) if os.access(folder, os.R_OK | os.X_OK) else []


def read_mask(path: Path, shape: Sequence[int] = ()) -> np.ndarray:
    """Reads a mask, as True where it is not black. An `InputError` gives the cause."""
    try:
        with path.open("rb") as file, pillow.captured_warnings():
            image = pillow.open_image(file)
            lossy = image.format == "JPEG"
            fits = not shape or sorted(image.size) == sorted(shape)
            image = ImageOps.exif_transpose(image) if fits else image
            require(
                not shape or image.size[::-1] == tuple(shape),
                "it is {} × {}, and its image {} × {}".format(
                    *image.size, *(shape or image.size)[::-1]
                ),
            )
            values = np.asarray(image)
            # Without black in its palette, the first entry is the background.
            if image.mode == "P":
                colors = np.asarray(image.convert("RGB"))
                values = values if colors.any(2).all() else colors
    except InputError:
        raise
    except Exception as error:  # Decoders raise many kinds for a bad file.
        raise InputError(f"it cannot be read ({error})") from error
    return marked_pixels(values, lossy)


def marked_pixels(pixels: np.ndarray, lossy: bool = False) -> np.ndarray:
    """[height, width] which pixels a mask marks."""
    require(pixels.ndim in (2, 3) and pixels.size, f"its shape is {pixels.shape}")
    values = np.atleast_3d(pixels).astype(np.float32)
    if values.shape[2] in (2, 4):
        values, alpha = values[..., :-1], values[..., -1:]
        # A layer is mostly transparent, and whatever is drawn on it counts.
        is_layer = np.mean(alpha == 0) > 0.5
        values = alpha if is_layer else values * (alpha > 0)
    values = values.max(2)
    return values > (values.max() / 2 if lossy or _has_soft_edges(values) else 0)


def _has_soft_edges(values: np.ndarray) -> bool:
    """Whether a mask's faint values are blurred edges, and not numbered regions."""
    if len(np.unique(values)) <= _MOST_LABELS:
        return False
    corner = values[:-1, :-1]
    flat = (corner == values[1:, :-1]) & (corner == values[:-1, 1:])
    faint = (corner > 0) & (corner <= values.max() / 2)
    return bool(faint.any() and flat[faint].mean() < _FLAT_SHARE)
