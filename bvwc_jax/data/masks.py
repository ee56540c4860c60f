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
_SEPARATORS = "_ .-"
_TRIED, _LEAST_ALIKE = 6, 2
_FEW_LEVELS, _SIDE = 16, 1024


class _Suspect(NamedTuple):
    """A file, and the picture that it may mark. None: its name leaves no doubt."""

    file: Path
    picture: Path | None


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
    masks = set()
    for alike in _suspects(images).values():
        tried = list(map(_is_mask, alike[:: -(-len(alike) // _TRIED)]))
        if all(tried):
            masks |= {each.file for each in alike}
        elif any(tried):
            masks |= {each.file for each in alike if _is_mask(each)}
    return masks


def _suspects(images: Sequence[Path]) -> dict[tuple[str, ...], list[_Suspect]]:
    """By the way in which they are named."""
    folders = {image.parent for image in images}
    # A word in the name of the whole collection says nothing.
    top = len(os.path.commonprefix([folder.parts for folder in folders]))
    marked = {x: next(filter(_WORD.search, x.parts[top:]), "") for x in folders}
    plain = [image for image in images if not marked[image.parent]]
    by_stem, beside = collections.defaultdict(list), collections.defaultdict(list)
    for image in plain:
        by_stem[image.stem].append(image)
        beside[image.parent, image.stem].append(image)
    by_number = {_numbers(x): x for x in plain} if any(marked.values()) else {}
    found = collections.defaultdict(list)
    for image in images:
        stem, folder = image.stem, marked[image.parent]
        bare = _WORD.sub("", stem).strip(_SEPARATORS)
        if bare != stem and bare in by_stem:
            found["word", stem.replace(bare, "", 1)].append(_Suspect(image, None))
        elif folder and plain:
            namesake = by_stem.get(bare, [by_number.get(_numbers(image))])[0]
            if namesake or any(_WORD.findall(folder)):
                found["folder", folder].append(_Suspect(image, namesake or plain[0]))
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
    """Among drawings, one more drawing is no mask."""
    try:
        own, plain = _levels(suspect.file)
        if not plain or suspect.picture is None:
            return plain
        other, plain = _levels(suspect.picture)
    except InputError:
        return False  # It will be named later.
    return not plain or other > 8 * max(own, 2)


def _levels(image: Path) -> tuple[int, bool]:
    """How many grey levels it has, and whether it is regions of a few of them."""
    pixels = np.rint(255 * read_image(image, max_side=_SIDE)).astype(int)
    counts = np.sort(np.bincount(pixels.ravel()))
    few = counts[-_FEW_LEVELS:].sum() > 0.9 * pixels.size
    changes = np.count_nonzero(np.diff(pixels))
    return int(np.count_nonzero(counts)), bool(few and changes < 0.25 * pixels.size)
