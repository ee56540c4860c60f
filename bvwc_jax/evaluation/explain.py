"""Splits a class's score exactly over an image's patches."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.coding.codes import Codes
from bvwc_jax.data.dataset import Label, plain_label
from bvwc_jax.data.folders import list_images
from bvwc_jax.data.images import ImageSource
from bvwc_jax.descriptors.views import View
from bvwc_jax.errors import InputError, suggestion
from bvwc_jax.numerics import TINY
from bvwc_jax.pipeline import channel
from bvwc_jax.pipeline.channel import Recipe, Vocabulary
from bvwc_jax.pipeline.describe import Described, describer, map_images
from bvwc_jax.pipeline.encode import Encoder, encode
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
      words: [patches, k] those words, numbered on through the channels.
      boxes: [patches, 3] each patch's top, left and side in `pixels`.
      pixels: The image as the model sees it: grey, or RGB.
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
        heat = np.zeros(self.pixels.shape[:2])
        # A thin image is padded, and a small patch can lie wholly in the padding.
        corners = np.minimum(self.boxes[:, :2], np.subtract(heat.shape, 1))
        for (top, left), side, part in zip(
            corners, self.boxes[:, 2], self.contributions.sum(1), strict=True
        ):
            covered = heat[top : top + side, left : left + side]
            covered += part / covered.size
        return heat


def explain(
    model: Model, image: ImageSource, label: Label | None = None
) -> Explanation:
    """Explains the score of one class, by default the best.

    With max pooling, each element of the feature belongs to the patch that won its
    maximum; ties share it. With sum pooling, VLAD and Fisher vectors, every patch has
    its share, with the factors of normalisation held fixed.
    """
    images = list_images(image)
    if len(images) != 1:
        raise InputError(f"Give one image to explain, not {len(images)}.")
    names = [str(name) for name in model.classes]
    label = None if label is None else plain_label(label)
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
    encoder = Encoder(model.config, jax.device_put(model.vocabulary))
    channels = list(encoder.channels.values())
    describers = [describer(each.config) for each in channels]
    described = map_images(
        lambda batch: [describe(batch) for describe in describers], images, model.config
    )
    ends = np.cumsum([each.width for each in channels])[:-1]
    first_words = np.cumsum([0, *(len(each.vocabulary.words) for each in channels)])
    for source, index, score, patches in zip(
        images, classes, scores, described, strict=True
    ):
        weights = np.split(_element_weights(model, source, index), ends)
        found = [
            _explain_channel(each, image, part * gain, first)
            for each, image, part, gain, first in zip(
                channels, patches, weights, encoder.weights, first_words, strict=False
            )
        ]
        parts, words, boxes = zip(*found, strict=True)
        yield Explanation(
            model.classes[index],
            score,
            float(model.classifier.bias[index]),
            _stack(parts, "constant"),
            _stack(words, "edge"),
            np.concatenate(boxes),
            load(source, model.config).shown(),
        )


def _stack(arrays: Sequence[np.ndarray], fill: Any) -> np.ndarray:
    """Joins the channels' rows, widening those that have fewer words a patch."""
    width = max(array.shape[1] for array in arrays)
    return np.concatenate(
        [np.pad(x, ((0, 0), (0, width - x.shape[1])), fill) for x in arrays]
    )


def _element_weights(model: Model, image: ImageSource, index: int) -> np.ndarray:
    """What each element of this image's feature is multiplied by in the score."""
    weights, support = model.classifier.weights[:, index], model.classifier.support
    if support is None:
        return weights
    # Both kernels add up over elements, so each has a weight of its own here.
    (feature,) = encode([image], Encoder(model.config, model.vocabulary))
    if model.config.classifier.kernel == "intersection":
        return weights @ np.minimum(feature, support) / (feature + TINY)
    return weights @ (2 * support / (feature + support + TINY))


def _explain_channel(
    encoder: Encoder, image: Described, weights: np.ndarray, first_word: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Contributions and words, with the views side by side, and the boxes."""
    recipe = Recipe.of(encoder.config)
    codes, features = zip(
        *(
            _evidence(image, view, encoder.vocabulary, weights, recipe)
            for view in channel.views_of(encoder.config).values()
        ),
        strict=True,
    )
    norm = len(features) * feature_norm(
        jnp.stack(features).mean(0), recipe.normalization
    )
    words, parts = (np.hstack(arrays) for arrays in zip(*codes, strict=True))
    real, sides = np.asarray(image.patches.mask), image.patches.sizes
    corners = image.patches.positions - (sides[:, None] + 1) / 2
    return (
        parts[real] / float(norm),
        words[real] + first_word,
        np.column_stack([np.rint(corners), sides]).astype(int)[real],
    )


@functools.partial(jax.jit, static_argnames="recipe")
def _evidence(
    image: Described,
    view: View | None,
    vocabulary: Vocabulary,
    weights: Array,
    recipe: Recipe,
) -> tuple[Codes, Array]:
    """Each code's part of `weights` times one view's feature, and that feature."""
    whitening = channel.whitening_of(vocabulary)
    image = channel.prepare(image, (view, whitening), recipe.transform)
    located = channel.locate(image, vocabulary, recipe.neighbors)
    points = channel.points_of(image, located)
    codes = channel.code(points, located.indices, vocabulary, recipe, image.count)

    def pool(values: Array) -> Array:
        changed = codes._replace(weights=values)
        return channel.pool(image, points, changed, vocabulary, recipe)

    blocks, pull_back = jax.vjp(pool, codes.weights)
    feature = channel.normalize(blocks, recipe)
    gains = feature.reshape(blocks.shape) / jnp.where(blocks == 0, 1, blocks)
    # Pooling is homogeneous, so values times gradients add up to the whole.
    (slopes,) = pull_back(weights.reshape(blocks.shape) * gains)
    return codes._replace(weights=codes.weights * slopes), feature
