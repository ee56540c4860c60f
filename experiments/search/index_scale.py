"""The index's speed and memory, and its approximate search among a million signatures.

Usage: python -m experiments.search.index_scale \\
    --photos=CALTECH101 --small=DIR --workdir=DIR

--small holds 70,000 images, such as those that experiments.scale writes.
"""

import json
import shutil
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

import bvwc_jax
from bvwc_jax import mains
from bvwc_jax.retrieval import signature_search as search
from bvwc_jax.retrieval.catalogue import FILE, Catalogue, Entry
from experiments import machine, tables
from experiments.timing import timed

FLAGS = flags.FlagValues()
_PHOTOS = flags.DEFINE_string("photos", None, "Class folders of photos.", FLAGS)
_SMALL = flags.DEFINE_string("small", None, "A folder of many images.", FLAGS)
_WORKDIR = flags.DEFINE_string(
    "workdir", None, "For indexes, and index_scale.json.", FLAGS
)
_COUNT = flags.DEFINE_integer("signatures", 1_000_000, "To search.", flag_values=FLAGS)
_PARTS = flags.DEFINE_list(
    "parts", "speed,memory,build,search,duplicates", "Which to run.", FLAGS
)

_QUERIES = 100
_BLOCK = 10_000
_FOR_DUPLICATES = 40_000


def _command(*words: object) -> dict[str, float]:
    started = time.perf_counter()
    _, peak = machine.run_measured([sys.executable, "-m", "bvwc_jax", *map(str, words)])
    return {"seconds": round(time.perf_counter() - started, 1), "peak_gb": peak}


def _speed(folder: Path) -> dict[str, Any]:
    """Whole commands. The index's includes learning its vocabulary."""
    photos, model = str(_PHOTOS.value), folder / "bvwc.npz"
    dataset = bvwc_jax.read_dataset(photos)
    few = dataset.select(np.flatnonzero(dataset.labels < 4)[::10])
    folder.mkdir(parents=True, exist_ok=True)
    bvwc_jax.fit(few.images, few.labels, config="bvwc").save(model)
    row: dict[str, Any] = {"images": len(dataset)}
    row["encode"] = _command(
        "encode", f"--model={model}", photos, f"--output={folder}/f.npz"
    )
    (folder / "f.npz").unlink()
    shutil.rmtree(folder / "photos", ignore_errors=True)
    return row | {"index": _command("index", f"--index={folder}/photos", photos)}


def _memory(folder: Path) -> dict[str, Any]:
    """A tenth of the images, and all. They are not enlarged, to save time."""
    images, row = bvwc_jax.list_images(str(_SMALL.value)), {}
    for count in (len(images) // 10, len(images)):
        shutil.rmtree(own := folder / f"small{count}", ignore_errors=True)
        (own / "images").mkdir(parents=True)
        for number, image in enumerate(images[:count]):
            (own / f"images/{number}{image.suffix}").symlink_to(image.resolve())
        row[str(count)] = _command(
            "index",
            f"--index={own}/index",
            own / "images",
            "--config.image.min_side=0",
            "--config.image.max_side=64",
        )
    return row


def _duplicates(folder: Path) -> dict[str, Any]:
    """The photos, and as many small images as make 40,000."""
    photos = bvwc_jax.list_images(str(_PHOTOS.value))
    images = [*photos, *bvwc_jax.list_images(str(_SMALL.value))][:_FOR_DUPLICATES]
    shutil.rmtree(own := folder / "duplicates", ignore_errors=True)
    own.mkdir(parents=True)
    for number, image in enumerate(images):
        shutil.copyfile(image, own / f"{number}{image.suffix}")
    run = _command("duplicates", own, f"--output={folder}/duplicates.csv")
    return run | {"images": len(images), "photos": len(photos)}


def _real(folder: Path) -> np.ndarray:
    rows = [x for _, x in Catalogue(folder / "photos" / FILE).blocks()]
    return np.random.default_rng(0).permutation(np.concatenate(rows))


def _build(folder: Path) -> dict[str, Any]:
    """Each takes half its bits from one photo, and a quarter from each of two more."""
    real, rng = _real(folder)[_QUERIES:], np.random.default_rng(1)
    (folder / FILE).unlink(missing_ok=True)
    catalogue = Catalogue(folder / FILE, create=True)
    with catalogue.transaction(writes=True):
        catalogue.note(images=0)
        for start in range(0, _COUNT.value, _BLOCK):
            first, second, third = real[rng.integers(len(real), size=(3, _BLOCK))]
            half, other = rng.integers(256, size=(2, *first.shape), dtype=np.uint8)
            mixed = first & half | ~half & (second & other | third & ~other)
            keys = [b"%d" % (start + row) for row in range(_BLOCK)]
            catalogue.put(
                [
                    Entry(k, "", k, 0, 0, x.tobytes())
                    for k, x in zip(keys, mixed, strict=True)
                ]
            )
    return {"seconds": round(timed(lambda: search.update_lists(catalogue, 1))[0])}


def _search(folder: Path) -> dict[str, Any]:
    """Real photos that no signature was made of. Run it alone, for its peak memory."""
    queries, catalogue = _real(folder)[:_QUERIES], Catalogue(folder / FILE)
    together, wanted = timed(lambda: search.scan(catalogue, queries, 10))
    # A query is looked for in four turns.
    exact = [
        timed(partial(search.scan, catalogue, x, 60))[0]
        for x in np.split(queries[:20], 5)
    ]
    opening, lists = timed(lambda: search.InvertedLists.read(catalogue))
    runs = [timed(partial(lists.search, catalogue, x[None], 10)) for x in queries]
    hits = [
        np.isin(x.numbers, y).mean()
        for (_, x), y in zip(runs, wanted.numbers, strict=True)
    ]
    row = {
        "signatures": catalogue.about["images"],
        "recall": round(float(np.mean(hits)), 3),
        "approximate_ms": round(1000 * float(np.median([x for x, _ in runs])), 1),
        "exact_ms": round(1000 * float(np.median(exact))),
        "exact_in_a_batch_ms": round(1000 * together / _QUERIES),
        "opening_seconds": round(opening, 1),
        "peak_gb": machine.peak_gigabytes(),
    }
    import faiss

    flat = faiss.IndexBinaryFlat(8 * queries.shape[1])
    for _, rows in catalogue.blocks():
        flat.add(rows)
    held = [timed(partial(flat.search, x, 60))[0] for x in np.split(queries[:20], 5)]
    return row | {"exact_in_memory_ms": round(1000 * float(np.median(held)))}


def main(_: mains.Arguments) -> None:
    """Runs the parts, and adds them to the results."""
    folder = Path(mains.require(_WORKDIR)[0]).resolve()
    path = folder / "index_scale.json"
    parts = {
        "speed": _speed,
        "memory": _memory,
        "build": _build,
        "search": _search,
        "duplicates": _duplicates,
    }
    for name in _PARTS.value:
        row = parts[name](folder)
        results = json.loads(path.read_text()) if path.exists() else {}
        mains.write_json(path, results | {name: row, "machine": machine.describe()})
    print(tables.index_table(json.loads(path.read_text())))


if __name__ == "__main__":
    mains.run(main, FLAGS, __doc__)
