"""Groups the copies of an image."""

import collections
import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.presets import COPIES
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.values import flatten
from bvwc_jax.copies.likeness import likeness
from bvwc_jax.copies.nearest import standing_out
from bvwc_jax.copies.scenes import scene_reader
from bvwc_jax.core.errors import require
from bvwc_jax.data.walk import Globs
from bvwc_jax.host.progress import progress, quietly
from bvwc_jax.retrieval import collection
from bvwc_jax.retrieval import lists as search
from bvwc_jax.retrieval.building import Wish, fill
from bvwc_jax.retrieval.catalogue import Catalogue
from bvwc_jax.retrieval.collection import HELD, Collection, Given, Name, key_of
from bvwc_jax.runtime import parallel
from bvwc_jax.training.inputs import check_seed

BITS = 8192
APPROXIMATE_FROM = 20_000

_DAMPED = 64
_SCENE_SIDE = 192
_NEIGHBOURS, _CANDIDATES = 10, 5
_FEW_IMAGES = 200
# A candidate is this alike, or stands out by this much from the last neighbour.
_SURE_COSINE, _LEAST_LEAD = 0.3, 0.05
_SHORTLIST = 100


class Copy(NamedTuple):
    """One image of a group.

    Attributes:
      image: Its path. For an array, its name or its place in its list.
      width: In pixels.
      height: In pixels.
      size: Its file's bytes, or 0.
      score: The share of its detail that agrees with the group's most typical image.
      identical: Whether another in the group has the same bytes.
      against: Whether it is of the second collection.
    """

    image: Name
    width: int
    height: int
    size: int
    score: float
    identical: bool
    against: bool


class Duplicates(NamedTuple):
    """`groups` of copies, best first; how many `images` were read; the `unreadable`."""

    groups: list[list[Copy]]
    images: int
    unreadable: list[str]


