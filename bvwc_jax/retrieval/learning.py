"""Learns an index's encoder and signatures from a sample of its images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.data.synthetic import LEAST_IMAGES, dead_leaves
from bvwc_jax.models.encoder import Encoder
from bvwc_jax.models.signer import Signer
from bvwc_jax.progress import quietly
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.features import collect
from bvwc_jax.runtime.plan import encode_images
from bvwc_jax.runtime.scan import Inspection
from bvwc_jax.training.fit import fit_encoder

SAMPLE = 400

_MEAN_IMAGES = 128
_NO_CHOICES = {"choose.positions": (), "choose.views": False, "choose.weights": ()}


def learn(
    sample: Sequence[Any],
    config: ConfigDict,
    encoder: Encoder | None,
    bits: int,
    damped: int,
    seed: int,
) -> tuple[Encoder, Signer]:
    """`sample` is shuffled, and may hold unreadable images. A given encoder is kept."""
    recipe = Recipe.of(config)
    framing = (encoder or recipe).framing
    inspection = Inspection(sample, framing, recipe.runtime, hashed=False)
    read = parallel.thread_map(
        inspection.__getitem__, range(len(sample)), recipe.runtime.threads
    )
    images = [x for row, x in enumerate(read) if not inspection.results[row].fault]
    if not images:
        inspection.finish(skip_unreadable=True)  # Names them all, and fails.
    if not framing.precomputed:
        rng = np.random.default_rng(seed)
        images += [dead_leaves(rng) for _ in range(LEAST_IMAGES - len(images))]
    if encoder is None:
        with quietly():  # What it would say of the sample, indexing says of all.
            encoder = fit_encoder(
                images, config=get_config(config, _NO_CHOICES), seed=seed
            )
    # The last ones, so that the drawn images, if any, keep the mean general.
    images = images[-max(_MEAN_IMAGES, 6 * damped) :]
    features = encode_images(images, encoder, recipe.runtime)
    return encoder, Signer.of(
        collect(features, len(images), encoder.width), bits, damped, seed
    )
