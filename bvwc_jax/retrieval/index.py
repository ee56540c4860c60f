"""`Index`, which finds the stored images that are most like a query."""

import functools
import itertools
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.copies import geometry
from bvwc_jax.copies.scenes import read_scene, scene_reader
from bvwc_jax.copies.signatures import PARTS, Signing
from bvwc_jax.copies.signer import cosines
from bvwc_jax.core.errors import require
from bvwc_jax.data.inputs import read_input
from bvwc_jax.data.walk import Images, list_images
from bvwc_jax.host.extras import require_search
from bvwc_jax.host.files import PathLike, as_path, real_path
from bvwc_jax.host.progress import progress
from bvwc_jax.retrieval import lists, queries
from bvwc_jax.retrieval.catalogue import FILE, Catalogue, Entry, stacked
from bvwc_jax.retrieval.collection import Name, name_of_key, source_of
from bvwc_jax.retrieval.moving import Whereabouts
from bvwc_jax.retrieval.updating import Update
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.plan import encode_images
from bvwc_jax.storage.encoder import scan_for

VERIFIED = 30

_QUERIES_AT_ONCE = 128
# Among many wrong images, one of three more views will be a little more alike by luck.
_TURNED_GAIN = 0.9
# Chance gives this many keypoints that agree. With this many more, half is gained.
_CHANCE_INLIERS, _TELLING_INLIERS = 6, 12
_SCENE_SIDE, _VIEWPOINT_TOLERANCE = 320, 6.0


class Hit(NamedTuple):
    """One result.

    Attributes:
      image: Its path. For an array, its name or its place in the list.
      score: About the features' cosine, raised towards 1 by keypoints that agree.
      matches: [n, 2, 2] those keypoints: (x, y) in the query or its region and in the
        image, as shares of the width and the height.
    """

    image: Name
    score: float
    matches: np.ndarray


