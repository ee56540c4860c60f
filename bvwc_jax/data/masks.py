"""Tells masks from the photographs that they mark: by name first, then by content."""

import collections
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bvwc_jax.core.errors import InputError, plural, some
from bvwc_jax.data.images import read_image
from bvwc_jax.host.progress import log

_SURE = "masks?|gts?|ground[_ -]?truths?"
# These can be the names of classes too.
_LIKELY = "labels?|segs?|segmentations?|annotations?|trimaps?"
_WORD = re.compile(rf"(?<![a-zA-Z])(?i:({_SURE})|{_LIKELY})(?![a-z])")
_PICTURE = re.compile(
    r"(?<![a-zA-Z])(?i:imgs?|images?|photos?|rgb|raw|orig|input)(?![a-z])"
)
# What `predict --maps` adds to an image's name.
MAP_ENDINGS = (".bvwc-heat.png", ".bvwc-mask.png")
_SEPARATORS = "_ .-"
_TRIED, _LEAST_ALIKE = 6, 2
_FEW_LEVELS, _SIDE, _SAME = 16, 1024, 0.3


class _Suspect(NamedTuple):
    """A file, and the picture that it may mark. None: its name leaves no doubt.

    One in a folder that could be a class is `doubtful`, and must have the same shape.
    """

    file: Path
    picture: Path | None
    doubtful: bool = False


def without_masks(images: Sequence[Path]) -> list[Path]:
    """The others. It says how many it has left out."""
    if masks := find_masks(images):
        log.warning(
            "Left out %s of other images: %s. --include_masks takes them in.",
            plural(len(masks), "mask"),
            some(sorted(masks), 2),
        )
    return [image for image in images if image not in masks]


def find_masks(images: Sequence[Path]) -> set[Path]:
    """Those that are named like another image's mask, and are a few plain regions."""
    masks = {image for image in images if image.name.endswith(MAP_ENDINGS)}
    for alike in _suspects([x for x in images if x not in masks]).values():
        tried = list(map(_is_mask, alike[:: -(-len(alike) // _TRIED)]))
        if all(tried):
            masks |= {each.file for each in alike}
        elif any(tried):
            masks |= {each.file for each in alike if _is_mask(each)}
    return masks


def bare_name(name: str) -> str:
    """A file's stem, or a folder's name, without words such as "mask" and "image"."""
    return _PICTURE.sub("", _WORD.sub("", name)).strip(_SEPARATORS)


def is_marked(name: str) -> bool:
    """Whether a name has a word such as "mask"."""
    return bool(_WORD.search(name))


def looks_like_mask(file: Path) -> bool:
    """Whether it is a few plain regions. One that cannot be read may be."""
    try:
        return _is_plain(_levels(file))
    except InputError:
        return True


def _suspects(images: Sequence[Path]) -> dict[tuple[str, ...], list[_Suspect]]:
    """By the way in which they are named."""
    folders = {image.parent for image in images}
    # A word in the name of the whole collection says nothing.
    top = len(os.path.commonprefix([folder.parts for folder in folders]))
    marked = {x: next(filter(_WORD.search, x.parts[top:]), "") for x in folders}
    plain = [image for image in images if not marked[image.parent]]
    by_stem, beside = collections.defaultdict(list), collections.defaultdict(list)
    for image in plain:
        for stem in {image.stem, _PICTURE.sub("", image.stem).strip(_SEPARATORS)}:
            by_stem[stem].append(image)
        beside[image.parent, image.stem].append(image)
    by_number = collections.defaultdict(list)
    for image in filter(_numbers, plain) if any(marked.values()) else ():
        by_number[_numbers(image)].append(image)
    found = collections.defaultdict(list)
    for image in images:
        stem, folder = image.stem, marked[image.parent]
        bare = _WORD.sub("", stem).strip(_SEPARATORS)
        if bare != stem and bare in by_stem:
            found["word", stem.replace(bare, "", 1)].append(_Suspect(image, None))
        elif folder and plain:
            namesakes = by_stem.get(bare) or by_number.get(_numbers(image), [])
            if any(_WORD.findall(folder)):
                found["folder", folder].append(_Suspect(image, (namesakes or plain)[0]))
            elif len(namesakes) == 1:
                found["folder", folder].append(_Suspect(image, namesakes[0], True))
        elif twins := [x for x in beside.get((image.parent, stem), ()) if x != image]:
            found["type", image.suffix].append(_Suspect(image, twins[0]))
        else:
            for end in re.finditer(r"(?<=\d)[^\W\d]|[_ .-]+[^\W\d_]", stem):
                if longer := beside.get((image.parent, stem[: end.start()])):
                    ending = re.sub(r"\d", "", stem[end.start() :])
                    found["ending", ending].append(_Suspect(image, longer[0]))
    # One odd ending is as likely an edited copy.
    return {
        k: x for k, x in found.items() if k[0] != "ending" or len(x) >= _LEAST_ALIKE
    }


def _numbers(image: Path) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,18}", image.stem)))


def _is_mask(suspect: _Suspect) -> bool:
    """A copy of a scan is no mask, and nor is one more drawing among drawings."""
    try:
        if not _is_plain(own := _levels(suspect.file)) or suspect.picture is None:
            return _is_plain(own)
        other = _levels(suspect.picture)
    except InputError:
        return False  # It will be named later.
    if own.shape != other.shape:
        if suspect.doubtful:
            return False
    elif np.abs(own - other).mean() < _SAME * np.abs(own - own.mean()).mean():
        return False
    own_count, count = (len(np.unique(x)) for x in (own, other))
    return not _is_plain(other) or count > 8 * max(own_count, 2)


def _levels(image: Path) -> np.ndarray:
    return np.rint(255 * read_image(image, max_side=_SIDE)).astype(np.int16)


def _is_plain(levels: np.ndarray) -> bool:
    """Whether it is regions of a few grey levels."""
    few = np.sort(np.bincount(levels.ravel()))[-_FEW_LEVELS:].sum() > 0.9 * levels.size
    return bool(few and np.count_nonzero(np.diff(levels)) < 0.25 * levels.size)
