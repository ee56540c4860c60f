"""Warns where files look like masks of their neighbours."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bvwc_jax.data.images import read_image
from bvwc_jax.errors import InputError
from bvwc_jax.progress import log, plural, some

_WORDS = r"(?:masks?|gt|ground[_ -]?truths?|labels?|seg|segmentations?|annotations?)"
_IN_NAME = re.compile(rf"[_ .-]{_WORDS}$|^{_WORDS}[_ .-]", re.IGNORECASE)
_TRIED = 5


def warn_of_masks(images: Sequence[Path]) -> None:
    """A mask has the name of a photo, or nearly, and only a few grey levels."""
    namesakes = collections.defaultdict(list)
    for image in images:
        namesakes[_IN_NAME.sub("", image.stem)].append(image)
    suspects = collections.defaultdict(list)
    for group in namesakes.values():
        if len(group) < 2:
            continue
        folders = collections.Counter(image.parent for image in group)
        for image in group:
            if glob := _glob_of(image, folders[image.parent] > 1):
                suspects[glob].append(image)
    for glob, files in suspects.items():
        tried = files[:: -(-len(files) // _TRIED)]
        if sum(map(_has_few_levels, tried)) > len(tried) / 2:
            log.warning(
                "%s may be masks of their neighbours, and not pictures: %s. If so, "
                "give --exclude='%s'.",
                plural(len(files), "file"),
                some(files, 2),
                glob,
            )


def _glob_of(image: Path, has_neighbour: bool) -> str | None:
    if word := _IN_NAME.search(image.stem):
        return f"*{word[0]}.*" if word.start() else f"{word[0]}*"
    for folder in image.parent.parts[-2:]:
        if re.fullmatch(_WORDS, folder, re.IGNORECASE):
            return folder
    return f"*{image.suffix}" if has_neighbour else None


def _has_few_levels(image: Path) -> bool:
    try:
        pixels = read_image(image)
    except InputError:
        return False  # It will be named later.
    counts = np.bincount(np.rint(255 * pixels).astype(int).ravel())
    return bool(np.sort(counts)[-4:].sum() > 0.8 * pixels.size)
