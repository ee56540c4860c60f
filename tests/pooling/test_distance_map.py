"""A detector's map measures to the nearest word that occurs near each patch."""

import contextlib

import jax
import numpy as np
import pytest

from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core.platforms import as_accelerator
from bvwc_jax.descriptors.patches import DescribedImage, Patches
from bvwc_jax.pooling import maps


@pytest.mark.parametrize("form", [contextlib.nullcontext, as_accelerator])
@pytest.mark.parametrize("allowed_share", [0.1, 0.9, 1])
def test_the_distances_are_those_of_a_plain_search(form, allowed_share):
    rng, count = np.random.default_rng(0), 300
    real = rng.random(count) < 0.8
    points, words = rng.random((count, 8), "f"), rng.random((40, 8), "f")
    positions, spreads = rng.uniform(1, 59, (count, 2)), rng.uniform(1, 2, 40)
    places = rng.random((2, 3, 40)) < allowed_share
    places[..., 0] = True
    extras = {"places": np.float32(places), "spreads": np.float32(spreads)}
    patches = Patches(points, np.float32(positions), None, real)
    image = DescribedImage(patches, np.array([60, 60]))
    with form():
        found = jax.jit(maps._distances)(
            *patches[:2], image, Vocabulary.of({"words": words} | extras)
        )

    rows, columns = (positions // [30, 20]).astype(int).T
    apart = np.linalg.norm(points[:, None] - words, axis=2)
    apart[~places[rows, columns]] = np.inf
    wanted = apart.min(1) / spreads[apart.argmin(1)]
    np.testing.assert_allclose(found[real], wanted[real], rtol=1e-5)
