import functools

import jax
import numpy as np
import pytest

from bvwc_jax import dense_hog
from bvwc_jax.core.platforms import as_accelerator
from tests import oracles


def image_with_flat_part(shape):
    image = np.random.default_rng(0).random(shape).astype(np.float32)
    image[:, : shape[1] // 2] = 0.5 + 0.01 * image[:, : shape[1] // 2]
    return image


def assert_matches_oracle(patches, image, sizes, stride):
    descriptors, positions, sides = (np.asarray(x)[patches.mask] for x in patches[:3])
    wanted = {size: oracles.hog(image, size, stride) for size in sizes}
    assert len(descriptors) == sum(map(len, wanted.values()))
    for descriptor, position, side in zip(descriptors, positions, sides, strict=True):
        corner = tuple(position - side / 2 - 0.5)
        np.testing.assert_allclose(descriptor, wanted[side].pop(corner), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "sizes", "stride"),
    [
        ((53, 70), (16, 25, 31), 8),
        ((20, 41), (5, 12, 24), 3),
        ((40, 40), (8,), 13),
        ((70, 77), (16, 48, 64), 6),
    ],
)
def test_matches_oracle(shape, sizes, stride):
    image = image_with_flat_part(shape)
    describe = jax.jit(functools.partial(dense_hog, patch_sizes=sizes, stride=stride))
    assert_matches_oracle(describe(image), image, sizes, stride)


def test_padding_changes_nothing_under_vmap():
    padded = image_with_flat_part((64, 64))
    sizes = np.array([[64, 64], [33, 59], [16, 16]])
    batch = jax.jit(jax.vmap(lambda size: dense_hog(padded, size=size)))(sizes)
    for index, (height, width) in enumerate(sizes):
        patches = type(batch)(*(x[index] for x in batch))
        assert_matches_oracle(patches, padded[:height, :width], (16, 25, 31), 8)


def test_accelerator_branch_matches_oracle():
    image = image_with_flat_part((47, 51))
    with as_accelerator():
        assert_matches_oracle(jax.jit(dense_hog)(image), image, (16, 25, 31), 8)


def test_refuses_integers_and_colour():
    for image in (np.zeros((32, 32), np.uint8), np.zeros((32, 32, 3), np.float32)):
        with pytest.raises(AssertionError):
            dense_hog(image)
