"""Groups the files that have the same bytes, and leaves out links to one file."""

import collections
import contextlib
import os
from pathlib import Path
from typing import Any

from bvwc_jax.host.progress import progress
from bvwc_jax.retrieval.choosing_originals import Member
from bvwc_jax.retrieval.collection import IN_MEMORY_PREFIX, content_hash
from bvwc_jax.retrieval.updating import Updater


def group_identical(
    updater: Updater, theirs: set[bytes], paths: list[Path]
) -> dict[int, list[Member]]:
    """Returns the groups of identical files, by a number for each content.

    Only one file of a group stays in the catalogue. Files that were not decoded have
    negative numbers. `theirs` are the keys of the second collection, and `paths` are
    the files and folders that the user gave.
    """
    folders = [os.path.realpath(path) for path in paths if not _is_file_link(path)]
    catalogue, numbers, spare = updater.catalogue, dict[bytes, int](), []
    identical_files = collections.defaultdict[int, list[Member]](list)
    with catalogue.transaction(writes=True):
        for number, key, digest, width, height in catalogue.sql.execute(
            "SELECT id, key, sha256, width, height FROM images"
        ):
            first = numbers.setdefault(digest, number)
            spare += [key] * (first != number)
            identical_files[first].append(Member(key, first, width, height))
        undecoded = [
            key for key in updater.left_out() if not key.startswith(IN_MEMORY_PREFIX)
        ]
        if spare:
            catalogue.remove(spare)
    # Only files of one size need be read.
    sizes = {
        key: os.path.getsize(x)
        for key in undecoded
        if os.path.isfile(x := updater.source(key))
    }
    counts = collections.Counter(sizes.values())
    for key in progress(
        [key for key, size in sizes.items() if size and counts[size] > 1],
        "Comparing bytes",
    ):
        if digest := content_hash(updater.source(key)):
            number = numbers.setdefault(digest, -1 - len(numbers))
            identical_files[number].append(Member(key, number, 0, 0))
    return {
        number: distinct
        for number, members in identical_files.items()
        if (distinct := _without_links(members, updater, theirs, folders))
    }


def _is_file_link(path: Path) -> bool:
    return os.path.islink(path) and not os.path.isdir(path)


def _without_links(
    members: list[Member], updater: Updater, theirs: set[bytes], folders: list[str]
) -> list[Member]:
    """Keeps one name for each file, since a hard or symbolic link is not a copy."""
    names: dict[Any, list[Member]] = collections.defaultdict(list)
    for member in members:
        member = member._replace(against=member.key in theirs)
        if member.key.startswith(IN_MEMORY_PREFIX):
            names[member.key].append(member)
            continue
        with contextlib.suppress(OSError):  # It has gone meanwhile.
            stat, real = (path := updater.source(member.key)).stat(), path.resolve()
            # A folder on the way can be a link too.
            inside = any(real.is_relative_to(folder) for folder in folders)
            is_link = path.is_symlink() or not inside
            freed = 0 if is_link or stat.st_nlink > 1 else stat.st_size
            # Some file systems have no inodes.
            names[(stat.st_dev, stat.st_ino) if stat.st_ino else real].append(
                member._replace(
                    path=path, size=stat.st_size, freed=freed, is_link=is_link
                )
            )

    def plainest(member: Member) -> tuple[bool, int, bytes]:
        return member.is_link, len(member.key), member.key

    return [
        min(same, key=plainest)._replace(has_links=len(same) > 1)
        for same in names.values()
    ]
