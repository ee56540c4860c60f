"""The loose test of the same picture, which finds near-duplicates and leaks.

Signatures propose candidates, and perceptual hashes confirm them.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.copies import nearest
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.images import perceptual_hash
from bvwc_jax.images.encoder_input import read_input
from bvwc_jax.images.pixels import Picture
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.image_validation import Scan

_CROWD, _LEAST_LEAD, _SURE_COSINE = 20, 0.33, 0.8
# A regular pattern matches other patterns about as well as its own turned and mirrored
# views. So a match must beat those views by this factor, with the threshold kept
# between the other two values.
_LEAD, _ABOVE_CHANCE, _ABOVE_PATTERNS = 1.5, 0.15, 0.27
# Small images of one kind share an outline and have little else, so they have their own
# thresholds.
_SMALL_CANDIDATE, _SMALL_SURE = 0.4, 0.3
# These are in degrees. A signature tolerates about half of the step between them.
_TILTS = (-17, 0, 17)
# Augmentation mostly zooms in, to hide the corners.
_ZOOM = 0.88
_MOST_EDITED, _POOLED = 4, 3
# A copy must match this far along the way from the median match of `_USUAL` images to
# the image's match with itself.
_USUAL, _OF_A_COPY = 9, 0.75
_ALL_BUT_EQUAL = 0.9998


class Queries(NamedTuple):
    """Images whose near-duplicates are wanted.

    Attributes:
      images: As `preprocessing` reads them.
      detail_hashes: The perceptual hash of each.
      blank: Which have no contrast, and so no near-duplicate.
      views: Their signatures in eight views. None for small images.
    """

    images: Sequence[Any]
    preprocessing: Preprocessing
    runtime: Runtime
    detail_hashes: np.ndarray
    blank: np.ndarray
    views: np.ndarray | None

    def select(self, rows: np.ndarray) -> "Queries":
        """Returns the queries at these indices."""
        views = None if self.views is None else self.views[rows]
        selected = self.detail_hashes[rows], self.blank[rows], views
        return Queries(
            [self.images[i] for i in rows], self.preprocessing, self.runtime, *selected
        )


class _Effort(NamedTuple):
    """The margin that a candidate needs, and how many are tried with which edits."""

    lead: float
    tried: int
    edits: perceptual_hash.Edits


_USUAL_EFFORT = _Effort(_LEAST_LEAD, _MOST_EDITED, perceptual_hash.SINGLE_EDITS)
_TILTED_EFFORT = _Effort(0.15, 1, perceptual_hash.JOINT_EDITS)


def near_pairs(
    queries: Queries,
    signatures: Any,
    known_hashes: Any,
    effort: _Effort = _USUAL_EFFORT,
) -> np.ndarray:
    """Finds the queries' near-duplicates among known images.

    Each row of the [m, 3] result has a query, a known image and their similarity.
    Models of format 2 have no perceptual hashes, so their candidates are not confirmed.
    """
    if not len(queries.images):
        return np.empty((0, 3))
    if queries.views is None:
        others, cosines, near = _by_hash(queries.detail_hashes, known_hashes)
    else:
        others, cosines, near = _by_signature(queries.views, signatures, effort.lead)
    near[queries.blank] = False
    pairs = np.column_stack([np.nonzero(near)[0], others[near], cosines[near]])
    pairs = pairs[np.lexsort((-pairs[:, 2], pairs[:, 0]))]
    pairs = pairs[np.sort(np.unique(pairs[:, :2], axis=0, return_index=True)[1])]
    if known_hashes is None or not len(pairs):
        return pairs

    def proved(of_query: np.ndarray) -> np.ndarray:
        candidates = known_hashes[of_query[:, 1].astype(int)]
        return of_query[_proved(queries, int(of_query[0, 0]), candidates, effort)]

    return _for_each_query(proved, pairs, queries)


def tilted_pairs(
    queries: Queries,
    sign: Callable[[Sequence[Any]], np.ndarray],
    signatures: Any,
    known_hashes: Any,
) -> np.ndarray:
    """Like `near_pairs`, after undoing the turn and zoom of a usual augmentation.

    `sign` gives images' signatures in eight views.
    """
    found = [np.empty((0, 3))]
    for angle in _TILTS if len(queries.images) else ():
        images = _Tilted(queries, angle)
        tilted_hashes = np.array(
            [perceptual_hash.hash_of(image.pixels) for image in images]
        )
        views = None if queries.views is None else sign(images)
        tilted = queries._replace(
            images=images, detail_hashes=tilted_hashes, views=views
        )
        found.append(near_pairs(tilted, signatures, known_hashes, _TILTED_EFFORT))
    return np.vstack(found)


@dataclasses.dataclass
class _Tilted(Sequence[Picture]):
    queries: Queries
    degrees: float

    def __len__(self) -> int:
        return len(self.queries.images)

    def __getitem__(self, row: Any) -> Any:
        images, preprocessing, runtime, *_ = self.queries
        pixels = read_input(images[row], preprocessing, runtime).pixels
        edit = _ZOOM, np.radians(self.degrees), float(pixels.mean())
        turned = perceptual_hash.moved(Image.fromarray(pixels), *edit)
        return Picture(np.asarray(turned), size=pixels.shape)


def beyond_alignment(queries: Queries, pairs: np.ndarray, known: Any) -> np.ndarray:
    """Drops pairs that are no more alike than any two parts under one camera."""
    if known is None or not len(pairs):
        return pairs
    others = known[:: -(-len(known) // _USUAL)]

    def kept(of_query: np.ndarray) -> np.ndarray:
        image, candidates = (
            queries.images[row := int(of_query[0, 0])],
            of_query[:, 1].astype(int),
        )
        pixels = read_input(image, queries.preprocessing, queries.runtime).pixels
        compared = np.vstack([queries.detail_hashes[row], known[candidates], others])
        fits = perceptual_hash.fits(pixels, compared).max(1)
        usual = np.median(fits[1 + len(of_query) :])
        least = usual + _OF_A_COPY * (fits[0] - usual)
        return of_query[
            (fits[1 : 1 + len(of_query)] >= least) | (usual < _ABOVE_CHANCE)
        ]

    return _for_each_query(kept, pairs, queries)


def copies_only(
    scan: Scan, preprocessing: Preprocessing, runtime: Runtime
) -> Callable[[np.ndarray], np.ndarray] | None:
    """Returns a filter that applies `beyond_alignment` to pairs of scanned images."""
    if preprocessing.precomputed:
        return None
    hashes = np.array(scan.detail_hashes)
    queries = Queries(
        scan.images, preprocessing, runtime, hashes, np.array(scan.blank), None
    )

    def verify(pairs: np.ndarray) -> np.ndarray:
        pairs = pairs[np.argsort(-pairs[:, 2])]
        firsts = np.unique(pairs[:, :2], axis=0, return_index=True)[1]
        # Where all are copies of one image, none stands out from the others.
        same = (pairs := pairs[firsts])[:, 2] >= _ALL_BUT_EQUAL
        return np.vstack([pairs[same], beyond_alignment(queries, pairs[~same], hashes)])

    return verify


def _for_each_query(
    function: Callable[[np.ndarray], np.ndarray], pairs: np.ndarray, queries: Queries
) -> np.ndarray:
    by_query = np.split(pairs, np.flatnonzero(np.diff(pairs[:, 0])) + 1)
    return np.vstack(
        list(parallel.thread_map(function, by_query, queries.runtime.threads))
    )


def _by_signature(
    views: np.ndarray, rows: np.ndarray, lead: float
) -> tuple[np.ndarray, ...]:
    count = min(min(_CROWD, (len(rows) + 1) // 2) + 1, len(rows))
    others, distances = nearest.in_each_view(views, rows, count, nearest.by_bits)
    bits = 8 * rows.shape[1]
    return others, *nearest.standing_out(distances, bits, _SURE_COSINE, lead)


def _by_hash(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, ...]:
    """Finds candidates by perceptual hash, for images too small for a signature."""

    def coarse(hashes: np.ndarray) -> np.ndarray:
        side, blocks = (
            perceptual_hash.SIDE // _POOLED,
            np.array_split(hashes, -(-len(hashes) // 1024)),
        )
        cells = (
            perceptual_hash.signs_of(block).reshape(-1, side, _POOLED, side, _POOLED)
            for block in blocks
        )
        sums = np.concatenate([cell.sum((2, 4)) for cell in cells])
        return sums / np.linalg.norm(sums, axis=(1, 2), keepdims=True)

    views, rows = perceptual_hash.eight_views(coarse(ours)), coarse(theirs)
    count, flat = min(_MOST_EDITED, len(rows)), rows.reshape(len(rows), -1)
    others, distances = nearest.in_each_view(views, flat, count, nearest.by_product)
    return others, -distances, -distances > _SMALL_CANDIDATE


def _proved(
    queries: Queries, row: int, candidates: np.ndarray, effort: _Effort
) -> np.ndarray:
    """Returns which of a query's candidates match its fine detail."""
    query_hash = queries.detail_hashes[row]
    sure = (candidates == query_hash).all(1)  # Such as the query itself.
    if sure.all():
        return sure
    pixels = read_input(
        queries.images[row], queries.preprocessing, queries.runtime
    ).pixels
    itself, *others = perceptual_hash.fits(pixels, np.vstack([query_hash, candidates]))
    if queries.views is None:
        return sure | (np.max(others, 1) > _SMALL_SURE)
    least = np.clip(_LEAD * itself[1:].max(), _ABOVE_CHANCE, _ABOVE_PATTERNS)
    sure |= np.max(others, 1) > least
    if len(doubtful := np.flatnonzero(~sure)[: effort.tried]):
        fits = perceptual_hash.fits(pixels, candidates[doubtful], effort.edits)
        sure[doubtful] = fits.max(1) > least
    return sure
