"""Recall and accuracy against time: shortlists beside faiss's IVF and HNSW.

    python -m experiments.speed.approximate --data=CALTECH101 --workdir=DIR

A classifier is trained on exact codes. Each search then codes the test images. Run it
on an idle machine. It writes DIR/approximate.json, and skips the sizes that it holds.
"""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from absl import flags

import bvwc_jax as bv
from bvwc_jax import mains
from experiments import log, machine
from experiments.timing import timed
from third_party import faiss_peer

FLAGS = flags.FlagValues()
_DATA = flags.DEFINE_string("data", None, "Caltech-101's folder.", FLAGS)
_WORKDIR = flags.DEFINE_string("workdir", None, "For the results.", FLAGS)

_SHORTLISTS = {2048: (64, 128, 256, 512), 65_536: (256, 512, 1024, 2048, 4096)}
_SEED, _PER_CLASS, _NEIGHBORS, _SIDE, _SAMPLES = 0, 10, 5, 300, 200_000
_describe = jax.jit(functools.partial(bv.dense_hog, patch_sizes=(24,), stride=12))


class _Images(NamedTuple):
    """Every image's padded patches and size, and all their real descriptors."""

    patches: bv.Patches
    sizes: np.ndarray
    points: np.ndarray

    @classmethod
    def of(cls, dataset: bv.Dataset) -> "_Images":
        described = []
        for pixels in map(bv.read_image, dataset.images):
            padded = np.pad(pixels, [(0, _SIDE - side) for side in pixels.shape])
            size = np.array(pixels.shape, np.int32)
            described.append((_describe(padded, size=size), size))
        patches, sizes = jax.tree.map(lambda *x: np.stack(x), *described)
        return cls(patches, sizes, patches.descriptors[patches.mask])

    def features(self, words: Any, nearest: Any) -> jax.Array:
        """Under the real descriptors' [n, k] nearest words."""
        indices = np.zeros((*self.patches.mask.shape, _NEIGHBORS), np.int32)
        indices[self.patches.mask] = np.maximum(nearest, 0)  # IVF gives -1 for none.
        return _features(words, (self.patches, self.sizes, indices))


@jax.jit
def _features(words: jax.Array, images: Any) -> jax.Array:
    def feature(image: Any) -> jax.Array:
        (points, positions, _, mask), size, indices = image
        codes = bv.soft_assignment(points, words, indices=indices)
        return bv.spatial_pyramid(
            codes, positions, size, len(words), grids=(1, 2), mask=mask
        )

    return jax.lax.map(feature, images)


def _shortlist_searches(training: np.ndarray, words: Any) -> Iterator[Any]:
    sizes = _SHORTLISTS[len(words)]
    lists = bv.fit_shortlists(jax.random.key(_SEED), training, words, max(sizes))
    for size in sizes:
        short = lists._replace(members=lists.members[:, :size])
        search = functools.partial(
            bv.nearest_words_approximate, words=words, shortlists=short, k=_NEIGHBORS
        )
        yield size, lambda points, search=search: search(points).indices


def _in_parts(search: Any, points: np.ndarray) -> np.ndarray:
    return np.concatenate([search(part) for part in np.array_split(points, 8)])


def _compare(size: int, datasets: list[bv.Dataset], images: list[_Images]) -> Any:
    train, test = images
    sample = np.random.default_rng(_SEED).permutation(train.points)[:_SAMPLES]
    words = bv.kmeans(jax.random.key(_SEED), sample, size, iterations=5).words

    def exact(points: np.ndarray) -> Any:
        return bv.nearest_words(points, words, _NEIGHBORS).indices

    svm = bv.fit_svm_dual(
        train.features(words, exact(train.points)), datasets[0].targets
    )
    wanted = _in_parts(exact, test.points)
    methods = {
        "Exact": [(0, exact)],
        "Shortlists": _shortlist_searches(sample, words),
        "faiss IVF": faiss_peer.ivf_searches(sample, np.asarray(words), _NEIGHBORS),
        "faiss HNSW": faiss_peer.hnsw_searches(sample, np.asarray(words), _NEIGHBORS),
    }
    rows = []
    for method, searches in methods.items():
        for setting, search in searches:
            for part in np.array_split(test.points, 8)[::7]:  # Compiles both shapes.
                jax.block_until_ready(search(part))
            seconds, nearest = timed(functools.partial(_in_parts, search, test.points))
            scores = np.asarray(test.features(words, nearest) @ svm.weights + svm.bias)
            metrics = bv.compute_metrics(scores, datasets[1])
            rows.append(
                {
                    "method": method,
                    "setting": setting,
                    "microseconds": round(1e6 * seconds / len(wanted), 3),
                    "recall": round(
                        float((wanted[..., None] == nearest[:, None]).any(2).mean()), 4
                    ),
                    "accuracy": round(100 * metrics["mean_class_accuracy"], 2),
                }
            )
            log.info("%d words: %s", size, rows[-1])
    return {"searches": rows, "descriptors": len(wanted), "machine": machine.describe()}


def main(_: mains.Arguments) -> None:
    """Runs and records."""
    data, workdir = mains.require(_DATA, _WORKDIR)
    path = Path(workdir).expanduser() / "approximate.json"
    results = json.loads(path.read_text("utf-8")) if path.exists() else {}
    dataset = bv.read_benchmark("caltech101", data)
    split = bv.per_class_split(dataset, [_PER_CLASS], _PER_CLASS, _SEED)[_PER_CLASS]
    datasets = list(map(dataset.select, split))
    images = list(map(_Images.of, datasets))
    for size in _SHORTLISTS:
        if str(size) not in results:
            results[str(size)] = _compare(size, datasets, images)
            mains.write_json(path, results)


if __name__ == "__main__":
    mains.run(main, FLAGS, __doc__)
