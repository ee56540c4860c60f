"""Computes the training images' signatures, to find their near-duplicates.

Folds use them, and the model keeps them to recognise leaks into a test set.
"""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from pathlib import PurePath

import numpy as np

from bvwc_jax.configs.presets import NEAR_DUPLICATES
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.copies.fixed_words import fixed_words
from bvwc_jax.copies.near_duplicates import Queries, near_pairs
from bvwc_jax.copies.signatures import ResizedAgain, SignatureEncoder
from bvwc_jax.copies.simhash import SimHash
from bvwc_jax.datasets.synthetic import dead_leaves
from bvwc_jax.host.files import npz_bytes
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.cache import Arrays
from bvwc_jax.runtime.plan import encode_images
from bvwc_jax.training.training_set import TrainingSet

# With fewer images, synthetic ones are added. Words or a SimHash would fit the few so
# closely that nothing would be left to tell them apart.
LEAST_IMAGES = 40
MEAN_IMAGES = 128
_BITS, _DAMPED, _FEW = 4096, 8, 1000
# Smaller images have too few patches for a signature, and are known by their hashes.
_LEAST_SIDE = 48


def signed(training: TrainingSet, recipe: Recipe) -> TrainingSet:
    """Returns the training set with signatures, if its config and input allow them."""
    if training.preprocessing.precomputed or not recipe.keep.signatures:
        return training
    signatures = _Signatures(training)
    return dataclasses.replace(
        training, near=signatures.near, signatures=signatures.to_bytes
    )


class _Signatures:
    """The signatures of a training set, computed when they are first needed."""

    def __init__(self, training: TrainingSet) -> None:
        self._training, self._runtime = training, training.runtime

    def _features(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yields the features of this host's share of these rows."""
        training, encoder = self._training, fixed_words().encoder
        reading = training.preprocessing, encoder.preprocessing, self._runtime
        return encode_images(
            ResizedAgain(training.share_of(rows), *reading), encoder, self._runtime
        )

    def _signed(
        self, simhash: SimHash, features: Iterable[np.ndarray], views: int
    ) -> np.ndarray:
        """Returns the [n, views, bytes] signatures of features."""

        def sign(feature: np.ndarray) -> np.ndarray:
            return simhash(fixed_words().eight_views(feature)[:views])

        with parallel.one_blas_thread():
            rows = list(map(sign, features))
        return np.array(rows, np.uint8).reshape(-1, views, _BITS // 8)

    def _take(self) -> Arrays:
        training, count = self._training, len(self._training.dataset)
        rng, encoder = np.random.default_rng(training.seed), fixed_words().encoder
        first = np.sort(rng.permutation(count)[:MEAN_IMAGES])
        features = list(self._features(first))
        # Synthetic images keep the mean general when there are few real ones.
        drawn = [dead_leaves(rng) for _ in range(LEAST_IMAGES - count)]
        sample = [
            *parallel.gather_lists(features),
            *encode_images(drawn, encoder, self._runtime),
        ]
        with parallel.one_blas_thread():
            simhash = SimHash.of(np.stack(sample), _BITS, _DAMPED, training.seed)
        share = np.array(parallel.host_share(count), int)
        is_first, views = np.isin(share, first), 8 if count <= _FEW else 1
        signed = np.empty((len(share), views, _BITS // 8), np.uint8)
        signed[is_first] = self._signed(simhash, features, views)
        signed[~is_first] = self._signed(
            simhash, self._features(share[~is_first]), views
        )
        rows = (signed := parallel.gather_rows(signed))[:, 0].copy()
        rows[training.scan.blank] = 0
        parts = SignatureEncoder(encoder, simhash).parts().items()
        arrays = {name: np.frombuffer(x, np.uint8) for name, x in parts}
        # For a small set, all eight views are kept, since the folds will need most of
        # them.
        return arrays | {"rows": rows} | ({"views": signed} if count <= _FEW else {})

    @functools.cached_property
    def _arrays(self) -> Arrays:
        training = self._training
        detail_hashes = {"prints": np.array(training.scan.detail_hashes)}
        if training.scan.statistics.longer_side < _LEAST_SIDE:
            return detail_hashes
        inputs = [training.content, training.preprocessing, NEAR_DUPLICATES]
        return detail_hashes | training.cache.run("signatures", inputs, self._take)

    def near(self, rows: np.ndarray) -> np.ndarray:
        """Finds the near-duplicates of these rows, as a `Finder` does."""
        training, arrays, views = self._training, self._arrays, None
        places = np.flatnonzero(
            np.isin(rows, parallel.host_share(len(training.dataset)))
        )
        if "views" in arrays:
            views = arrays["views"][rows[places]]
        elif "rows" in arrays:
            simhash = SimHash.from_bytes(arrays["signer"].tobytes())
            views = self._signed(simhash, self._features(rows), 8)
        reading = training.share_of(rows), training.preprocessing, self._runtime
        known = (
            arrays["prints"][rows[places]],
            np.array(training.scan.blank)[rows[places]],
        )
        queries = Queries(*reading, *known, views)
        pairs = near_pairs(queries, arrays.get("rows"), arrays["prints"])
        pairs[:, 0] = places[pairs[:, 0].astype(int)]
        return np.vstack(parallel.gather_lists([pairs]))

    def to_bytes(self) -> bytes:
        """Returns what the model keeps. Paths are cut to their folder and name."""
        names = [
            "/".join(PurePath(name).parts[-2:]) for name in self._training.scan.names
        ]
        kept = {name: array for name, array in self._arrays.items() if name != "views"}
        return npz_bytes(kept | {"names": np.array(names)})
