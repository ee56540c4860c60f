"""Learns signatures: of a training set, of an index, and of copies."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.presets import NEAR_DUPLICATES
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.copies.fixed_words import fixed_words
from bvwc_jax.copies.signatures import Reframed, Signing
from bvwc_jax.copies.signer import Signer
from bvwc_jax.copies.twins import Queries, near_pairs
from bvwc_jax.core.errors import require
from bvwc_jax.data.synthetic import dead_leaves
from bvwc_jax.host.files import npz_bytes
from bvwc_jax.host.progress import quietly
from bvwc_jax.runtime import memory, parallel
from bvwc_jax.runtime.cache import Arrays, Cache
from bvwc_jax.runtime.features import collect
from bvwc_jax.runtime.plan import encode_images
from bvwc_jax.storage.encoder import Encoder
from bvwc_jax.training import inputs
from bvwc_jax.training.learn import learn_encoder
from bvwc_jax.training.training_set import TrainingSet, prepare

# Words from fewer images fit those so well that nothing is left to tell them apart.
LEAST_IMAGES = 40
_MEAN_IMAGES = 128
_BITS, _DAMPED, _FEW = 4096, 8, 1000
# Smaller images have too few patches for a signature, and are known by their prints.
_LEAST_SIDE = 48


def learn_signing(
    sample: Sequence[Any],
    config: ConfigDict,
    seed: int,
    bits: int,
    damped: int,
    encoder: Encoder | None = None,
) -> Signing:
    """From readable, shuffled images. An encoder that is given is kept."""
    recipe, rng, images = Recipe.of(config), np.random.default_rng(seed), list(sample)
    if not (encoder or recipe).framing.precomputed:
        # A collection is of many sources, so each image keeps a range of its own.
        images = [image._replace(extent=None) for image in images]
        images += [dead_leaves(rng) for _ in range(LEAST_IMAGES - len(images))]
    if encoder is None:
        require(not recipe.needs_labels, inputs.NEEDS_LABELS)
        memory.check_training(recipe, len(images), 0, dual=True)
        with quietly():  # What it would say of the sample is said of all the images.
            training = prepare(inputs.as_unlabelled(images), recipe, seed, Cache())
            encoder = learn_encoder(training, config).encoder
    # The last ones, so that the drawn images, if any, keep the mean general.
    images = images[-max(_MEAN_IMAGES, 6 * damped) :]
    stream = encode_images(images, encoder, recipe.runtime)
    features = collect(stream, len(images), encoder.width)
    return Signing(encoder, Signer.of(features, bits, damped, seed))


def signed(training: TrainingSet, recipe: Recipe) -> TrainingSet:
    """The set, able to find its near-duplicates if its config and its input allow."""
    if training.framing.precomputed or not recipe.keep.signatures:
        return training
    own = _Signatures(training)
    return dataclasses.replace(training, near=own.near, signatures=own.to_bytes)


class _Signatures:
    """Those of a training set, taken when they are first needed."""

    def __init__(self, training: TrainingSet) -> None:
        self._training, self._runtime = training, training.runtime

    def _features(self, rows: Any) -> Iterator[np.ndarray]:
        """Of this host's share of these rising rows."""
        training, encoder = self._training, fixed_words().encoder
        reading = training.framing, encoder.framing, self._runtime
        return encode_images(
            Reframed(training.share_of(rows), *reading), encoder, self._runtime
        )

    def _signed(
        self, signer: Signer, features: Iterable[np.ndarray], views: int
    ) -> np.ndarray:
        """[n, views, bytes]."""

        def sign(feature: np.ndarray) -> np.ndarray:
            return signer(fixed_words().eight_views(feature)[:views])

        with parallel.one_blas_thread():
            rows = list(map(sign, features))
        return np.array(rows, np.uint8).reshape(-1, views, _BITS // 8)

    def _take(self) -> Arrays:
        training, count = self._training, len(self._training.dataset)
        rng, encoder = np.random.default_rng(training.seed), fixed_words().encoder
        first = np.sort(rng.permutation(count)[:_MEAN_IMAGES])
        own = list(self._features(first))
        # Drawn images keep the mean of a few images general.
        drawn = [dead_leaves(rng) for _ in range(LEAST_IMAGES - count)]
        sample = [
            *parallel.gather_lists(own),
            *encode_images(drawn, encoder, self._runtime),
        ]
        with parallel.one_blas_thread():
            signer = Signer.of(np.stack(sample), _BITS, _DAMPED, training.seed)
        share = np.array(parallel.host_share(count), int)
        is_first, views = np.isin(share, first), 8 if count <= _FEW else 1
        signed = np.empty((len(share), views, _BITS // 8), np.uint8)
        signed[is_first] = self._signed(signer, own, views)
        signed[~is_first] = self._signed(
            signer, self._features(share[~is_first]), views
        )
        rows = (signed := parallel.gather_rows(signed))[:, 0].copy()
        rows[training.scan.blank] = 0
        parts = Signing(encoder, signer).parts().items()
        arrays = {name: np.frombuffer(x, np.uint8) for name, x in parts}
        # Folds will ask for most views of a few images.
        return arrays | {"rows": rows} | ({"views": signed} if count <= _FEW else {})

    @functools.cached_property
    def _arrays(self) -> Arrays:
        training = self._training
        prints = {"prints": np.array(training.scan.prints)}
        if training.scan.statistics.longer_side < _LEAST_SIDE:
            return prints
        inputs = [training.content, training.framing, NEAR_DUPLICATES]
        return prints | training.cache.run("signatures", inputs, self._take)

    def near(self, rows: np.ndarray) -> np.ndarray:
        """A `Finder`."""
        training, arrays, views = self._training, self._arrays, None
        places = np.flatnonzero(
            np.isin(rows, parallel.host_share(len(training.dataset)))
        )
        if "views" in arrays:
            views = arrays["views"][rows[places]]
        elif "rows" in arrays:
            signer = Signer.from_bytes(arrays["signer"].tobytes())
            views = self._signed(signer, self._features(rows), 8)
        reading = training.share_of(rows), training.framing, self._runtime
        own = (
            arrays["prints"][rows[places]],
            np.array(training.scan.blank)[rows[places]],
        )
        queries = Queries(*reading, *own, views)
        pairs = near_pairs(queries, arrays.get("rows"), arrays["prints"])
        pairs[:, 0] = places[pairs[:, 0].astype(int)]
        return np.vstack(parallel.gather_lists([pairs]))

    def to_bytes(self) -> bytes:
        """With each file's folder and name, which say little of the machine."""
        names = ["/".join(PurePath(x).parts[-2:]) for x in self._training.scan.names]
        kept = {name: x for name, x in self._arrays.items() if name != "views"}
        return npz_bytes(kept | {"names": np.array(names)})
