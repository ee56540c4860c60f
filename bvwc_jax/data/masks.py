"""Warns where files look like masks of their neighbours."""

import collections
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bvwc_jax.core.errors import InputError, plural, some
from bvwc_jax.data.images import read_image
from bvwc_jax.host.progress import log

_WORDS = r"(?:masks?|gt|ground[_ -]?truths?|labels?|seg|segmentations?|annotations?)"
_PREFIX = re.compile(rf"{_WORDS}[_ .-]", re.IGNORECASE)
_TRIED = 5


def warn_of_masks(images: Sequence[Path]) -> None:
    """A mask has the name of a photo, or nearly, and only a few grey levels."""
    stems = collections.Counter(image.stem for image in images)
    siblings = collections.Counter(os.path.splitext(image)[0] for image in images)
    suspects = collections.defaultdict(list)
    for image in images:
        if glob := _glob_of(image, stems, siblings[os.path.splitext(image)[0]] > 1):
            suspects[glob].append(image)
    for glob, files in sorted(suspects.items(), key=lambda x: -len(x[1]))[:_TRIED]:
        tried = files[:: -(-len(files) // _TRIED)]
        if sum(map(_has_few_levels, tried)) > len(tried) / 2:
            log.warning(
                "%s may be masks of their neighbours, and not pictures: %s. If so, "
                "give --exclude='%s'.",
                plural(len(files), "file"),
                some(files, 2),
                glob,
            )


def _glob_of(image: Path, stems: Mapping[str, int], has_neighbour: bool) -> str | None:
    stem = image.stem
    if (word := _PREFIX.match(stem)) and stem[word.end() :] in stems:
        return f"{word[0]}*"
    for end in range(len(stem) - 1, 0, -1):  # Another's name, and then a word.
        if stem[:end] in stems and re.match(r"[\W_]*[^\W\d_]", stem[end:]):
            return "*" + re.sub(r"\d+", "*", stem[end:]) + ".*"
    for folder in image.parent.parts[-2:] if stems[stem] > 1 else ():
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
