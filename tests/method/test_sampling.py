"""The sampler gives every image its share, and the same in NumPy and JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bvwc_jax.core.random_bits import seed_of
from bvwc_jax.method import sampling


def drawn(key, present, patches, request):
    """[pools, n, 2] the image and the patch in each row of the sample."""
    seed = seed_of(key)
    turns, visits = sampling.schedule(seed, present, present.any(1), request)
    slots = np.full((len(visits), request.size + 1, 2), -1)
    for image, pool in np.argwhere(np.asarray(turns) >= 0).tolist():
        turn = turns[image, pool], visits[pool]
        rows, places = sampling.pick(
            seed, image, patches[image], *turn, request.size, 99
        )
        slots[pool, places] = np.column_stack([np.full(99, image), rows])
    filled = slots[:, :-1, 0] >= 0
    order = sampling.final_order(seed, filled, filled.sum(1).max())
    return np.take_along_axis(slots, np.asarray(order)[..., None], 1), filled.sum(1)


@pytest.mark.parametrize("seed", range(4))
def test_shares_are_equal_and_no_patch_comes_twice(seed):
    rng, key = np.random.default_rng(seed), np.array([0, seed], np.uint32)
    present = np.r_[0, 1, 2, -1, rng.integers(-1, 3, 16)][:, None] == np.arange(3)
    patches = rng.integers(1, 99, 20)
    request = sampling.Request(int(rng.integers(20, 200)), 8, bool(seed % 2))
    sample, counts = drawn(key, present, patches, request)
    traced, _ = drawn(jax.random.key(seed), jnp.asarray(present), patches, request)
    np.testing.assert_array_equal(traced, sample)
    for pool, (rows, count) in enumerate(zip(sample, counts, strict=True)):
        assert (
            len(np.unique(rows[:count], axis=0))
            == len(np.unique(rows, axis=0))
            == count
        )
        assert (rows[:, 1] >= 0).all() and (rows[:, 1] < patches[rows[:, 0]]).all()
        images, shares = np.unique(rows[:count, 0], return_counts=True)
        members = present[:, pool] if request.by_class else present.any(1)
        assert members[images].all()
        assert len(images) == min(members.sum(), -(-request.size // 8))
        least = np.minimum(request.size // len(images), patches[images])
        assert np.isin(shares - least, (0, 1)).all()


def test_every_patch_and_image_is_as_likely():
    request, present = sampling.Request(20, 10, False), np.ones((5, 1), bool)
    samples = [
        drawn(np.array([0, seed], np.uint32), present, [40] * 5, request)[0][0]
        for seed in range(500)
    ]
    for column in np.concatenate(samples).T:
        counts = np.bincount(column)
        assert abs(counts / counts.mean() - 1).max() < 0.2
