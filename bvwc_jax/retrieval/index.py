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
from bvwc_jax.copies.keypoint_images import keypoint_image_reader, read_keypoint_image
from bvwc_jax.copies.signatures import PARTS, SignatureEncoder
from bvwc_jax.copies.simhash import cosines
from bvwc_jax.core.errors import require
from bvwc_jax.datasets.listing import Images, list_images
from bvwc_jax.host.extras import require_search
from bvwc_jax.host.files import PathLike, as_path, real_path
from bvwc_jax.host.progress import progress
from bvwc_jax.images.encoder_input import read_input
from bvwc_jax.images.loading import ImageSource
from bvwc_jax.model.encoder import Encoder, scan_for, with_runtime
from bvwc_jax.retrieval import queries, signature_search
from bvwc_jax.retrieval.catalogue import FILE, Catalogue, Entry, stacked
from bvwc_jax.retrieval.collection import Name, name_of_key, source_of
from bvwc_jax.retrieval.relocation import Relocation
from bvwc_jax.retrieval.updating import Update
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.plan import encode_images

VERIFIED = 30

_QUERIES_AT_ONCE = 128
# Scores of turned queries are scaled by this, since three more views give a wrong image
# more chances to match by luck.
_TURNED_GAIN = 0.9
# Chance alone gives the first number of inliers. With the second number more, a score
# rises halfway to 1.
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
    """A searchable collection of images. `build_index` and `open_index` make one.

    Attributes:
      encoder: The `Encoder`, whose `config.runtime` says how to use this machine. To
        change that, assign `dataclasses.replace(index.encoder, config=changes)` to it.
      last_update: If it was just built or updated, what that did.

    Examples:
      >>> index = bv.build_index("photos", "my_index")
      >>> (hits,) = index.search("photos/dots/00.png", top=3)
      >>> hits[0].image.as_posix()
      'photos/dots/00.png'
    """

    encoder: Encoder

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
        self._lists: signature_search.InvertedLists | None = None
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
            encoder, self._simhash = read_signature_encoder(self._catalogue)
            runtime = self.encoder.runtime if before else encoder.runtime
            self.encoder = with_runtime(encoder, runtime)
        if any(
            about.get(name) != before.get(name) for name in ("vocabulary", "listed")
        ):
            self._lists = signature_search.InvertedLists.read(self._catalogue)
        if any(about.get(name) != before.get(name) for name in ("vocabulary", "base")):
            self._places = Relocation(self._catalogue, self._folder)
        self._about = about

    @property
    def excluded(self) -> dict[Name, list[str]]:
        """The globs that it leaves out, by the folder that they were given for."""
        with self._lock, self._catalogue.transaction():
            self._refresh()
            roots = self._places.roots().items()
        return {
            name_of_key(os.fsencode(x), self._places.base): globs
            for x, globs in roots
            if globs
        }

    def source(self, image: Name) -> ImageSource | None:
        """Returns a result's file or array, or None for an array that was not given."""
        if isinstance(image, Path):
            return image
        named = {
            name_of_key(key, self._places.base): value
            for key, value in self._held.items()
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
            pixels = not self.encoder.preprocessing.precomputed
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

    def _forms(self, source: Any, region: Sequence[float] | None) -> "_QueryVersions":
        preprocessing, runtime = self.encoder.preprocessing, self.encoder.runtime
        picture = read_input(source, preprocessing, runtime)
        if region is None:
            pictures = queries.turns_of(picture)
            return _QueryVersions(
                source, pictures, [1, *[_TURNED_GAIN] * (len(pictures) - 1)]
            )
        part = queries.region_of(source, picture.size, region, preprocessing, runtime)
        pictures = queries.scales_of(
            part, max(region[2:]) / max(picture.size), preprocessing
        )
        return _QueryVersions(part, pictures, [1] * len(pictures))

    def _ranked(
        self, forms: list["_QueryVersions"], count: int, exact: bool
    ) -> list[list[tuple[Entry, float]]]:
        """The best of each query by signature alone, in any of its forms."""
        pictures = [picture for form in forms for picture in form.pictures]
        features = encode_images(pictures, self.encoder, self.encoder.runtime)
        turned = np.array([self._simhash.turned(feature) for feature in features])
        search = (
            signature_search.scan if exact or not self._lists else self._lists.search
        )
        wanted = max(1, min(2 * count, self._about["images"]))
        found = search(self._catalogue, np.packbits(turned > 0, axis=1), wanted).numbers
        ends, ranked = np.cumsum([len(form.gains) for form in forms])[:-1], []
        for query, rotated, numbers in zip(
            forms, np.split(turned, ends), np.split(found, ends), strict=True
        ):
            entries = list(self._catalogue.entries(np.unique(numbers)).values())
            blocks = (
                stacked(entries[i : i + 256]) for i in range(0, len(entries), 256)
            )
            parts = [(cosines(rotated, rows).T * query.gains).max(1) for rows in blocks]
            pairs = zip(entries, map(float, itertools.chain(*parts)), strict=True)
            ranked.append(sorted(pairs, key=lambda pair: -pair[1])[:count])
        return ranked

    def _verified(
        self,
        forms: list["_QueryVersions"],
        ranked: list[list[tuple[Entry, float]]],
        count: int,
    ) -> Iterator[list[Hit]]:
        preprocessing, runtime = self.encoder.preprocessing, self.encoder.runtime
        source = functools.partial(source_of, base=self._places.base, held=self._held)
        scene_of = keypoint_image_reader(source, _SCENE_SIDE, preprocessing, runtime)

        def hits_of(
            query: "_QueryVersions", candidates: list[tuple[Entry, float]]
        ) -> list[Hit]:
            scene = count and read_keypoint_image(
                query.source, _SCENE_SIDE, preprocessing, runtime
            )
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


class _QueryVersions(NamedTuple):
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


def read_signature_encoder(catalogue: Catalogue) -> SignatureEncoder:
    """A catalogue's encoder, and what makes signatures of its features."""
    parts = {name: catalogue.part(name) for name in PARTS}
    catalogue.check(all(parts.values()), "its encoder is missing")
    return SignatureEncoder.from_parts(parts)


def open_index(path: PathLike) -> Index:
    """Opens an index for searching. The result follows any later update.

    Args:
      path: The index's folder.

    Returns:
      The `Index`.

    Examples:
      >>> _ = bv.build_index("photos", "my_index")
      >>> len(bv.open_index("my_index").search("new/leaf.jpg", top=3)[0])
      3
    """
    require_search()
    require(as_path(path).exists(), f"There is no index {path}. bvwc index makes one.")
    file = as_path(path) / FILE
    require(file.is_file(), f"{path} is not an index: it has no {FILE}.")
    return Index(Catalogue(file), real_path(path))
