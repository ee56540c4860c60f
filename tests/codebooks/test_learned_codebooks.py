"""Algorithm 4.1 and dictionary learning."""

import jax
import numpy as np
import pytest
from sklearn.decomposition import MiniBatchDictionaryLearning

import bvwc_jax
from tests import oracles
from tests.helpers import unit_rows

KEY = jax.random.PRNGKey(0)
TRAIN, HELD_OUT = unit_rows(0, 30_000, 16), unit_rows(1, 300, 16)
LOCALITY = 5.0


@pytest.fixture(scope="module")
def start():
    return np.asarray(bvwc_jax.kmeans(KEY, TRAIN[:3000], 32).words)


@pytest.fixture(scope="module")
def sigma(start):
    return float(
        bvwc_jax.calibrate_sigma(TRAIN[:50], start, support=22, locality=LOCALITY)
    )


def held_out_error(words):
    words = np.asarray(words)
    codes = oracles.local_codes(HELD_OUT, words, 5, oracles.llc)
    return np.mean(np.sum((HELD_OUT - codes @ words) ** 2, 1))


def batch_form(words, sigma):
    """Eq. 8, by alternating exact codes and a constrained least-squares codebook."""
    points, words = TRAIN[:600].astype(float), words.astype(float)
    for _ in range(15):
        codes = np.stack([oracles.exact_llc(x, words, LOCALITY, sigma) for x in points])
        for word, column in enumerate(codes.T):
            moved = words[word] + column @ (points - codes @ words) / (column @ column)
            words[word] = moved / max(1, np.linalg.norm(moved))
    return words


def test_first_steps_follow_the_printed_algorithm(start, sigma):
    words = start.astype(float)
    for step, x in enumerate(TRAIN[:5], 1):
        rows = np.abs(oracles.exact_llc(x, words, LOCALITY, sigma)) > 0.01
        code = oracles.llc(x, words[rows])
        gradient = -2 * np.outer(code, x - code @ words[rows])
        moved = words[rows] - step**-0.5 * gradient / np.linalg.norm(code)
        words[rows] = moved / np.maximum(
            np.linalg.norm(moved, axis=1, keepdims=True), 1
        )
    optimized = bvwc_jax.optimize_codebook(
        TRAIN[:5], start, locality=LOCALITY, sigma=sigma
    )
    assert np.abs(words - start).max() > 0.02
    np.testing.assert_allclose(optimized.words, words, atol=1e-3)


@pytest.mark.parametrize("batch_size", [1, 8])
def test_held_out_error_falls_by_over_half_of_the_batch_forms_gain(
    start, sigma, batch_size
):
    optimized = bvwc_jax.optimize_codebook(
        TRAIN, start, locality=LOCALITY, sigma=sigma, batch_size=batch_size
    )
    before, online, batch = map(
        held_out_error, (start, optimized.words, batch_form(start, sigma))
    )
    assert batch < before
    assert before - online > 0.5 * (before - batch)
    assert np.linalg.norm(optimized.words, axis=1).max() < 1 + 1e-5


def test_sigma_gives_the_wanted_support(start, sigma):
    codes = np.stack([oracles.exact_llc(x, start, LOCALITY, sigma) for x in HELD_OUT])
    assert np.mean(np.sum(np.abs(codes) > 0.01, 1)) == pytest.approx(22, abs=1.5)


@pytest.mark.slow
def test_dictionary_is_as_good_as_scikit_learns(start):
    def objective(words):
        codes = bvwc_jax.sparse_code(HELD_OUT, words)
        errors = 0.5 * np.sum((HELD_OUT - codes.reconstruct(words)) ** 2)
        return (errors + 0.15 * np.abs(codes.weights).sum()) / len(HELD_OUT)

    unit = start / np.linalg.norm(start, axis=1, keepdims=True)
    learned = bvwc_jax.learn_dictionary(KEY, TRAIN, start, steps=40, batch_size=256)
    peer = MiniBatchDictionaryLearning(
        32, alpha=0.15, dict_init=unit.copy(), max_iter=2, random_state=0
    ).fit(TRAIN[:2000])
    assert objective(learned.words) < min(
        objective(unit), 1.01 * objective(peer.components_)
    )
    assert np.linalg.norm(learned.words, axis=1).max() < 1 + 1e-5
