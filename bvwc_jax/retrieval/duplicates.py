"""`find_duplicates`, which groups copies and says which files can be deleted."""

import collections
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.presets import COPIES
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.values import flatten
from bvwc_jax.copies.edited_copies import likeness, may_be_pages, page_likeness
from bvwc_jax.copies.geometry import frame_to_frame
from bvwc_jax.copies.keypoint_images import keypoint_image_reader
from bvwc_jax.core.errors import InputError, require
from bvwc_jax.core.types import ConfigValues
from bvwc_jax.datasets.listing import Globs
from bvwc_jax.host.extras import require_search
from bvwc_jax.host.progress import log, progress, quietly
from bvwc_jax.images.loading import read_picture
from bvwc_jax.retrieval.catalogue import Catalogue
from bvwc_jax.retrieval.choosing_originals import Companions, Member, choose_originals
from bvwc_jax.retrieval.collection import (
    HELD,
    Collection,
    IndexInput,
    Name,
    content_hash,
    files_under,
    key_of,
    name_of_key,
)
from bvwc_jax.retrieval.filling import IndexSpec, fill
from bvwc_jax.retrieval.grouping import BITS, groups_of
from bvwc_jax.retrieval.roots import Roots
from bvwc_jax.retrieval.updating import Update, Updater
from bvwc_jax.runtime import parallel
from bvwc_jax.training.input_checks import check_seed

_DAMPED = 64
_SCENE_SIDE, _PAGE_SIDE = 192, 640
# Images that are not decoded, such as RAW files, can still be identical.
_OPAQUE_SUFFIXES = """
    3fr arw cr2 cr3 crw dcr dng erf iiq kdc mos mrw nef nrw orf pef raf raw rw2 rwl sr2
    srf srw x3f dcm exr fits hdr ico jxl psb psd svg tga xcf
"""
_OPAQUE = frozenset(f".{suffix}" for suffix in _OPAQUE_SUFFIXES.split())
# More chroma than a JPEG gives a grey picture.
_LEAST_CHROMA = 1.5 / 255


class Copy(NamedTuple):
    """One image of a group.

    Attributes:
      image: Its path. For an array, its name or its place in its list.
      width: In pixels, or 0 if it cannot be decoded.
      height: In pixels.
      size: Its file's bytes, or 0.
      score: The share of its detail that agrees with the group's most typical image.
      identical: Whether another in the group has the same bytes.
      against: Whether it is of the second collection.
      kind: "identical" to a kept file, byte for byte; a "copy", which is a smaller
        or more compressed rendering of one; or else "similar". A kept one has the kind
        of its copies.
      keep: False if it may go.
      original: The kept image that stands for it, or None if it is kept.
    """

    image: Name
    width: int
    height: int
    size: int
    score: float
    identical: bool
    against: bool
    kind: str
    keep: bool
    original: Name | None


class Duplicates(NamedTuple):
    """What `find_duplicates` gives.

    Attributes:
      groups: Each a list of `Copy`. Those that may go follow the one that stays.
      images: How many were read.
      unreadable: "name: cause" for each of the others.
      removable: How many files may go.
      freed: The bytes that this would free.
    """

    groups: list[list[Copy]]
    images: int
    unreadable: list[str]
    removable: int
    freed: int


