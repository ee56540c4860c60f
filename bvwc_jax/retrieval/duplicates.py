"""`find_duplicates`, which groups copies and says which files can be deleted."""

import collections
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.presets import COPIES
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.errors import InputError, require
from bvwc_jax.core.types import ConfigValues
from bvwc_jax.datasets.listing import Globs
from bvwc_jax.host.extras import require_search
from bvwc_jax.host.progress import log, progress, quietly
from bvwc_jax.retrieval.catalogue import Catalogue
from bvwc_jax.retrieval.choosing_originals import Companions, Member, choose_originals
from bvwc_jax.retrieval.collection import (
    Collection,
    IndexInput,
    Name,
    files_under,
    key_of,
    name_of_key,
)
from bvwc_jax.retrieval.filling import IndexSpec, fill
from bvwc_jax.retrieval.grouping import BITS, groups_of
from bvwc_jax.retrieval.identical_files import group_identical
from bvwc_jax.retrieval.picture_comparison import PictureComparison
from bvwc_jax.retrieval.roots import Roots
from bvwc_jax.retrieval.updating import Update, Updater
from bvwc_jax.runtime import parallel
from bvwc_jax.training.input_checks import check_seed

_DAMPED_AXES = 64
# Images that are not decoded, such as RAW files, can still be identical.
_OPAQUE_SUFFIXES = """
    3fr arw cr2 cr3 crw dcr dng erf iiq kdc mos mrw nef nrw orf pef raf raw rw2 rwl sr2
    srf srw x3f dcm exr fits hdr ico jxl psb psd svg tga xcf
"""
_OPAQUE = frozenset(f".{suffix}" for suffix in _OPAQUE_SUFFIXES.split())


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
      kind: One of three. "identical" has the same bytes as a kept file. "copy" is a
        smaller or more compressed version of a kept file. Anything else is "similar". A
        kept file has the kind of its copies.
      keep: False if it can be deleted.
      original: The kept image that this is a copy of, or None if it is kept.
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
      groups: Each is a list of `Copy`. A kept file comes before its removable copies.
      images: How many were read.
      unreadable: "name: cause" for each of the others.
      removable: How many files can be deleted.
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
      seed: The random seed.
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
            updater, IndexSpec(resolved, None, recipe.runtime, seed, BITS, _DAMPED_AXES)
        )
    except InputError as error:
        if catalogue.about or not updater.opaque:
            raise
        if updater.count:  # Nothing decodes, but RAW files can still be compared.
            log.warning("%s", error)
            done = done._replace(unreadable=[str(error)])
    theirs = set(others) | _keys_of_second(first, second, base, globs)
    identical_files = group_identical(updater, theirs, given.paths)
    pictures = PictureComparison(identical_files, updater, recipe)
    companions, threads = Companions(), recipe.runtime.threads

    def is_listed(cluster: dict[int, float]) -> bool:
        sides = [
            member.against for number in cluster for member in identical_files[number]
        ]
        return len(sides) > 1 and (against is None or len(set(sides)) == 2)

    def judged(cluster: dict[int, float]) -> list[tuple[Copy, int]]:
        members = [member for number in cluster for member in identical_files[number]]
        originals = choose_originals(
            members, companions, pictures.is_colorful, pictures.misfit
        )
        return list(_copies(originals, cluster, base))

    digests = dict(catalogue.sql.execute("SELECT id, sha256 FROM images"))
    small = {
        number: thumbnails[digests[number]] for number in identical_files if number > 0
    }
    with parallel.one_blas_thread():
        clusters = groups_of(catalogue, small, pictures.score, threads) if small else []
        clusters = list(
            filter(is_listed, clusters + [{n: 1.0} for n in identical_files if n < 0])
        )
        compared = parallel.thread_map(judged, clusters, threads)
        groups = list(progress(compared, "Comparing files in full", len(clusters)))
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
