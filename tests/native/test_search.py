"""The 8-bit filter never loses a neighbour, whatever the points are like."""

import concurrent.futures

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import bvwc_jax as bv
from bvwc_jax import native
from bvwc_jax.neighbors.cells import Shortlists
from tests.helpers import instruction_sets


@pytest.fixture(params=instruction_sets(), autouse=True)
def each_instruction_set(request):
    with native.using(request.param):
        yield


def clouds(rng, count, width):
    """Points of kinds that strain rounding, the axes or the 16-bit range."""
    normal = rng.normal(size=(count, width))
    turn = np.linalg.qr(rng.normal(size=(width, width)))[0]
    yield normal
    yield normal * 0.9 ** np.arange(width) @ turn  # The filter shortens these.
    yield normal * 0.3 ** np.arange(width)  # All in a few values.
    yield normal[:, :2] @ turn[:2] if width > 1 else normal
    yield normal * np.exp(2 * rng.normal(size=(count, 1)))  # Outliers on both sides.
    yield 1e3 + normal * 1e-2
    yield np.sign(normal)  # Every value at its limit, and many ties.
    yield np.round(normal[rng.integers(0, 9, count)]) + 1e-5 * normal
    yield np.eye(width)[rng.integers(0, width, count)] * normal
    yield from (normal * scale for scale in (1e-15, 1e-9, 1e9, 1e15))


def assert_exact(neighbors, points, words, allowed=True):
    true = np.where(allowed, cdist(points, words, "sqeuclidean"), np.inf)
    indices, distances = map(np.asarray, neighbors)
    wanted = np.sort(true, 1)[:, : indices.shape[1]]
    np.testing.assert_allclose(
        np.take_along_axis(true, indices, 1), wanted, 2e-6, 1e-36
    )
    np.testing.assert_allclose(distances, wanted, 2e-6, 1e-36)
    assert np.all(np.diff(np.sort(indices, 1)) > 0)


@pytest.mark.parametrize(
    ("size", "width", "k"),
    [(1, 1, 1), (7, 5, 7), (600, 32, 5), (450, 128, 1), (2200, 99, 12), (300, 18, 40)],
)
def test_the_search_is_exact(size, width, k):
    for cloud in clouds(np.random.default_rng(size), size + 101, width):
        points, words = np.split(np.float32(cloud), [101])
        points[:4], points[4:8] = words[0], points[4:8] * [[0], [3], [-30], [1e3]]
        assert_exact(bv.nearest_words(points, words, k), points, words)


def test_rounding_that_all_points_one_way_loses_no_neighbour():
    # The last two words set the step to 1. Word 0 is the nearest to the points, but
    # rounding moves it away from them, and moves word 1 towards them.
    words = np.zeros((6, 32), np.float32)
    words[0], words[1], words[1, 0] = 10.51, 10.49, 12.4
    words[2:4], words[4:, 0] = -words[:2], (127, -127)
    points = np.float32(np.linspace(0.5, 9, 40)[:, None] * np.ones(32))
    assert not cdist(points, words).argmin(1).any()
    assert_exact(bv.nearest_words(points, words, 1), points, words)


def test_ties_go_to_the_first_word_however_many_points_there_are():
    words = np.float32(np.tile(np.eye(8), (40, 1)))
    for count in (1, 50):
        indices = bv.nearest_words(words[3 : 3 + count], words, 3).indices
        assert indices[0].tolist() == [3, 11, 19]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38])
def test_a_strange_point_or_word_spoils_no_other(value):
    points, words = np.float32(np.random.default_rng(0).normal(size=(2, 400, 96)))
    spoiled = points.copy()
    spoiled[::2, 5] = value
    indices, distances = bv.nearest_words(spoiled, words, 5)
    assert_exact((indices[1::2], distances[1::2]), points[1::2], words)
    assert set(np.asarray(indices).flat) <= set(range(400))
    assert not np.isfinite(distances[::2]).any()
    good = np.arange(400) % 2 == 1
    assert_exact(bv.nearest_words(words, spoiled, 5), words, points, good)


def test_shortlists_are_searched_exactly_and_may_hold_anything():
    rng = np.random.default_rng(0)
    points, words = np.float32(rng.normal(size=(2, 300, 24)))
    members = np.array([rng.permutation(300)[:70] for _ in range(20)])
    lists = Shortlists(words[:20], members)
    owners = cdist(points, lists.centers).argmin(1)
    allowed = (members[owners, :, None] == np.arange(300)).any(1)
    neighbors = bv.nearest_words_approximate(points, words, lists, 4)
    assert_exact(neighbors, points, words, allowed)
    wild = lists._replace(members=members * 999 - 9999)
    indices = bv.nearest_words_approximate(points, words, wild, 4).indices
    assert set(np.asarray(indices).flat) <= set(range(300))


def test_threads_share_a_large_search_and_never_meet_stale_words():
    points, words = np.float32(np.random.default_rng(0).normal(size=(2, 3000, 8)))

    def search(row):
        changed = words.copy()
        changed[row] = points[-1]
        return jax.device_get(bv.nearest_words(points, changed, 2)), changed

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        results = list(pool.map(search, [*range(15), 0]))
    assert [x.indices[-1, 0] for x, _ in results] == [*range(15), 0]
    assert_exact(results[-1][0], points, results[-1][1])
