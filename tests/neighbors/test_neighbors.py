import contextlib

import jax
import numpy as np
import pytest

from bvwc_jax import native, nearest_words, nearest_words_hierarchical
from bvwc_jax.core.platforms import as_accelerator
from bvwc_jax.neighbors import exact
from tests import oracles
from tests.helpers import unit_rows


@pytest.fixture(autouse=True)
def in_pure_jax():
    """tests/native has the kernel's."""
    with native.using(native.JAX):
        yield


def assert_exact(neighbors, points, words, k):
    distances = oracles.squared_distances(points, words)
    indices, wanted = np.asarray(neighbors.indices), np.sort(distances, 1)[:, :k]
    scale = distances.mean()
    assert all(len(set(row)) == k for row in indices)
    chosen = np.take_along_axis(distances, indices, 1)
    np.testing.assert_allclose(chosen, wanted, rtol=1e-4, atol=1e-6 * scale)
    np.testing.assert_allclose(
        neighbors.distances, wanted, rtol=1e-4, atol=1e-5 * scale
    )


@pytest.mark.parametrize(
    ("count", "size", "width", "k"),
    [
        (150, 2048, 128, 5),
        (70, 333, 32, 1),
        (9, 5, 3, 5),
        (1, 700, 16, 40),
        (80, 4500, 8, 5),
    ],
)
def test_matches_brute_force(count, size, width, k):
    points, words = unit_rows(0, count, width), unit_rows(1, size, width)
    assert_exact(nearest_words(points, words, k), points, words, k)


@pytest.mark.parametrize(("scale", "offset"), [(1e-4, 0), (255, 0), (1, 100)])
def test_any_scale_and_offset(scale, offset):
    points, words = (scale * unit_rows(n, n, 32) + offset for n in (70, 333))
    assert_exact(nearest_words(points, words, 5), points, words, 5)


def test_duplicate_words_and_exact_hits():
    words = np.tile(unit_rows(0, 111, 32), (3, 1))
    assert_exact(nearest_words(words[:70], words, 5), words[:70], words, 5)


def test_accelerator_branch():
    points, words = unit_rows(0, 70, 32), unit_rows(1, 333, 32)
    search = jax.jit(exact._search_on_accelerator, static_argnums=2)
    assert_exact(search(points, words, 5), points, words, 5)


@pytest.mark.parametrize("forms", [contextlib.nullcontext, as_accelerator])
@pytest.mark.parametrize("far", [[1e4], [1e4, -1e7, 300]])
def test_a_far_word_does_not_blur_the_others(far, forms):
    points, words = np.split(np.random.default_rng(0).random((370, 32), "f"), [70])
    words[: len(far)] = np.array(far)[:, None]
    with native.using(native.JAX), forms():
        assert_exact(nearest_words(points, words, 5), points, words, 5)


def test_hierarchical_searches_the_nearest_subspace_exactly():
    points, centers, words = (unit_rows(n, n, 16) for n in (700, 4, 4 * 30))
    neighbors = nearest_words_hierarchical(points, centers, words, 3)
    for point, row, owner in zip(
        points,
        np.asarray(neighbors.indices),
        oracles.nearest(points, centers, 1)[:, 0],
        strict=True,
    ):
        wanted = oracles.nearest([point], words[30 * owner : 30 * owner + 30], 3)[0]
        assert set(row) == set(wanted + 30 * owner)


@pytest.mark.parametrize(
    "search",
    [
        lambda x, w: nearest_words(x, w, 3),
        lambda x, w: nearest_words(x, w, 3, count=jax.numpy.int32(len(x))),
        lambda x, w: nearest_words_hierarchical(x, w[::10], w, 3),
    ],
)
def test_distances_have_the_gradient_of_their_formula(search):
    points, words = unit_rows(0, 9, 4), unit_rows(1, 20, 4)
    apart = (
        points[:, None] - words[indices := np.asarray(search(points, words).indices)]
    )
    gains = np.float32([1, 2, 3])
    total = jax.jit(jax.grad(lambda *a: (search(*a).distances * gains).sum(), (0, 1)))
    to_points, to_words = total(points, words)
    slopes, wanted = 2 * apart * gains[:, None], np.zeros_like(words)
    np.add.at(wanted, indices, -slopes)
    np.testing.assert_allclose(to_points, slopes.sum(1), atol=1e-5)
    np.testing.assert_allclose(to_words, wanted, atol=1e-5)
