"""Finds test images that are copies or near-duplicates of training images."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from bvwc_jax.copies.image_groups import Finder
from bvwc_jax.copies.near_duplicates import (
    Queries,
    beyond_alignment,
    near_pairs,
    tilted_pairs,
)
from bvwc_jax.copies.signatures import ResizedAgain, SignatureEncoder
from bvwc_jax.core.errors import plural, some
from bvwc_jax.core.types import JsonObject
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.host.files import read_arrays
from bvwc_jax.host.progress import log
from bvwc_jax.images.loading import ImageSource, name_of
from bvwc_jax.model.model import Model
from bvwc_jax.runtime.image_validation import ImageValidator, Scan

# Maps each image that has a near-duplicate to that one's name. It is None if the model
# has no signatures.
NearDuplicateNames = dict[int, str] | None


def trained_on(model: Model, dataset: Dataset, scanned: Scan) -> np.ndarray:
    """[n] whether each of the scanned images was among the training images."""
    hash_lists, encoder = [scanned.hashes], model.encoder
    if model.record.hashed_in_full:
        preprocessing = encoder.preprocessing._replace(quick=False)
        again = ImageValidator(
            dataset.images, preprocessing, encoder.runtime, hashed=True
        )
        hash_lists.append(again.survey(skip_unreadable=False).hashes)
    unseen = map(model.training_hashes.isdisjoint, zip(*hash_lists, strict=True))
    return ~np.array(list(unseen))


def look_up(model: Model, scanned: Scan) -> tuple[NearDuplicateNames, Finder | None]:
    """Finds each test image's near-duplicate among the training images.

    It also returns a `Finder` for near-duplicates among the test images themselves.
    """
    if not (content := model.record.provenance.get("signatures")):
        return None, None
    arrays, runtime = read_arrays(io.BytesIO(content)), model.encoder.runtime
    preprocessing = model.encoder.preprocessing
    known = arrays.get("rows"), arrays.get("prints")
    signature_encoder = (
        SignatureEncoder.from_parts(arrays) if "rows" in arrays else None
    )

    def sign(images: Sequence[ImageSource]) -> Any:
        if signature_encoder is None:
            return None
        reframed = ResizedAgain(
            images, preprocessing, signature_encoder.encoder.preprocessing, runtime
        )
        return signature_encoder.of_views(reframed, runtime)

    signatures = None if (views := sign(scanned.images)) is None else views[:, 0]
    detail_hashes, blank = np.array(scanned.detail_hashes), np.array(scanned.blank)
    queries = Queries(
        scanned.images, preprocessing, runtime, detail_hashes, blank, views
    )
    pairs = near_pairs(queries, *known)
    if known[1] is not None:  # Without hashes, a further candidate cannot be proved.
        rest = np.setdiff1d(np.arange(len(detail_hashes)), pairs[:, 0].astype(int))
        tilted = tilted_pairs(queries.select(rest), sign, *known)
        tilted[:, 0] = rest[tilted[:, 0].astype(int)]
        pairs = np.vstack([pairs, tilted])
        pairs = pairs[np.argsort(pairs[:, 0], kind="stable")]
    if model.normal_only:  # Its good parts are meant to look alike.
        pairs = beyond_alignment(queries, pairs, arrays.get("prints"))
    near_duplicates = closest_names(pairs, arrays["names"])
    return near_duplicates, lambda rows: near_pairs(
        queries.select(rows), signatures, detail_hashes
    )


def closest_names(pairs: np.ndarray, names: Any) -> dict[int, str]:
    """Maps each image that has pairs to the name of its most similar partner."""
    rising = pairs[np.argsort(pairs[:, 2]), :2].astype(int).tolist()
    return {row: str(names[other]) for row, other in rising}


def named(
    dataset: Dataset, near_duplicates: NearDuplicateNames, shared: list[str]
) -> JsonObject:
    """Returns the entries of metrics.json on leaks, and warns of each kind."""
    listed = sorted((near_duplicates or {}).items())
    pairs = [[name_of(dataset.images[row], row), partner] for row, partner in listed]
    if pairs:
        log.warning(
            "A leak: %s of %s have a near-duplicate among the training images, which "
            "inflates the score: %s",
            f"{len(pairs):,}",
            plural(len(dataset), "test image"),
            some(" ≈ ".join(pair) for pair in pairs),
        )
    if shared:
        log.warning(
            "A leak: test and training images share %s, which inflates the score: %s",
            plural(len(shared), "group"),
            some(shared, 10),
        )
    return {
        "near_duplicates": len(pairs),
        "near_duplicates_checked": near_duplicates is not None,
        "near_duplicate_pairs": pairs,
        "shared_groups": shared,
    }
