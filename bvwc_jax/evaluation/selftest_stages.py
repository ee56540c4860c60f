"""The stages that the self-test runs, with small inputs and tolerances."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.codebooks import projection
from bvwc_jax.codebooks.kmeans import kmeans
from bvwc_jax.codebooks.mixture import fit_mixture
from bvwc_jax.codebooks.spectral import spectral_embedding
from bvwc_jax.coding.codes import Codes
from bvwc_jax.coding.llc import llc
from bvwc_jax.coding.llc_exact import llc_exact
from bvwc_jax.coding.posterior import posteriors
from bvwc_jax.coding.soft import soft_assignment
from bvwc_jax.coding.sparse import sparse_code
from bvwc_jax.core.numerics import matmul
from bvwc_jax.datasets import synthetic
from bvwc_jax.descriptors.color import dense_color
from bvwc_jax.descriptors.curvature import dense_curvature
from bvwc_jax.descriptors.hog import dense_hog
from bvwc_jax.descriptors.transforms import Whitening, root_sift, whiten
from bvwc_jax.fitting import fit
from bvwc_jax.heads.dual import fit_svm_dual
from bvwc_jax.heads.primal import fit_svm_primal
from bvwc_jax.host.progress import quietly
from bvwc_jax.model.model import Model
from bvwc_jax.neighbors.exact import nearest_words
from bvwc_jax.pooling.pyramid import spatial_pyramid
from bvwc_jax.pooling.residuals import fisher_vector, vlad
from bvwc_jax.training.train import train

_WORDS, _SIDE, _KINDS = 256, 96, ("checks", "rings", "stripes")
_SMALL = {"codebook.size": 64, "codebook.words_per_class": 64, "projection.steps": 8192}
_SMALL_DETECTOR = {
    "image.min_side": _SIDE,
    "image.max_side": _SIDE,
    "codebook.size": 32,
    "codebook.samples": 2048,
    "keep.signatures": False,
}
# The tolerances for rounding alone, for an iterative solver, and for training, where
# rounding changes what is learned.
_EXACT, _SOLVED, _LEARNED = 1e-4, 3e-3, 0.1


class Check(NamedTuple):
    """A function, its arguments, and how far two right results can differ.

    `on_host` computes the same as `function`, but batches and places its inputs as the
    commands do. If it is given, it runs on the default device.
    """

    function: Callable[..., Any]
    inputs: tuple[Any, ...]
    tolerance: float = _EXACT
    on_host: Callable[..., Any] | None = None


def _train(images: Any, labels: Any) -> Any:
    key, count = jax.random.key(0), len(_KINDS)
    return train(key, images, labels, num_classes=count, overrides=_SMALL)


def _held_out_accuracy(images: Any, labels: Any) -> Any:
    scores = jax.vmap(_train(images[::2], labels[::2]))(images[1::2])
    return jnp.mean(scores.argmax(1) == labels[1::2])


def _detector_checks(images: np.ndarray) -> dict[str, Check]:
    with quietly():
        model = fit(images[:3], normal_only=True, overrides=_SMALL_DETECTOR)
    inputs = model, images[3:23]  # More than one batch, and the last is not full.
    return {
        "detector": Check(_scores, inputs, _SOLVED),
        "predict": Check(_scores, inputs, _SOLVED, lambda model, x: model.scores(x)),
    }


def _scores(model: Model, images: Array) -> Array:
    return jax.vmap(model)(images)


def _pyramids(codes: Codes, positions: Any) -> Any:
    frame = codes, positions, (_SIDE, _SIDE), _WORDS
    return [spatial_pyramid(*frame, method=method) for method in ("max", "sum")]


def _embedded(words: Any) -> Any:
    points, eigenvalues = spectral_embedding(words, 128)
    return matmul(points, points.T), eigenvalues


def _projected(points: Array, words: Array, indices: Array) -> Array:
    key, start = jax.random.key(0), jnp.eye(words.shape[1])
    return projection.learn_projection(key, start, points, indices, words, steps=4096)[
        0
    ]


def checks() -> dict[str, Check]:
    """Returns every check, by the name of its stage."""
    rng, labels = np.random.default_rng(0), np.arange(120) // 2 % len(_KINDS)
    drawn = [synthetic.draw(_KINDS[label], rng, (_SIDE, _SIDE)) for label in labels]
    images = np.array(drawn, np.float32) / 255
    color, few = images[:3].transpose(1, 2, 0), images[:16]
    rows = rng.gamma(0.6, size=(2048 + _WORDS, 128)).astype(np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    points, words = rows[_WORDS:], rows[:_WORDS]
    near = np.argsort(-points @ words.T)[:, :5].astype(np.int32)
    codes = Codes._make([near, rng.random(near.shape, np.float32)])
    places = rng.uniform(1, _SIDE, (len(points), 2)).astype(np.float32)
    mixture = np.full_like(words, 0.01), np.full(_WORDS, 1 / _WORDS, np.float32)
    whitening = Whitening._make([points.mean(0), words[:32].T])
    problem = points[:300], np.where(near[:300, :1] % 3 == np.arange(3), 1, -1)
    space, coded = (points, words), (points, words, near)
    key = np.zeros(2, np.uint32)
    return {
        "HOG": Check(jax.vmap(lambda x: dense_hog(x)[:2]), (few,)),
        "colour": Check(lambda x: dense_color(x)[:2], (color,)),
        "curvature": Check(lambda x: dense_curvature(x)[:2], (images[0],)),
        "transforms": Check(lambda x, y: whiten(root_sift(x), y), (points, whitening)),
        "search": Check(lambda x, y: nearest_words(x, y, 5).distances, space),
        "soft assignment": Check(
            lambda x, y, i: soft_assignment(x, y, indices=i), coded
        ),
        "LLC": Check(lambda x, y, i: llc(x, y, indices=i), coded),
        "exact LLC": Check(
            lambda x, y: llc_exact(x[:32], y, threshold=0, max_words=_WORDS).dense(
                _WORDS
            ),
            space,
            _SOLVED,
        ),
        "sparse coding": Check(
            lambda x, y: sparse_code(x[:64], y, max_words=48).dense(_WORDS),
            space,
            _SOLVED,
        ),
        "posteriors": Check(lambda x, y: posteriors(x, y * 10).weights, space, _SOLVED),
        "pyramid": Check(_pyramids, (codes, places)),
        "VLAD": Check(vlad, (codes, *space)),
        "Fisher vector": Check(fisher_vector, (codes, *space, *mixture)),
        "k-means": Check(lambda k, x: kmeans(k, x, 32).objective, (key, points), 0.01),
        "mixture": Check(lambda x, y: fit_mixture(x, y[:8])[3], space, _SOLVED),
        "embedding": Check(_embedded, (words,), _SOLVED),
        "projection": Check(_projected, coded, _SOLVED),
        "dual SVM": Check(lambda *x: fit_svm_dual(*x).objective, problem, _SOLVED),
        "primal SVM": Check(lambda *x: fit_svm_primal(*x).objective, problem, _SOLVED),
        "training": Check(_held_out_accuracy, (images, labels), _LEARNED),
    } | _detector_checks(images)
