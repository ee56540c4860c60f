"""Plants edited copies among real photos, and looks for them.

Usage: python -m experiments.search.copies PATH... --workdir=DIR [--develop] [--peers]

A sixth of the photos, by a seeded draw, is for --develop; the others are reported on.
"""

import collections
import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from PIL import Image

import bvwc_jax
from bvwc_jax import mains
from experiments import machine, tables
from experiments.search.edits import EDITS
from experiments.search.lookalikes import plant_lookalikes
from third_party.hash_peers import PEERS

FLAGS = flags.FlagValues()
_WORKDIR = flags.DEFINE_string(
    "workdir", None, "For the copies and copies.json.", FLAGS
)
_EXCLUDE = flags.DEFINE_multi_string("exclude", [], "Globs to leave out.", FLAGS)
_DEVELOP = flags.DEFINE_bool("develop", False, "Use the development photos.", FLAGS)
_PHOTOS = flags.DEFINE_integer(
    "photos", 5000, "At most this many.", 2, flag_values=FLAGS
)
_COPIES = flags.DEFINE_integer("copies", 100, "Of each kind.", 1, flag_values=FLAGS)
_ALIKE = flags.DEFINE_integer(
    "alike", 50, "Bursts, receipts and screenshots.", flag_values=FLAGS
)
_PEERS = flags.DEFINE_bool("peers", False, "Run the perceptual hashes too.", FLAGS)


def plant(
    photos: list[Path], folder: Path, count: int, seed: int
) -> dict[Path, tuple[str, int]]:
    """Writes one copy each of the first photos. Gives its kind and its photo."""
    rng, copies = np.random.default_rng(seed), {}
    folder.mkdir(parents=True, exist_ok=True)
    for row, kind in enumerate(list(EDITS) * count):
        with Image.open(photos[row]) as image:
            copy = EDITS[kind](image.convert("RGB"), rng).convert("RGB")
        copy.save(
            path := folder / f"{kind}_{row}.jpg", quality=int(rng.integers(60, 99))
        )
        # Dates would give the originals away, so half of the copies are the older.
        os.utime(
            path,
            (photos[row].stat().st_mtime + 1000 * (-1) ** (row // len(EDITS)),) * 2,
        )
        copies[path] = kind, row
    return copies


def judge(
    groups: list[list[int]], origins: list[int], kinds: list[str]
) -> dict[str, Any]:
    """`origins` has each image's photo, and `kinds` the edits of the last images."""
    group_of = {row: number for number, group in enumerate(groups) for row in group}
    found: dict[str, list[bool]] = {}
    for row, kind in enumerate(kinds, len(origins) - len(kinds)):
        together = row in group_of and group_of[row] == group_of.get(origins[row])
        found.setdefault(kind, []).append(together)
    mixed = [sorted({origins[row] for row in group}) for group in groups]
    return {
        "found": {kind: round(100 * float(np.mean(x)), 1) for kind, x in found.items()},
        "groups": len(groups),
        "mixed": [photos for photos in mixed if len(photos) > 1],
    }


def judge_verdicts(
    groups: list[list[Any]],
    sources: dict[Path, tuple[str, Path]],
    alike: dict[Path, str],
) -> dict[str, Any]:
    """By kind, the percentage marked as removable, and the originals so marked."""
    rows = {Path(x.image).resolve(): x for group in groups for x in group}
    originals_to_go = 0
    may_go, no_finer = collections.defaultdict(list), collections.defaultdict(list)
    for path, kind in ({x: own[0] for x, own in sources.items()} | alike).items():
        may_go[kind].append(path in rows and not rows[path].keep)
    for path, (kind, photo) in sources.items():
        if _coarseness(path) >= _coarseness(photo):
            no_finer[kind].append(path in rows and not rows[path].keep)
        # A data set can hold one photo twice, so only going for a planted copy counts.
        original: Any = photo in rows and rows[photo].original
        originals_to_go += bool(original) and Path(original).resolve() in sources
    parts = {"may_go": may_go, "may_go_if_no_finer": no_finer}
    shares = {
        name: {kind: round(100 * float(np.mean(x)), 1) for kind, x in part.items()}
        for name, part in parts.items()
    }
    return shares | {"originals_to_go": originals_to_go}


def _coarseness(path: Path) -> int:
    with Image.open(path) as image:
        return sum(getattr(image, "quantization", {0: []})[0])


def main(arguments: mains.Arguments) -> None:
    """Runs every finder on the same files."""
    folder = Path(mains.require(_WORKDIR)[0]).resolve()
    listed = bvwc_jax.list_images(arguments.paths, exclude=_EXCLUDE.value)
    order = np.random.default_rng(0).permutation(len(listed))
    part = np.split(order, [len(order) // 6])[not _DEVELOP.value]
    photos = [Path(listed[row]).resolve() for row in part[: _PHOTOS.value]]
    copies = plant(photos, folder / "copies", _COPIES.value, 100 * _DEVELOP.value)
    images, (kinds, rows) = [*photos, *copies], zip(*copies.values(), strict=True)
    places = {image: row for row, image in enumerate(images)}

    others = [Path(listed[row]) for row in part[::-1][: _ALIKE.value]]
    alike = dict(plant_lookalikes(others, folder / "alike", 1 + 100 * _DEVELOP.value))
    verdicts: dict[str, Any] = {}

    def ours(paths: list[Path]) -> list[list[int]]:
        groups = bvwc_jax.find_duplicates([*paths, *alike]).groups
        sources = {x: (kind, photos[row]) for x, (kind, row) in copies.items()}
        verdicts.update(judge_verdicts(groups, sources, alike))
        gone = (x for group in groups for x in group if not x.keep)
        verdicts["alike_to_go"] = [
            ["/".join(Path(str(x)).parts[-2:]) for x in (own.image, own.original)]
            for own in gone
            if Path(str(own.image)).resolve() in alike
        ]
        found = ([Path(str(x.image)).resolve() for x in group] for group in groups)
        rows = ([places[x] for x in group if x in places] for group in found)
        return [group for group in rows if len(group) > 1]

    finders, results = {"bvwc duplicates": ours} | (PEERS if _PEERS.value else {}), {}
    for name, find in finders.items():
        row = judge(find(images), [*range(len(photos)), *rows], list(kinds))
        row["mixed"] = [
            ["/".join(photos[i].parts[-2:]) for i in itertools.islice(group, 8)]
            for group in row["mixed"]
        ]
        results[name] = row
        whole = {
            "photos": len(photos),
            "finders": results,
            "verdicts": verdicts,
            "machine": machine.describe(),
        }
        mains.write_json(folder / "copies.json", whole)
    print(tables.copies_table(whole), tables.copies_verdicts_table(whole), sep="\n\n")


if __name__ == "__main__":
    mains.run(main, FLAGS, __doc__, takes_paths=True)