class Index:
    """Signatures of images. `build_index` and `open_index` make one.

    Attributes:
      encoder: The `Encoder`, whose `config.runtime` says how to use this machine. To
        change that, assign `dataclasses.replace(index.encoder, config=changes)` to it.
      last_update: If it was just built or updated, what that did.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        folder: Path,
        held: Mapping[bytes, Any] | None = None,
        last_update: Update | None = None,
    ) -> None:
        self._catalogue, self._folder, self._held = catalogue, folder, held or {}
        self.last_update, self._lock = last_update, threading.Lock()
        self._about: dict[str, Any] = {}
        self._lists: lists.Lists | None = None
        with catalogue.transaction():
            self._refresh()

    def __len__(self) -> int:
        with self._lock, self._catalogue.transaction():
            return self._catalogue.about["images"]

    def __repr__(self) -> str:
        return f"Index({len(self):,} images; {self.encoder.summary})"

    def _refresh(self) -> None:
        """Reloads whatever another process has changed in the file."""
        about, before = self._catalogue.about, self._about
        require(about, f"The index {self._folder} has no images yet.")
        if about["vocabulary"] != before.get("vocabulary"):
            self.encoder, self._signer = read_signing(self._catalogue)
        if any(about.get(k) != before.get(k) for k in ("vocabulary", "listed")):
            self._lists = lists.Lists.read(self._catalogue)
        if any(about.get(k) != before.get(k) for k in ("vocabulary", "base")):
            self._places = Whereabouts(self._catalogue, self._folder)
        self._about = about

    @property
    def excluded(self) -> dict[Name, list[str]]:
        """The globs that it leaves out, by the folder that they were given for."""
        with self._lock, self._catalogue.transaction():
            self._refresh()
            roots = self._places.roots().items()
        return {
            name_of_key(os.fsencode(x), self._places.base): own
            for x, own in roots
            if own
        }

    def source(self, image: Name) -> Any:
        """The file or the array of a result. None for an array that is not at hand."""
        if isinstance(image, Path):
            return image
        named = {
            name_of_key(key, self._places.base): x for key, x in self._held.items()
        }
        return named.get(image)

    def search(
        self,
        images: Images,
        *,
        top: int = 10,
        region: Sequence[float] | None = None,
        verify: int = VERIFIED,
        exact: bool = False,
    ) -> list[list[Hit]]:
        """Finds the images that are most like each query.

        Args:
          images: What `Model.encode` takes.
          top: How many for each query.
          region: Look only for this (left, top, width, height) of each, in its pixels.
          verify: Rerank this many by matching keypoints, which reads their files.
          exact: Compare with every image, even in a large index.

        Returns:
          For each query its results, best first: `image`, `score` and `matches`.
        """
        require(top > 0 and verify >= 0, "top must be above 0, and verify 0 or more.")
        if region is not None:
            require(len(region) == 4, "A region is left,top,width,height.")
            pixels = not self.encoder.framing.precomputed
            require(pixels, "A region needs an encoder of pixels.")
        sources, results = list_images(images), []
        scan_for(self.encoder, sources)
        with self._lock:
            for start in range(0, len(sources), _QUERIES_AT_ONCE):
                chunk = sources[start : start + _QUERIES_AT_ONCE]
                with self._catalogue.transaction():
                    self._refresh()
                    forms = [self._forms(source, region) for source in chunk]
                    ranked = self._ranked(forms, max(top, verify), exact)
                verified = self._verified(forms, ranked, verify)
                results += [hits[:top] for hits in verified]
        return results

    def _forms(self, source: Any, region: Sequence[float] | None) -> "_Forms":
        framing, runtime = self.encoder.framing, self.encoder.runtime
        picture = read_input(source, framing, runtime)
        if region is None:
            pictures = queries.turns_of(picture)
            return _Forms(source, pictures, [1, *[_TURNED_GAIN] * (len(pictures) - 1)])
        part = queries.region_of(source, picture.size, region, framing, runtime)
        pictures = queries.scales_of(part, max(region[2:]) / max(picture.size), framing)
        return _Forms(part, pictures, [1] * len(pictures))

    def _ranked(
        self, forms: list["_Forms"], count: int, exact: bool
    ) -> list[list[tuple[Entry, float]]]:
        """The best of each query by signature alone, in any of its forms."""
        pictures = [picture for each in forms for picture in each.pictures]
        features = encode_images(pictures, self.encoder, self.encoder.runtime)
        turned = np.array([self._signer.turned(feature) for feature in features])
        search = lists.scan if exact or not self._lists else self._lists.search
        wanted = max(1, min(2 * count, self._about["images"]))
        found = search(self._catalogue, np.packbits(turned > 0, axis=1), wanted).numbers
        ends, ranked = np.cumsum([len(each.gains) for each in forms])[:-1], []
        for each, own, numbers in zip(
            forms, np.split(turned, ends), np.split(found, ends), strict=True
        ):
            entries = list(self._catalogue.entries(np.unique(numbers)).values())
            blocks = (
                stacked(entries[i : i + 256]) for i in range(0, len(entries), 256)
            )
            parts = [(cosines(own, rows).T * each.gains).max(1) for rows in blocks]
            pairs = zip(entries, map(float, itertools.chain(*parts)), strict=True)
            ranked.append(sorted(pairs, key=lambda pair: -pair[1])[:count])
        return ranked

    def _verified(
        self, forms: list["_Forms"], ranked: list[list[tuple[Entry, float]]], count: int
    ) -> Iterator[list[Hit]]:
        framing, runtime = self.encoder.framing, self.encoder.runtime
        source = functools.partial(source_of, base=self._places.base, held=self._held)
        scene_of = scene_reader(source, _SCENE_SIDE, framing, runtime)

        def hits_of(
            query: "_Forms", candidates: list[tuple[Entry, float]]
        ) -> list[Hit]:
            scene = count and read_scene(query.source, _SCENE_SIDE, framing, runtime)
            hits = []
            for rank, (entry, score) in enumerate(candidates):
                key = self._places.key(entry.key)
                other = scene and rank < count and scene_of(key)
                matches = _matches(scene, other)
                telling = max(len(matches) - _CHANCE_INLIERS, 0)
                score += (1 - score) * telling / (telling + _TELLING_INLIERS)
                hits.append(Hit(name_of_key(key, self._places.base), score, matches))
            return sorted(hits, key=lambda hit: -hit.score)

        with parallel.one_blas_thread():
            pairs = zip(forms, ranked, strict=True)
            done = parallel.thread_map(lambda x: hits_of(*x), pairs, runtime.threads)
            yield from progress(done, "Verifying", len(forms))


class _Forms(NamedTuple):
    """The pictures that stand for one query, and the weight of each one's score."""

    source: Any
    pictures: list[Any]
    gains: list[float]


def _matches(query: Any, other: Any) -> np.ndarray:
    tolerance = _VIEWPOINT_TOLERANCE
    aligned = query and other and geometry.align(query, other, tolerance=tolerance)
    if not aligned or len(aligned.pairs) <= _CHANCE_INLIERS:
        return np.empty((0, 2, 2))
    return (aligned.pairs + 0.5) / [query.pixels.shape[::-1], other.pixels.shape[::-1]]


def read_signing(catalogue: Catalogue) -> Signing:
    """A catalogue's encoder, and what makes signatures of its features."""
    parts = {name: catalogue.part(name) for name in PARTS}
    catalogue.check(all(parts.values()), "its encoder is missing")
    return Signing.from_parts(parts)


def open_index(path: PathLike) -> Index:
    """Returns the `Index` in a folder, to search it. It follows any later update."""
    require_search()
    require(as_path(path).exists(), f"There is no index {path}. bvwc index makes one.")
    file = as_path(path) / FILE
    require(file.is_file(), f"{path} is not an index: it has no {FILE}.")
    return Index(Catalogue(file), real_path(path))
