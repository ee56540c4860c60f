"""Every instruction set that this machine has, against the pure JAX reference."""

import functools

import jax
import numpy as np
import pytest

import bvwc_jax as bv
from bvwc_jax import native
from bvwc_jax.codebooks import kmeans, projection
from bvwc_jax.descriptors.transforms import Whitening
from tests.helpers import instruction_sets, unit_rows

pytestmark = pytest.mark.skipif(not instruction_sets(), reason="No kernels are built.")

STRANGE = (np.nan, np.inf, -np.inf, 3e38, -1e20, 1e-30, 0.0)


def on_each_path(function, cases, paths):
    for path in paths:
        with native.using(path):
            yield path, [jax.device_get(function(*case)) for case in cases]


def assert_agree(function, cases, atol=2e-5):
    """Cases of one shape share a compilation."""
    ((_, wanted),) = on_each_path(function, cases, [native.JAX])
    for path, results in on_each_path(function, cases, instruction_sets()):
        for own, other in zip(*map(jax.tree.leaves, (results, wanted)), strict=True):
            assert own.dtype == other.dtype
            np.testing.assert_allclose(own, other, 1e-4, atol, err_msg=path)


def strange_cases(case):
    """The case with each float array in turn partly, and wholly, of a strange value."""
    for place, array in enumerate(case):
        for value in STRANGE if np.asarray(array).dtype == np.float32 else ():
            spoiled = np.array(array)
            spoiled.flat[::7] = value
            for each in (spoiled, np.full_like(array, value)):
                yield (*case[:place], each, *case[place + 1 :])


def survives(function, case):
    """Results for strange values. The sanitizers watch what else those do."""
    cases = list(strange_cases(case))
    return [
        x for _, own in on_each_path(function, cases, instruction_sets()) for x in own
    ]


@pytest.mark.parametrize(
    ("describe", "depth", "sizes", "stride"),
    [
        (bv.dense_hog, (), (16, 25, 31), 8),
        (bv.dense_hog, (), (40, 5), 11),
        (bv.dense_curvature, (), (4, 18), 3),
        (bv.dense_color, (3,), (9, 16), 5),
    ],
)
def test_descriptors(describe, depth, sizes, stride):
    @jax.jit
    def real_rows(image, size):
        patches = describe(image, patch_sizes=sizes, stride=stride, size=size)
        return jax.tree.map(lambda x: (x.T * patches.mask).T, patches)

    rng, cases = np.random.default_rng(0), []
    for size in [(70, 67), (1, 1), (0, 9), *rng.integers(4, 68, (30, 2))]:
        contrast = rng.choice([1, 0.02, 0])
        image = 0.3 + 0.7 * contrast * rng.random((70, 67, *depth))
        cases.append((np.float32(image), np.array(size)))
    # In a flat cell, the deviation of colour is the root of a rounding error.
    assert_agree(real_rows, cases, 3e-4 if depth else 2e-5)
    wanted = real_rows(*cases[0])
    for patches in survives(real_rows, cases[0]):
        np.testing.assert_array_equal(patches.positions, wanted.positions)
    oversized = cases[0][0], np.array([2**31 - 1, 10**6])
    for _, (patches,) in on_each_path(real_rows, [oversized], instruction_sets()):
        np.testing.assert_array_equal(patches.mask, wanted.mask)


@pytest.mark.parametrize(
    ("rows", "width", "k"), [(1, 3, 1), (77, 37, 5), (50, 128, 12)]
)
def test_transforms_and_coders(rows, width, k):
    @jax.jit
    def all_of(points, words, indices, variances):
        whitening = Whitening(words[0], words[:19].T)
        given = {"neighbors": k, "indices": indices}
        return [
            bv.root_sift(points - 0.1),
            bv.whiten(points, whitening),
            bv.whiten(points, whitening, normalize=False),
            bv.soft_assignment(points, words, **given),
            bv.soft_assignment(points, words, theta=300.0, squared=False, **given),
            bv.llc(points, words, ridge=0.01, **given),
            bv.posteriors(points, words, variances=variances, neighbors=k),
        ]

    def case(seed):
        rng, points = np.random.default_rng(seed), unit_rows(seed, rows, width)
        points[::9] *= seed % 2
        indices = np.array([rng.permutation(41)[:k] for _ in points])
        variances = np.float32(rng.uniform(0.05, 0.1, (41, width)))
        return points, unit_rows(seed + 100, 41, width), indices, variances

    assert_agree(all_of, list(map(case, range(4))), 1e-4)
    points, words, indices, variances = case(0)
    for results in survives(all_of, (points, words, indices * 999 - 5000, variances)):
        assert set(results[-1].indices.flat) <= set(range(41))


def dense_sparse_codes(count, **settings):
    return jax.jit(lambda *x: bv.sparse_code(*x, **settings).dense(count))


@pytest.mark.parametrize(("rows", "count", "width"), [(1, 3, 2), (1100, 83, 21)])
def test_sparse_codes(rows, count, width):
    code = dense_sparse_codes(count, sparsity=0.08, ridge=0.003)
    cases = [
        (unit_rows(seed, rows, width) - shift, unit_rows(seed + 9, count, width))
        for seed, shift in enumerate(np.float32([0, 0.2, 0]))
    ]
    cases[2][0][::3] = 0
    assert_agree(code, cases, 2e-3)
    for codes in survives(bv.sparse_code, (cases[0][0][:9], cases[0][1])):
        assert set(codes.indices.flat) <= set(range(count))


