"""Decides which files of a group of copies stay, and which can be deleted."""

import collections
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bvwc_jax.copies.file_metadata import FileMetadata, read_metadata
from bvwc_jax.copies.rendering import ImageFile, could_stand_for, is_rendering

# A picture is compared in full with this many of the most similar kept files.
_TRIED = 3


class Member(NamedTuple):
    """A file or an array of a group.

    Attributes:
      key: Its name in the catalogue.
      content: A number that identical files share.
      width: In pixels, or 0 if it cannot be decoded.
      height: In pixels.
      path: None for an array.
      size: Its bytes.
      freed: The bytes that deleting it would free.
      against: Whether it is of the second collection.
      is_link: Whether it only leads to a file that lies elsewhere.
      has_links: Whether other names that were listed lead to it.
    """

    key: bytes
    content: int
    width: int
    height: int
    path: Path | None = None
    size: int = 0
    freed: int = 0
    against: bool = False
    is_link: bool = False
    has_links: bool = False


class Companions:
    """Finds a photo's clip, sidecar or RAW file: another file of its name."""

    def __init__(self) -> None:
        self._by_stem = functools.lru_cache(256)(_files_by_stem)

    def of(self, path: Path) -> set[Path]:
        """For IMG.JPG these can be IMG.MOV and IMG.JPG.xmp, in any case of letters."""
        names = self._by_stem(path.parent).get(path.stem.casefold(), ())
        return {path.parent / name for name in names} - {path}


def _files_by_stem(folder: Path) -> Mapping[str, list[str]]:
    found = collections.defaultdict(list)
    for entry in os.scandir(folder):
        parts = [] if entry.is_dir() else entry.name.casefold().split(".")
        for count in range(1, len(parts)):
            found[".".join(parts[:count])].append(entry.name)
    return found


def choose_originals(
    members: Sequence[Member],
    companions: Companions,
    is_colorful: Callable[[int], bool],
    misfit: Callable[[int, int], float],
) -> dict[Member, Member]:
    """Maps each member to the file that is kept in its place, which may be itself.

    The result is in the order for listing. A removable file has been compared directly
    with the file that replaces it. `is_colorful` and `misfit` take `Member.content`
    numbers.
    """
    paths = {member.path for member in members}

    def must_stay(member: Member) -> bool:
        accompanied = member.path and companions.of(member.path) - paths
        return member.against or member.has_links or bool(accompanied)

    def preference(member: Member) -> tuple[int, ...]:
        path = member.path or Path()
        reasons = member.is_link, not member.against, not must_stay(member)
        return *reasons, len(path.parts), len(path.name)

    identical = collections.defaultdict[int, list[Member]](list)
    for member in sorted(members, key=lambda x: (preference(x), x.key)):
        identical[member.content].append(member)
    firsts = [same[0] for same in identical.values()]
    files = {
        first: ImageFile(
            first.path, first.width, first.height, read_metadata(first.path)
        )
        for first in firsts
        if first.path and len(firsts) > 1
    }
    sources = _sources(files, must_stay, misfit)

    def rank(member: Member) -> tuple[bool, bool, int, int]:
        metadata = files[member].metadata if member in files else FileMetadata()
        colorful = len(identical) > 1 and is_colorful(member.content)
        pixels = member.width * member.height
        return not colorful, not metadata.from_camera, -pixels, -member.size

    firsts.sort(key=rank)
    originals: dict[Member, Member] = {}
    for kept in (first for first in firsts if first not in sources):
        for first in (kept, *(first for first in firsts if sources.get(first) == kept)):
            for member in identical[first.content]:
                stays = kept.is_link or must_stay(member)
                originals[member] = member if stays else kept
    return originals


def _sources(
    files: Mapping[Member, ImageFile],
    must_stay: Callable[[Member], bool],
    misfit: Callable[[int, int], float],
) -> dict[Member, Member]:
    """Maps each file that can be recreated from a kept file to that file."""

    def richest_first(member: Member) -> tuple[int, int]:
        return -member.width * member.height, files[member].metadata.coarseness

    def likeliest(member: Member, kept: Iterable[Member]) -> list[Member]:
        able = [x for x in kept if could_stand_for(files[x], files[member])]
        return sorted(able, key=lambda x: misfit(member.content, x.content))[:_TRIED]

    staying, sources = list[Member](), dict[Member, Member]()
    for member in sorted(files, key=richest_first):
        for other in [] if must_stay(member) else likeliest(member, staying):
            if is_rendering(files[member], files[other]):
                sources[member] = other
                break
        else:
            staying += [] if member.is_link else [member]
    return sources
