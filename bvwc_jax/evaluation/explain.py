"""Splits a class's score exactly over an image's patches."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from bvwc_jax.classifiers.classifier import element_weights
from bvwc_jax.data.dataset import Label, plain_label
from bvwc_jax.data.images import ImageSource
from bvwc_jax.data.inputs import shown
from bvwc_jax.data.walk import list_images
from bvwc_jax.encoder.encoder import describe, pool
from bvwc_jax.encoder.evidence import evidence
from bvwc_jax.errors import InputError, suggestion
from bvwc_jax.models.encoder import scan_for
from bvwc_jax.models.model import Model, check_model, score_scanned
from bvwc_jax.runtime.plan import IMAGE, plan_for


class Explanation(NamedTuple):
    """A class's evidence in one image: `contributions.sum() + bias` is `score`.

    Attributes:
      label: The class.
      score: Its SVM score.
      bias: The part of the score that no patch gives.
      contributions: [patches, k] what each patch adds through each of its words.
      words: [patches, k] those words, numbered on through the channels. A network's
        class token counts as one patch over the whole image, and has the word -1.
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

    @property
    def class_token(self) -> float | None:
        """The part of `contributions` that a class token gives, if there is one."""
        own = self.words < 0
        return float(self.contributions[own].sum()) if own.any() else None

    @property
    def summary(self) -> str:
        """The score and its parts, in a line."""
        patches, token = float(self.contributions[self.words >= 0].sum()), ""
        if (own := self.class_token) is not None:
            share = abs(own) / (abs(own) + abs(patches) or 1)
            token = f"class token {own:+.4f} ({share:.0%} of the two), "
        parts = f"patches {patches:+.4f}, {token}bias {self.bias:+.4f}"
        return f"score {self.score:.4f} = {parts}"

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
    """Explains the score of one class, by default the best, or else "anomalous".

    With max pooling, each element of the feature belongs to the patch that won its
    maximum; ties share it. With sum pooling, VLAD and Fisher vectors, every patch has
    its share, with the factors of normalisation held fixed.

    Returns:
      Each patch's `contributions`, `words` and `boxes`, and a `heatmap()`.
    """
    check_model(model)
    images = list_images(image)
    if len(images) != 1:
        raise InputError(f"Give one image to explain, not {len(images)}.")
    names = [str(name) for name in model.classes]
    label = None if label is None else plain_label(label)
    if label is not None and str(label) not in names:
        raise InputError(
            f"The model has no class {label}. {suggestion(str(label), names)}"
        )
    images = scan_for(model.encoder, images).images
    scores = score_scanned(model, images)[0]
    best = 0 if model.normal_only else int(scores.argmax())
    index = best if label is None else names.index(str(label))
    return next(explain_each(model, images, [index], [float(scores[index])]))


def explain_each(
    model: Model,
    images: Sequence[ImageSource],
    classes: Sequence[int],
    scores: Sequence[float],
) -> Iterator[Explanation]:
    """Explains readable images, given each one's class index and score."""
    encoder, classifier = jax.device_put((model.encoder, model.classifier))
    plan = plan_for(model.encoder)
    wanted = describe(encoder, IMAGE, plan)
    steps = pool(encoder, wanted, plan), wanted
    results = plan.run(steps, images, encoder.framing, encoder.record.runtime)
    for source, index, score, (feature, described) in zip(
        images, classes, scores, results, strict=True
    ):
        weights = np.asarray(element_weights(classifier, feature, index, model.kernel))
        bias, first_word = float(model.classifier.bias[index]), 0
        parts, words, boxes = [], [], []
        for (channel, arrays), image, own, gain in zip(
            encoder.parts.values(),
            described,
            np.split(weights, np.cumsum(encoder.widths)[:-1]),
            encoder.weights,
            strict=True,
        ):
            codes, rest = jax.device_get(evidence(image, arrays, own * gain, channel))
            _, positions, sides, real = image.patches
            corners = np.rint(positions - (sides[:, None] + 1) / 2).clip(0)
            parts.append(codes.weights[real])
            placeless = channel.descriptor.of_whole_image
            words.append(np.where(placeless, -1, codes.indices[real] + first_word))
            boxes.append(np.column_stack([corners, sides]).astype(int)[real])
            bias, first_word = bias + float(rest), first_word + len(arrays.words)
        yield Explanation(
            model.classes[index],
            score,
            bias,
            _stack(parts, "constant"),
            _stack(words, "edge"),
            np.concatenate(boxes),
            shown(source, encoder.framing, encoder.record.runtime),
        )


def _stack(arrays: Sequence[np.ndarray], fill: Any) -> np.ndarray:
    """Joins the channels' rows, widening those that have fewer words a patch."""
    width = max(array.shape[1] for array in arrays)
    return np.concatenate(
        [np.pad(x, ((0, 0), (0, width - x.shape[1])), fill) for x in arrays]
    )
