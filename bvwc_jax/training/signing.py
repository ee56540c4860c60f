"""Learns and takes the signatures of a training set."""

import dataclasses
from collections.abc import Hashable
from pathlib import PurePath
from typing import Any

import numpy as np

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.presets import NEAR_DUPLICATES
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.splits import linked_units
from bvwc_jax.data.synthetic import LEAST_IMAGES, dead_leaves
from bvwc_jax.encoder.framing import Framing
from bvwc_jax.models import model_file
from bvwc_jax.models.record import Record
from bvwc_jax.models.signatures import BITS, Signatures, Thumbnails
from bvwc_jax.models.signer import Signer
from bvwc_jax.progress import quietly
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.cache import Arrays, Cache
from bvwc_jax.runtime.features import collect
from bvwc_jax.runtime.plan import encode_images
from bvwc_jax.training.training_set import TrainingSet
from bvwc_jax.training.vocabulary import learn_vocabulary

_SAMPLE, _DAMPED = 192, 8
# Smaller images have too little detail to tell a copy from its kind.
_LEAST_SIDE = 48


def sign(training: TrainingSet, framing: Framing) -> Arrays:
    """What `Signatures.from_arrays` takes. Empty without pixels, or with too few."""
    if framing.precomputed or training.scan.longer_side < _LEAST_SIDE:
        return {}
    inputs = [training.content, framing, NEAR_DUPLICATES]
    return training.cache.run("signatures", inputs, lambda: _sign(training, framing))


def _sign(training: TrainingSet, framing: Framing) -> Arrays:
    config, runtime = get_config(NEAR_DUPLICATES), training.runtime
    own, count = Recipe.of(config).framing, len(training.dataset)
    rng = np.random.default_rng(training.seed)
    drawn = [dead_leaves(rng) for _ in range(LEAST_IMAGES - count)]
    images = [*training.dataset.images, *drawn]
    # A host reads only its own share, and those that were drawn.
    mine = [*parallel.host_share(count)]
    mine += [count + row for row in parallel.host_share(len(drawn))]

    def small(rows: Any) -> Thumbnails:
        return Thumbnails([images[row] for row in rows], framing, own, runtime)

    every = Dataset(small(range(len(images))), (0,), np.ones((len(images), 1), np.int8))
    with quietly():
        encoder = learn_vocabulary(
            dataclasses.replace(training, dataset=every, cache=Cache(), samples={}),
            config,
        ).encoder
    sample = np.intersect1d(rng.permutation(len(images))[:_SAMPLE], mine)
    stream = encode_images(small(sample), encoder, runtime)
    features = parallel.gather_rows(collect(stream, len(sample), encoder.width))
    signer = Signer.of(features, BITS, _DAMPED, training.seed)
    share = small(parallel.host_share(count))
    rows = Signatures(encoder, signer, np.empty(0)).of(share, runtime).rows
    stored = model_file.to_bytes(encoder, Record.of(config, config, {}, ()))
    return {
        "encoder": np.frombuffer(stored, np.uint8),
        "signer": np.frombuffer(signer.to_bytes(), np.uint8),
        "rows": parallel.gather_rows(rows),
    }


def with_near_duplicates(training: TrainingSet, signed: Arrays) -> list[Hashable]:
    """The images' identities, equal for near-duplicates too."""
    if not signed:
        return list(training.scan.identities)
    pairs = Signatures.from_arrays(signed).own_pairs()
    return linked_units(
        len(training.dataset), [training.scan.identities], pairs
    ).tolist()


def short_name(name: str) -> str:
    """A file's folder and name, which say little of the machine that trained."""
    return "/".join(PurePath(name).parts[-2:])
