import numpy as np
import pytest
from PIL import Image

from bvwc_jax.configs import presets
from bvwc_jax.datasets.synthetic import dead_leaves
from bvwc_jax.training import image_signatures


@pytest.fixture(scope="package", autouse=True)
def few_samples():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(image_signatures, "LEAST_IMAGES", 8)
        small = presets.PRESETS["search"] | {"codebook.samples": 4000}
        patch.setitem(presets.PRESETS, "search", small)
        patch.setitem(presets.COPIES, "codebook.samples", 4000)
        yield


@pytest.fixture(scope="package")
def photos():
    """Drawn pictures of one kind, each with shapes of its own."""
    rng = np.random.default_rng(9)
    return [Image.fromarray(dead_leaves(rng)) for _ in range(12)]
