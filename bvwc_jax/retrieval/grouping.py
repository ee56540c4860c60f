"""Groups the images of a catalogue that show the same picture, for `duplicates`.

Unlike the groups of a fold, these are not transitive. Each is one central image and its
direct copies.
"""

import collections
from collections.abc import Callable, Mapping

import numpy as np

from bvwc_jax.copies.nearest import standing_out
from bvwc_jax.copies.thumbnails import detail
from bvwc_jax.host.progress import progress
from bvwc_jax.retrieval import signature_search as search
from bvwc_jax.retrieval.catalogue import Catalogue, stacked
from bvwc_jax.runtime import parallel

BITS = 8192
APPROXIMATE_FROM = 20_000

_NEIGHBOURS, _CANDIDATES = 10, 5
# A candidate needs this cosine, or must beat the last neighbour by this much.
_SURE_COSINE, _LEAST_LEAD = 0.3, 0.05
# Signatures drop what all images share, so nearly equal images are also compared by
# their thumbnails.
_ALIKE_THUMBNAILS, _CLEARLY_MORE_SIMILAR = 0.8, 0.1
_SHORTLIST, _ASKED_AT_ONCE = 100, 2048

Compare = Callable[[tuple[int, int]], float]


def groups_of(
    catalogue: Catalogue,
    thumbnails: Mapping[int, np.ndarray],
    compare: Compare,
    threads: int,
) -> list[dict[int, float]]:
    """Returns the groups, each as image ids with their similarity to the first.

    In a large group, the members crowd out each other's candidates. So they are set
    aside, and the group's centre is searched for again.
    """
    verified, hidden = dict[tuple[int, int], float](), set[int]()
    near = _nearest(catalogue, thumbnails, list(thumbnails))
    while True:
        found = _in_order(
            {
                key: set(value) - hidden
                for key, value in near.items()
                if key not in hidden
            }
        )
        pairs = [
            item
            for item in found
            if item not in verified and item[::-1] not in verified
        ]
        scores = parallel.thread_map(compare, pairs, threads)
        shown = progress(scores, "Comparing", len(pairs))
        verified.update(zip(pairs, shown, strict=True))
        stars = _stars(list(thumbnails), verified, compare)
        crowd = {
            n for star in stars if len(star) > _CANDIDATES for n in list(star)[1:]
        } - hidden
        if not crowd:
            return stars
        hidden |= crowd
        with catalogue.transaction(writes=True):
            catalogue.remove([entry.key for entry in catalogue.entries(crowd).values()])
        centres = {next(iter(star)) for star in stars if len(star) > _CANDIDATES}
        again = {
            key for key, value in near.items() if crowd.intersection(value)
        } | centres
        near |= _nearest(catalogue, thumbnails, sorted(again - hidden))


def _nearest(
    catalogue: Catalogue, thumbnails: Mapping[int, np.ndarray], asking: list[int]
) -> dict[int, list[int]]:
    """For each of these images, those of its few nearest that may be its copies."""
    search.update_lists(catalogue, APPROXIMATE_FROM)
    lists, near = search.InvertedLists.read(catalogue), {}

    def look_alike(*pair: int) -> bool:
        first, second = detail([thumbnails[number] for number in pair])
        return bool(np.vdot(first, second) > _ALIKE_THUMBNAILS)

    for start in progress(range(0, len(asking), _ASKED_AT_ONCE), "Finding candidates"):
        entries = catalogue.entries(asking[start : start + _ASKED_AT_ONCE])
        rows = stacked(entries.values())
        if lists:
            found = lists.search(catalogue, rows, 1 + _NEIGHBOURS, _SHORTLIST)
        else:
            found = search.scan(catalogue, rows, 1 + _NEIGHBOURS)
        distances = found.distances[:, None]
        _, close = standing_out(distances, BITS, _SURE_COSINE, _LEAST_LEAD)
        close[:, 0, :2] = True  # Itself and its nearest, whatever the others are like.
        for number, others, passed in zip(
            entries, found.numbers.tolist(), close[:, 0], strict=True
        ):
            few = zip(others[: 1 + _CANDIDATES], passed, strict=False)
            near[number] = [
                x
                for x, sure in few
                if x not in (-1, number) and (sure or look_alike(x, number))
            ]
    return near


def _in_order(near: Mapping[int, set[int]]) -> list[tuple[int, int]]:
    """The pairs, in an order that reads few files twice."""
    linked: dict[int, set[int]] = collections.defaultdict(set)
    for number, others in near.items():
        linked[number] |= others
        for other in others:
            linked[other].add(number)
    pairs, visited = [], set()
    for start in sorted(linked):
        waiting = [start]
        while waiting:
            if (number := waiting.pop()) not in visited:
                visited.add(number)
                new = sorted(linked[number] - visited)
                pairs += [(number, other) for other in new]
                waiting += new
    return pairs


def _stars(
    numbers: list[int],
    verified: dict[tuple[int, int], float],
    compare: Compare,
) -> list[dict[int, float]]:
    """Makes groups of one centre and its direct copies, so similarity cannot chain."""
    linked: dict[int, dict[int, float]] = collections.defaultdict(dict)
    for (one, other), score in verified.items():
        if score:
            linked[one][other] = linked[other][one] = score
    stars, taken = [], set[int]()
    for centre in sorted(numbers, key=lambda number: -len(linked[number])):
        if centre in taken:
            continue
        star, tried, waiting = {centre: 1.0}, {centre}, list(linked[centre])
        while waiting:  # A copy's copies are worth comparing with the centre too.
            if (other := waiting.pop()) in tried or other in taken:
                continue
            tried.add(other)
            likeness = verified.get((centre, other), verified.get((other, centre)))
            if likeness is None:
                likeness = verified[centre, other] = compare((centre, other))
            if likeness:
                star[other] = likeness
                waiting += linked[other]
        # Filled-in forms all look alike. Leave out a member that is clearly more like
        # an image outside the group.
        for member in [x for x in star if x != centre]:
            most_similar = max(linked[member], key=linked[member].__getitem__)
            free = most_similar not in star and most_similar not in taken
            if (
                free
                and linked[member][most_similar] > star[member] + _CLEARLY_MORE_SIMILAR
            ):
                del star[member]
        taken |= star.keys()
        stars.append(star)
    return stars