def find_duplicates(
    images: Collection,
    against: Collection | None = None,
    *,
    exclude: Globs = (),
    config: ConfigValues | None = None,
    seed: int = 0,
    include_masks: bool = False,
) -> Duplicates:
    """Finds copies: resized, recoloured, cropped, framed, turned and so on.

    Args:
      images: Files, folders and arrays, or a dict of arrays by name.
      against: A second collection. Then only groups with images of both are given.
      exclude: Globs for files and folders to leave out.
      config: Values by dotted key, for `runtime.*` and `image.range` alone.
      seed: Fixes the result.
      include_masks: Keep the files of a folder that are masks of its other images.

    Returns:
      The `groups`, each a list of copies with the best first; the count of `images`;
      the `unreadable` ones; how many files are `removable`, and the bytes `freed`.

    Examples:
      >>> leaf = bv.read_image("new/leaf.jpg")
      >>> found = bv.find_duplicates({"leaf": leaf, "mirrored": leaf[:, ::-1]})
      >>> sorted(copy.image for copy in found.groups[0])
      ['leaf', 'mirrored']
    """
    require_search()
    check_seed(seed)
    for key in flatten(config or {}):
        require(
            key.startswith(("runtime.", "image.range")),
            f"Finding copies takes only runtime.* and image.range, not {key}.",
        )
    resolved, base = get_config(COPIES, config), Path.cwd()
    recipe, catalogue = Recipe.of(resolved), Catalogue(None)
    first, second = (
        IndexInput.of(images),
        IndexInput.of(() if against is None else against),
    )
    # JSON allows a space at the end, which keeps the two collections' arrays apart.
    others = {key + b" ": image for key, image in second.held.items()}
    given = IndexInput(
        first.paths + second.paths, first.held | others, include_masks, _OPAQUE
    )
    globs = [exclude] if isinstance(exclude, str) else list(exclude)
    roots = Roots(
        base, {os.fsdecode(key_of(path, base)): globs for path in given.paths}
    )
    updater, done = Updater(catalogue, roots, given), Update(0, 0, 0, [])
    updater.thumbnails = thumbnails = dict[bytes, Any]()
    try:
        done = fill(
            updater, IndexSpec(resolved, None, recipe.runtime, seed, BITS, _DAMPED)
        )
    except InputError as error:
        if catalogue.about or not updater.opaque:
            raise
        if updater.count:  # None can be decoded, and RAW files need not be.
            log.warning("%s", error)
            done = done._replace(unreadable=[str(error)])
    theirs = set(others) | _keys_of_second(first, second, base, globs)

    folders = [
        os.path.realpath(path) for path in given.paths if not _is_file_link(path)
    ]
    identical_files, threads = (
        _by_content(updater, theirs, folders),
        recipe.runtime.threads,
    )
    reading = recipe.preprocessing, recipe.runtime

    def source_of(number: int) -> Image.Image | np.ndarray | Path:
        return updater.source(identical_files[number][0].key)

    scene_of = keypoint_image_reader(source_of, _SCENE_SIDE, *reading)

    page_of = keypoint_image_reader(source_of, _PAGE_SIDE, *reading)

    def compare(pair: tuple[int, int]) -> float:
        ours, other = map(scene_of, pair)
        if not (ours and other):
            return 0
        if like := likeness(ours, other):
            return like.score
        sides = (
            max(identical_files[n][0].width, identical_files[n][0].height) for n in pair
        )
        if min(sides) > 2 * _SCENE_SIDE and may_be_pages(ours, other):
            ours, other = map(page_of, pair)
            return page_likeness(ours, other) if ours and other else 0
        return 0

    def is_listed(star: dict[int, float]) -> bool:
        sides = [
            member.against for number in star for member in identical_files[number]
        ]
        return len(sides) > 1 and (against is None or len(set(sides)) == 2)

    def is_colorful(number: int) -> bool:
        preprocessing = recipe.preprocessing.resized(_SCENE_SIDE, 0, color=True)
        with contextlib.suppress(InputError):  # It has gone meanwhile.
            limit = recipe.runtime.max_megapixels
            chroma = read_picture(source_of(number), preprocessing, limit).chroma
            return chroma is not None and bool(np.abs(chroma).max() > _LEAST_CHROMA)
        return False

    def misfit(first: int, second: int) -> float:
        ours, other = scene_of(first), scene_of(second)
        return -frame_to_frame(ours, other)[1] if ours and other else 1

    companions = Companions()

    def judged(star: dict[int, float]) -> list[tuple[Copy, int]]:
        members = [member for number in star for member in identical_files[number]]
        originals = choose_originals(members, companions, is_colorful, misfit)
        return list(_copies(originals, star, base))

    digests = dict(catalogue.sql.execute("SELECT id, sha256 FROM images"))
    small = {
        number: thumbnails[digests[number]] for number in identical_files if number > 0
    }
    with parallel.one_blas_thread():
        stars = groups_of(catalogue, small, compare, threads) if small else []
        stars = list(
            filter(is_listed, stars + [{n: 1.0} for n in identical_files if n < 0])
        )
        compared = parallel.thread_map(judged, stars, threads)
        groups = list(progress(compared, "Comparing files in full", len(stars)))
    freed = [size for group in groups for copy, size in group if not copy.keep]
    return Duplicates(
        [[copy for copy, _ in group] for group in groups],
        done.encoded + done.unchanged + len(updater.opaque),
        done.unreadable,
        len(freed),
        sum(freed),
    )


def _keys_of_second(
    first: IndexInput, second: IndexInput, base: Path, globs: list[str]
) -> set[bytes]:
    def keys_of(given: IndexInput) -> set[bytes]:
        every = given._replace(include_masks=True, opaque=_OPAQUE)
        listed = (
            files_under(key_of(path, base), base, globs, every) for path in given.paths
        )
        return {key for files in listed for key, _ in files}

    with quietly():
        ours, theirs = keys_of(first) if second.paths else set(), keys_of(second)
    # Where one collection lies within the other, its files are only its own.
    return theirs - ours if ours < theirs else theirs


def _copies(
    originals: dict[Member, Member], scores: dict[int, float], base: Path
) -> Iterator[tuple[Copy, int]]:
    """A group's rows, each with the bytes that it would free."""
    counts = collections.Counter(member.content for member in originals)
    rendered = {
        member
        for pair in originals.items()
        if pair[0].content != pair[1].content
        for member in pair
    }
    for member, original in originals.items():
        identical, keep = counts[member.content] > 1, member == original
        kind = "copy" if member in rendered else "similar"
        if identical and member.content == original.content:
            kind = "identical"
        copy = Copy(
            image=name_of_key(member.key, base),
            width=member.width,
            height=member.height,
            size=member.size,
            score=scores[member.content],
            identical=identical,
            against=member.against,
            kind=kind,
            keep=keep,
            original=None if keep else name_of_key(original.key, base),
        )
        yield copy, member.freed


def _by_content(
    updater: Updater, theirs: set[bytes], folders: list[str]
) -> dict[int, list[Member]]:
    """Identical files, by a number. Only one of them stays catalogued.

    Those that were not decoded have numbers below 0.
    """
    catalogue, numbers, spare = updater.catalogue, dict[bytes, int](), []
    identical_files = collections.defaultdict[int, list[Member]](list)
    with catalogue.transaction(writes=True):
        for number, key, digest, width, height in catalogue.sql.execute(
            "SELECT id, key, sha256, width, height FROM images"
        ):
            first = numbers.setdefault(digest, number)
            spare += [key] * (first != number)
            identical_files[first].append(Member(key, first, width, height))
        undecoded = [key for key in updater.left_out() if not key.startswith(HELD)]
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
        if member.key.startswith(HELD):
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
