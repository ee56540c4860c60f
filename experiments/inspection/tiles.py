"""The magnetic tiles of Huang, Qiu and Yuan, with the exposures of a tile known."""

import itertools
import re
from pathlib import Path

import numpy as np

from bvwc_jax import Dataset, InputError

GOOD = "Free"

_NAME = re.compile(r"exp(\d)_num_(\d+)\.jpg")
# Shots are numbered in the order taken. Those of a tile follow closely, each with a
# higher exposure, except among the first numbers.
_LONGEST_PAUSE, _FIRST_ORDERED, _MOST_SHOTS = 250, 1100, 7


def read_tiles(root: str) -> Dataset:
    """The photos of MT_KIND/Imgs, each with its tile as its group."""
    shots = sorted(
        (int(found[2]), int(found[1]), path)
        for path in Path(root).expanduser().glob("MT_*/Imgs/*.jpg")
        if (found := _NAME.fullmatch(path.name))
    )
    if not shots:
        raise InputError(f"{root} has no files like MT_Free/Imgs/exp1_num_1.jpg.")
    numbers, exposures, paths = zip(*shots, strict=True)
    restarts = (np.diff(exposures) <= 0) & (np.array(numbers[1:]) > _FIRST_ORDERED)
    tiles = np.r_[0, np.cumsum(restarts | (np.diff(numbers) > _LONGEST_PAUSE))]
    kinds = [path.parts[-3].removeprefix("MT_") for path in paths]
    whole = Dataset.from_labels(paths, kinds, tiles.tolist())
    # A run that is too long, or of two kinds, is not one tile.
    runs = [list(x) for _, x in itertools.groupby(range(len(paths)), tiles.__getitem__)]
    sure = [
        x for x in runs if len(x) <= _MOST_SHOTS and len({kinds[i] for i in x}) == 1
    ]
    return whole.select([row for run in sure for row in run])


def split_tiles(tiles: Dataset, seed: int, shots: int = 3) -> tuple[Dataset, Dataset]:
    """Two thirds of each kind's tiles train, and the rest test, by a few shots each."""
    rng, groups = np.random.default_rng(seed), np.array(tiles.groups)
    sides: tuple[list[int], list[int]] = [], []
    for kind in range(len(tiles.classes)):
        for turn, tile in enumerate(
            rng.permutation(np.unique(groups[tiles.labels == kind]))
        ):
            sides[turn % 3 == 0].extend(
                rng.permutation(np.flatnonzero(groups == tile))[:shots]
            )
    return tiles.select(sides[0]), tiles.select(sides[1])