def find_duplicates(
    images: Collection,
    against: Collection | None = None,
    *,
    exclude: Globs = (),
    config: Mapping[str, Any] | None = None,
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
      and the `unreadable` ones, which are left out.
    """
    check_seed(seed)
    for key in flatten(config or {}):
        require(
            key.startswith(("runtime.", "image.range")),
            f"Finding copies takes only runtime.* and image.range, not {key}.",
        )
    resolved, base = get_config(COPIES, config), Path.cwd()
    recipe, catalogue = Recipe.of(resolved), Catalogue(None)
    first, second = Given.of(images), Given.of(() if against is None else against)
    # JSON allows a space at the end, which keeps the two collections' arrays apart.
    others = {key + b" ": image for key, image in second.held.items()}
    given = Given(first.paths + second.paths, first.held | others, include_masks)
    roots = {os.fsdecode(key_of(path, base)): exclude for path in given.paths}
    wish = Wish(resolved, None, recipe.runtime, seed, BITS, _DAMPED)
    done = fill(catalogue, base, roots, given, wish)

    def keys_of(paths: list[Path]) -> set[bytes]:
        listed = (
            collection.files_under(key_of(x, base), base, exclude, True) for x in paths
        )
        return {key for files in listed for key, _ in files}

    theirs = set(others)
    if second.paths:
        with quietly():
            ours, theirs = keys_of(first.paths), theirs | keys_of(second.paths)
        # Where one collection lies within the other, its files are only its own.
        theirs -= ours if ours < theirs else set()

    source_of = functools.partial(collection.source_of, base=base, held=given.held)
    twins, reading = _by_content(catalogue, source_of), (recipe.framing, recipe.runtime)
    scene_of = scene_reader(lambda n: source_of(twins[n][0].key), _SCENE_SIDE, *reading)

    def compare(pair: tuple[int, int]) -> float:
        scenes = scene_of(pair[0]), scene_of(pair[1])
        return likeness(scenes[0], scenes[1]) if scenes[0] and scenes[1] else 0

    with parallel.one_blas_thread():
        stars = _groups(catalogue, twins, compare, recipe.runtime.threads)

    def copy_of(number: int, file: _File, score: float) -> Copy:
        name, identical = collection.name_of_key(file.key, base), len(twins[number]) > 1
        return Copy(name, *file[1:], score, identical, file.key in theirs)

    groups = []
    for star in stars:
        members = [(n, file, score) for n, score in star.items() for file in twins[n]]
        sides = {file.key in theirs for _, file, _ in members}
        if len(members) > 1 and (against is None or len(sides) == 2):
            copies = [copy_of(*member) for member in members]
            scenes = [len(star) > 1 and scene_of(n) for n, _, _ in members]
            groups.append(_best_first(copies, [x.unframed if x else 1 for x in scenes]))
    return Duplicates(groups, done.encoded + done.unchanged, done.unreadable)


def _best_first(copies: list[Copy], unframed: list[float]) -> list[Copy]:
    """By the pixels of the picture itself; among equals, by less border, then bytes."""
    own = np.multiply([x.width * x.height for x in copies], unframed)
    levels = np.floor(np.log(max(*own, 1) / np.maximum(own, 1)) / np.log(1.1))
    keys = [
        (level, x.width * x.height * (not level), -x.size)
        for level, x in zip(levels, copies, strict=True)
    ]
    return [copies[row] for row in sorted(range(len(copies)), key=keys.__getitem__)]


class _File(NamedTuple):
    key: bytes
    width: int
    height: int
    size: int


def _by_content(
    catalogue: Catalogue, source_of: Callable[[bytes], Any]
) -> dict[int, list[_File]]:
    """Identical files, by the number of the first. Only that stays in the catalogue."""
    firsts, twins, real = dict[bytes, int](), collections.defaultdict(list), set()
    query = """SELECT id, sha256, key, width, height, stamp FROM images
        ORDER BY is_link(key), key"""
    catalogue.sql.create_function(
        "is_link", 1, lambda k: not k.startswith(HELD) and source_of(k).is_symlink()
    )
    with catalogue.transaction():
        spare = []
        for number, digest, key, width, height, stamp in catalogue.sql.execute(query):
            first = firsts.setdefault(digest, number)
            spare += [key] * (first != number)
            # A link is no copy: deleting what it leads to would leave nothing.
            path = key if key.startswith(HELD) else os.path.realpath(source_of(key))
            if path not in real:
                real.add(path)
                size = int(stamp.partition(" ")[0] or 0)
                twins[first].append(_File(key, width, height, size))
        catalogue.remove(spare)
    return twins


def _groups(
    catalogue: Catalogue,
    twins: dict[int, list[_File]],
    compare: Callable[[tuple[int, int]], float],
    threads: int,
) -> list[dict[int, float]]:
    """A large group fills its members' candidates, so its centre looks again alone."""
    verified, hidden = dict[tuple[int, int], float](), set[int]()
    while True:
        found = _candidates(catalogue, twins)
        pairs = [x for x in found if x not in verified and x[::-1] not in verified]
        scores = parallel.thread_map(compare, pairs, threads)
        shown = progress(scores, "Comparing", len(pairs))
        verified.update(zip(pairs, shown, strict=True))
        stars = _stars(twins, verified, compare)
        crowd = {n for x in stars if len(x) > _CANDIDATES for n in list(x)[1:]} - hidden
        if not crowd:
            return stars
        hidden |= crowd
        with catalogue.transaction():
            catalogue.remove([twins[number][0].key for number in crowd])


def _candidates(
    catalogue: Catalogue, twins: dict[int, list[_File]]
) -> list[tuple[int, int]]:
    """Each image with its few nearest, in an order that reads few files twice."""
    search.update_lists(catalogue, APPROXIMATE_FROM)
    lists, near = search.Lists.read(catalogue), collections.defaultdict(set)
    # Among few images all can be afforded, and their vocabulary is less to be trusted.
    lead = _LEAST_LEAD if len(twins) > _FEW_IMAGES else -1
    for numbers, rows in progress(catalogue.blocks(), "Finding candidates"):
        if lists:
            found = lists.search(catalogue, rows, 1 + _NEIGHBOURS, _SHORTLIST)
        else:
            found = search.scan(catalogue, rows, 1 + _NEIGHBOURS)
        distances = found.distances[:, None]
        close = standing_out(distances, BITS, _SURE_COSINE, lead)[1][:, 0]
        close &= (found.numbers >= 0) & (np.arange(1 + _NEIGHBOURS) <= _CANDIDATES)
        for row, number in enumerate(numbers.tolist()):
            for other in set(found.numbers[row, close[row]].tolist()) - {number}:
                near[number].add(other)
                near[other].add(number)
    pairs, visited = [], set()
    for start in sorted(near):
        waiting = collections.deque([start])
        while waiting:
            if (number := waiting.pop()) not in visited:
                visited.add(number)
                new = sorted(near[number] - visited)
                pairs += [(number, other) for other in new]
                waiting += new
    return pairs


def _stars(
    twins: dict[int, list[_File]],
    verified: dict[tuple[int, int], float],
    compare: Callable[[tuple[int, int]], float],
) -> list[dict[int, float]]:
    """Each group is one image and its own copies, so that likeness cannot chain."""
    linked = collections.defaultdict(list)
    for (one, other), score in verified.items():
        if score:
            linked[one].append(other)
            linked[other].append(one)
    stars, taken = [], set[int]()
    for centre in sorted(twins, key=lambda number: -len(linked[number])):
        if centre in taken:
            continue
        star, tried, waiting = {centre: 1.0}, {centre}, list(linked[centre])
        while waiting:  # A copy's copies are worth comparing with the centre too.
            if (other := waiting.pop()) in tried or other in taken:
                continue
            tried.add(other)
            known = verified.get((centre, other), verified.get((other, centre)))
            if score := compare((centre, other)) if known is None else known:
                star[other] = score
                waiting += linked[other]
        taken |= star.keys()
        stars.append(star)
    return stars
