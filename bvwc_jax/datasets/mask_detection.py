"""Recognises segmentation masks among photos, so that they are not trained on."""

import collections
import concurrent.futures
import functools
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.core.errors import InputError, plural, some
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.host.progress import log
from bvwc_jax.images.loading import read_picture

_MASK_WORDS = "masks?|gts?|(?:ground[_ -]?)?truths?"
# These can be the names of classes too.
_AMBIGUOUS_WORDS = "labels?|segs?|segmentations?|annotations?|trimaps?"
_WORD = re.compile(rf"(?<![a-zA-Z])(?i:({_MASK_WORDS})|{_AMBIGUOUS_WORDS})(?![a-z])")
_PICTURE = re.compile(
    r"(?<![a-zA-Z])(?i:imgs?|images?|photos?|rgb|raw|orig|input)(?![a-z])"
)
# What `predict --maps` adds to an image's name.
MAP_ENDINGS = (".bvwc-heat.png", ".bvwc-mask.png")
_SEPARATORS = "_ .-"
_SIDE, _NAMESAKES_TRIED = 1024, 8
# Smoothing and JPEG disturb the pixels within this distance of a mask's edges.
_EDGE = 8
_PAPER = 200
_MOST_LEVELS, _MOST_REGIONS, _LEAST_SHADES = 64, 100, 16


def without_masks(images: Sequence[Path]) -> list[Path]:
    """Returns the images that are not masks, and logs how many it left out."""
    if masks := find_masks(images):
        log.warning(
            "Left out %s of other images: %s. --include_masks takes them in.",
            plural(len(masks), "mask"),
            some(sorted(masks), 2),
        )
    return [image for image in images if image not in masks]


def find_masks(images: Sequence[Path]) -> set[Path]:
    """Returns the files that look like masks, and have a photo's size and name."""
    maps = {image for image in images if image.name.endswith(MAP_ENDINGS)}
    suspects = _namesakes([image for image in images if image not in maps])
    facts = functools.lru_cache(1024)(_facts)

    def is_mask(file: Path) -> bool:
        if not ((file_facts := facts(file)) and file_facts.is_plain):
            return False
        if file_facts.is_bright and not is_marked("/".join(file.parts[-2:])):
            return False  # A page in black and white, beside its scan in grey.
        others = filter(None, map(facts, suspects[file][:_NAMESAKES_TRIED]))
        return any(other.size == file_facts.size and other.is_photo for other in others)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        return maps | set(itertools.compress(suspects, pool.map(is_mask, suspects)))


def bare_name(name: str) -> str:
    """A file's stem, or a folder's name, without words such as "mask" and "image"."""
    return _PICTURE.sub("", _WORD.sub("", name)).strip(_SEPARATORS)


def is_marked(name: str) -> bool:
    """Whether a name has a word such as "mask"."""
    return bool(_WORD.search(name))


def looks_like_mask(file: Path) -> bool:
    """Whether a file is a few plain regions. An unreadable file counts as one."""
    return (facts := _facts(file)) is None or facts.is_plain


def _namesakes(images: Sequence[Path]) -> dict[Path, list[Path]]:
    """For each file that is named like a mask, the files that it may belong to."""
    folders = {image.parent for image in images}
    # Ignore a word such as "mask" in the folders that all images share.
    top = len(os.path.commonprefix([folder.parts for folder in folders]))
    words = {folder: _WORD.findall("/".join(folder.parts[top:])) for folder in folders}
    marked = any(words.values()) or any(is_marked(image.stem) for image in images)
    beside, by_name, by_number = (collections.defaultdict(list) for _ in range(3))
    for image in images:
        beside[image.parent, image.stem].append(image)
        if marked and not (words[image.parent] or is_marked(image.stem)):
            by_name[bare_name(image.stem)].append(image)
            by_number[_numbers(image)].append(image)
    found = {}
    for image in images:
        name, stem = bare_name(image.stem), image.stem
        others = [x for x in beside[image.parent, stem] if x != image]
        if is_marked(stem) or any(words[image.parent]):
            # Some tools add to the whole name, as in 1.jpg.png.
            others += by_name.get(name) or by_name.get(bare_name(Path(stem).stem), [])
            if not others and name.isdigit():  # As in mask7.png, for shot7.jpg.
                others = by_number.get(_numbers(image), []) if is_marked(stem) else []
        elif words[image.parent] and len(by_name.get(name, ())) == 1:
            # A folder such as "label" could be a class, whose 1.png every class has.
            others += by_name[name]
        if others:
            found[image] = sorted(others, key=lambda x: -_shared_folders(image, x))
    return found


def _numbers(image: Path) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,18}", image.stem)))


def _shared_folders(first: Path, second: Path) -> int:
    return len({*first.parent.parts} & {*second.parent.parts})


class _Facts(NamedTuple):
    size: tuple[int, ...]
    is_plain: bool
    is_photo: bool
    is_bright: bool


def _facts(file: Path) -> _Facts | None:
    try:
        picture = read_picture(file, Preprocessing(_SIDE), Runtime.max_megapixels)
    except InputError:
        return None  # It will be named later.
    levels = np.rint(255 * picture.pixels).astype(np.int16)
    is_shaded = np.count_nonzero(np.bincount(levels.ravel())) > _LEAST_SHADES
    is_plain = _is_plain(levels)
    is_photo, is_bright = bool(is_shaded and not is_plain), bool(levels.mean() > _PAPER)
    return _Facts(picture.size, is_plain, is_photo, is_bright)


def _is_plain(levels: np.ndarray) -> bool:
    """Whether an image consists of a few flat regions and the edges between them."""
    if np.count_nonzero(np.diff(levels)) > levels.size / 2:
        return False  # This settles most photos at once.
    from scipy import ndimage  # Slow to import.

    flat = ndimage.morphological_gradient(levels, 3) == 0
    areas = np.bincount(levels[flat], minlength=1)
    if np.count_nonzero(areas) > _MOST_LEVELS:
        return False
    if not ndimage.maximum_filter(flat, 2 * _EDGE + 1).mean() > 0.995:
        return False
    contrast = np.abs(levels - areas.argmax())
    regions = ndimage.label(contrast > contrast.max() / 2, np.ones((3, 3)))[1]
    return regions <= _MOST_REGIONS
