"""Splits a class's score exactly over an image's patches."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.coding.codes import Codes
from bvwc_jax.data.dataset import Label
from bvwc_jax.data.folders import list_images
from bvwc_jax.data.images import ImageSource
from bvwc_jax.errors import InputError, suggestion
from bvwc_jax.numerics import TINY, matmul
from bvwc_jax.pipeline import encode
from bvwc_jax.pipeline.describe import Described, map_described
from bvwc_jax.pipeline.model import Model, score_scanned
from bvwc_jax.pipeline.scan import load, scan
from bvwc_jax.pooling import feature_norm


class Explanation(NamedTuple):
    """A class's evidence in one image: `contributions.sum() + bias` is `score`.

    Attributes:
      label: The class.
      score: Its SVM score.
      bias: The part of the score that no patch gives.
      contributions: [patches, k] what each patch adds through each of its words.
      words: [patches, k] those words.
      boxes: [patches, 3] each patch's top, left and side in `pixels`.
      pixels: The image as the model sees it.
    """

    label: Label
    score: float
    bias: float
    contributions: np.ndarray
    words: np.ndarray
    boxes: np.ndarray
    pixels: np.ndarray

    def heatmap(self) -> np.ndarray:
        """Spreads each patch's part evenly over its pixels, keeping the sum."""
        heat = np.zeros(self.pixels.shape)
        for (top, left, side), part in zip(
            self.boxes, self.contributions.sum(1), strict=True
        ):
            covered = heat[top : top + side, left : left + side]
            covered += part / covered.size
        return heat


def explain(
    model: Model, image: ImageSource, label: Label | None = None
) -> Explanation:
    """Explains the score of one class, by default the best.

    With max pooling, each element of the feature belongs to the patch that won its
    maximum; ties share it. With sum pooling, every patch has its share.
    """
    images = list_images(image)
    if len(images) != 1:
        raise InputError(f"Give one image to explain, not {len(images)}.")
    names = [str(name) for name in model.classes]
    if label is not None and str(label) not in names:
        raise InputError(
            f"The model has no class {label}. {suggestion(str(label), names)}"
        )
    images = scan(images, model.config).images
    scores = score_scanned(model, images)[0]
    index = int(scores.argmax()) if label is None else names.index(str(label))
    return next(explain_each(model, images, [index], [float(scores[index])]))


def explain_each(
    model: Model,
    images: Sequence[ImageSource],
    classes: Sequence[int],
    scores: Sequence[float],
) -> Iterator[Explanation]:
    """Explains readable images, given each one's class index and score."""
    encoder = encode.Encoder(model.config, model.vocabulary)
    vocabulary, support = jax.device_put((model.vocabulary, model.classifier.support))
    described = map_described(lambda batch: batch, images, model.config)
    for source, index, score, image in zip(
        images, classes, scores, described, strict=True
    ):
        words, parts = _evidence(
            image,
            vocabulary,
            model.classifier.weights[:, index],
            support,
            (encoder.neighbors, encoder.coding, encoder.pooling),
            model.config.classifier.kernel,
        )
        real, sides = np.asarray(image.patches.mask), image.patches.sizes
        corners = image.patches.positions - (sides[:, None] + 1) / 2
        yield Explanation(
            model.classes[index],
            score,
            float(model.classifier.bias[index]),
            np.asarray(parts)[real],
            np.asarray(words)[real],
            np.column_stack([np.rint(corners), sides]).astype(int)[real],
            load(source, model.config).pixels,
        )


@functools.partial(jax.jit, static_argnames=("settings", "kernel"))
def _evidence(
    image: Described,
    vocabulary: encode.Vocabulary,
    weights: Array,
    support: Array | None,
    settings: tuple[int, tuple[str, encode.Options], encode.Options],
    kernel: str,
) -> Codes:
    neighbors, coding, pooling = settings
    located = encode.locate(image, vocabulary, neighbors)
    codes = encode.code(image, located, vocabulary.words, coding)
    unnormalized = tuple({**dict(pooling), "normalization": "none"}.items())

    def pool(values: Array) -> Array:
        changed = codes._replace(weights=values)
        return encode.pool(image, changed, len(vocabulary.words), unnormalized)

    pooled, pull_back = jax.vjp(pool, codes.weights)
    norm = feature_norm(pooled, dict(pooling)["normalization"])
    if support is not None:
        # Both kernels add up over elements, so each has a weight of its own here.
        feature = pooled / norm
        if kernel == "intersection":
            ratios = jnp.minimum(feature, support) / (feature + TINY)
        else:
            ratios = 2 * support / (feature + support + TINY)
        weights = matmul(weights, ratios)
    # Pooling is homogeneous, so values times gradients add up to the whole.
    return codes._replace(weights=codes.weights * pull_back(weights / norm)[0])
