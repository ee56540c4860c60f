"""Learns an index's encoder and signatures from a sample of its images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from PIL import Image, ImageDraw

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.models.encoder import Encoder
from bvwc_jax.progress import quietly
from bvwc_jax.retrieval.signatures import Signer
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.features import collect
from bvwc_jax.runtime.plan import encode_images
from bvwc_jax.runtime.scan import Inspection
from bvwc_jax.training.fit import fit_encoder

SAMPLE = 400

# Words from fewer images fit those so well that nothing is left to tell them apart.
_LEAST_IMAGES = 40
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
        images += [_dead_leaves(rng) for _ in range(_LEAST_IMAGES - len(images))]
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


def _dead_leaves(rng: np.random.Generator) -> np.ndarray:
    """Discs of all sizes on top of each other, which have a photo's statistics."""
    image = Image.new("RGB", (512, 384))
    draw, tint = ImageDraw.Draw(image), rng.normal(0, 20, 3)
    for radius in np.minimum(6 / np.sqrt(rng.random(1500)), 300):
        x, y = rng.random(2) * image.size
        color = (rng.normal(120, 50) + tint + rng.normal(0, 15, 3)).clip(0, 255)
        box = x - radius, y - radius, x + radius, y + radius
        (draw.ellipse if rng.random() < 0.6 else draw.rectangle)(
            box, tuple(map(int, color))
        )
    return np.asarray(image.reduce(2))