@pytest.mark.parametrize("room", [1, 3])
def test_sparse_codes_that_are_cut_agree_and_ignore_their_neighbours(room):
    points, words = unit_rows(0, 100, 12), unit_rows(1, 50, 12)
    code = dense_sparse_codes(50, sparsity=0.01, max_words=room)
    assert_agree(code, [(points, words)], 1e-3)
    with native.using(native.JAX):
        alone = [code(x[None], words)[0] for x in points]
    np.testing.assert_allclose(alone, code(points, words), atol=1e-3)


@pytest.mark.parametrize("path", native.available())
def test_sparse_codes_that_are_cut_are_the_best_over_their_words(path):
    points, words = unit_rows(0, 500, 24), unit_rows(1, 61, 24)
    with native.using(path):
        codes = np.asarray(
            dense_sparse_codes(61, sparsity=0.05, max_words=4)(points, words)
        )
    slopes = (points - codes @ words) @ words.T - 2e-4 * codes
    used = codes != 0
    assert used.any(1).all()
    np.testing.assert_allclose(slopes[used], 0.05 * np.sign(codes[used]), atol=1e-4)


def test_few_descriptors_build_no_gram_matrix():
    def has_kernel(rows):
        lowered = bv.sparse_code.lower(np.ones((rows, 4)), np.ones((256, 4)))
        return '"sparse_code"' in lowered.as_text()

    with native.using(instruction_sets()[0]):
        assert (has_kernel(15), has_kernel(16)) == (False, True)


def test_sparse_codes_over_repeated_words_reconstruct_alike():
    points, words = unit_rows(0, 200, 6), unit_rows(1, 37, 6)[np.arange(50) % 37]
    code = dense_sparse_codes(50, sparsity=0.01)
    assert_agree(lambda *x: code(*x) @ words, [(points, words)], 1e-3)


def test_a_setting_for_each_row_and_the_shape_of_a_colour_image_still_work():
    points, words, each = unit_rows(0, 9, 4), unit_rows(1, 20, 4), np.arange(1.0, 10)
    for coder, name in [(bv.soft_assignment, "theta"), (bv.llc, "ridge")]:
        np.testing.assert_allclose(
            coder(points, words, **{name: each}).weights[3],
            coder(points, words, **{name: each[3]}).weights[3],
            atol=1e-6,
        )
    assert bv.dense_hog(np.ones((30, 30)), size=(24, 16, 3)).mask.sum() == 2


def test_poolings():
    @jax.jit
    def all_of(indices, weights, positions, mask, points, words, count):
        codes, grids = bv.Codes(indices, weights), (1, (3, 1), 4)
        pyramid = functools.partial(
            bv.spatial_pyramid, codes, positions, (30, 50), 9, grids=grids, mask=mask
        )
        return [
            pyramid(method="max", normalization="none"),
            pyramid(method="sum", normalization="none"),
            bv.vlad(codes, points, words, count=count),
            bv.fisher_vector(codes, points, words, words + 1, words[:, 0] + 1),
            kmeans.assign(points, mask, words)[:2],
        ]

    def case(seed):
        rng = np.random.default_rng(seed)
        indices = np.array([rng.permutation(9)[:6] for _ in range(60)])
        weights = np.float32(rng.normal(-(seed % 3), 1, (60, 6)))
        positions = np.float32(rng.uniform(0, (30, 50), (60, 2)))
        mask, rows = rng.random(60) < seed / 11, unit_rows(seed, 69, 21)
        return indices, weights, positions, mask, rows[:60], rows[60:], seed * 6

    cases = list(map(case, range(12)))
    assert any(all_of(*each)[0].min() < 0 for each in cases)
    assert_agree(all_of, cases, 1e-4)
    indices, *rest, _ = cases[-1]
    for count in (-3, 10**9):
        survives(all_of, (indices * 999 - 3000, *rest, count))
    spoiled = np.full_like(rest[0], np.nan)
    assert np.isnan(all_of(indices, spoiled, *rest[1:], 60)[0]).any()


def test_the_passive_aggressive_steps():
    points, words = unit_rows(0, 200, 21), unit_rows(1, 30, 7)
    rule = np.array([np.random.default_rng(i).permutation(30)[:3] for i in range(200)])

    def learn(start, points, words):
        key = np.zeros(2, np.uint32)
        return projection.learn_projection(key, start, points, rule, words, steps=2048)

    case = unit_rows(2, 21, 7), points, words
    assert 0.1 < learn(*case).active_share < 0.9
    assert_agree(lambda *case: learn(*case)[:2], [case])
    survives(learn, case)


@pytest.mark.parametrize("path", instruction_sets())
@pytest.mark.parametrize(
    ("kernel", "inputs", "message"),
    [
        ("root_sift", [np.ones((3, 5)), 3], "wrong shape"),
        ("root_sift", [np.ones((3, 4), int), 3], "wrong type"),
        ("root_sift", [np.ones((3, 4))], "missing"),
        ("nonsense", [np.ones((3, 4))], "no such kernel"),
    ],
)
def test_a_kernel_refuses_arrays_that_do_not_fit(
    path, kernel, inputs, message, monkeypatch
):
    monkeypatch.setattr(native.dispatch, "is_tested", lambda *_: True)
    call = jax.jit(lambda *x: native.call(kernel, None, x, native.floats(3, 4)))
    with native.using(path), pytest.raises(Exception, match=message):
        call(*inputs).block_until_ready()
