"""Which images of a group may go, and which one is the original."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bvwc_jax.copies.closeup import Closeup
from bvwc_jax.copies.containment import is_contained
from bvwc_jax.copies.geometry import Scene, frame_to_frame
from bvwc_jax.copies.laying import Pair, lay
from bvwc_jax.copies.likeness import likeness
from bvwc_jax.copies.originals import first_is_better, is_degraded

# An image is compared closely with so many of those that are kept, the most alike.
_TRIED = 3
_CLOSEUPS = 1 + _TRIED
_MOST_TURNS = 12


class Verdict(NamedTuple):
    """Whether the first of two is the `better`, and whether the worse `may_go`."""

    better: bool
    may_go: bool


def originals_of(
    numbers: Sequence[int],
    scene_of: Callable[[int], Scene | None],
    read: Callable[[int], Closeup | None],
) -> dict[int, int]:
    """For each image the kept one that stands for it, or itself. The best is first.

    One that may go has been compared with that very image, and not by way of others.
    """
    if len(numbers) == 1:
        return {numbers[0]: numbers[0]}
    scenes = {number: scene_of(number) for number in numbers}
    closeup = functools.lru_cache(_CLOSEUPS)(read)

    @functools.cache
    def compare(first: int, second: int) -> Verdict:
        if not (
            pair := _laid(
                scenes[first], scenes[second], closeup(first), closeup(second)
            )
        ):
            return Verdict(True, False)
        good, worse = pair if (better := first_is_better(pair)) else pair[::-1]
        return Verdict(better, is_contained(worse, is_degraded(worse, good)))

    def misfit(first: int, second: int) -> float:
        ours, theirs = scenes[first], scenes[second]
        return -frame_to_frame(ours, theirs)[1] if ours and theirs else 1

    kept, waiting = dict[int, list[int]](), list(numbers)[::-1]
    turns = collections.Counter[int]()
    while waiting:
        new, copies = waiting.pop(), list[int]()
        turns[new] += 1
        # Cues can run in a circle, and then the image is simply kept.
        tried = _TRIED if turns[new] <= _MOST_TURNS else 0
        for old in sorted(kept, key=functools.partial(misfit, new))[:tried]:
            better, may_go = compare(old, new)
            if may_go and better:
                kept[old].append(new)
                waiting += copies
                break
            if may_go:
                waiting += kept.pop(old)
                copies.append(old)
        else:
            kept[new] = copies
    best = functools.reduce(lambda x, y: x if compare(x, y).better else y, kept)
    for other in kept.keys() - {best}:  # It may have come before the best did.
        moved = [x for x in kept[other] if all(compare(best, x))]
        kept[best] += moved
        kept[other] = [x for x in kept[other] if x not in moved]
    order = [best, *(number for number in kept if number != best)]
    return {x: number for number in order for x in (number, *kept[number])}


def _laid(
    ours: Scene | None,
    theirs: Scene | None,
    first: Closeup | None,
    second: Closeup | None,
) -> Pair | None:
    like = ours and theirs and likeness(ours, theirs)
    return lay(first, second, like) if like and first and second else None
