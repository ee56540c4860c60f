"""`explain`, which splits a class's score exactly over the patches of an image."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bvwc_jax.core.errors import InputError, require, suggestion
from bvwc_jax.datasets.dataset import Label, plain_label
from bvwc_jax.datasets.listing import list_images
from bvwc_jax.encoder.encoder import describe, feature
from bvwc_jax.encoder.evidence import evidence
from bvwc_jax.encoder.steps import Runner
from bvwc_jax.heads.head import Head
from bvwc_jax.images.encoder_input import shown
from bvwc_jax.images.loading import ImageSource
from bvwc_jax.method.model import Heads, judgement
from bvwc_jax.model.encoder import Encoder, scan_for
from bvwc_jax.model.model import Model, as_model
from bvwc_jax.runtime.plan import run_on

_NO_PATCHES = np.zeros((0, 1)), np.zeros((0, 1), int), np.zeros((0, 3), int)


class Explanation(NamedTuple):
    """A class's evidence in one image: `contributions.sum() + bias` is `score`.

    Attributes:
      label: The class that was asked about, or else the model's answer.
      score: The score that stands for it, as `predict` gives it.
      bias: The part of the score that no patch gives.
      contributions: [patches, k] what each patch adds through each of its words.
      words: [patches, k] those words, numbered consecutively across the channels. A
        network's class token counts as one patch over the whole image, and has the word
        -1.
      boxes: [patches, 3] each patch's top, left and side in `pixels`.
      pixels: The image as the model sees it: grey, or RGB.
      whole: The part of `bias` that a detector gives to the image as a whole.
      evidence_for: The class that a higher score speaks for.
      answered: Whether the model gives this image the `label`.
      map: A detector's map, at the size of `pixels`. Defects are above 0.
    """

    label: Label
    score: float
    bias: float
    contributions: np.ndarray
    words: np.ndarray
    boxes: np.ndarray
    pixels: np.ndarray
    whole: float = 0.0
    evidence_for: Label | None = None
    answered: bool = True
    map: np.ndarray | None = None

    @property
    def class_token(self) -> float | None:
        """The part of `contributions` that a class token gives, if there is one."""
        is_token = self.words < 0
        return float(self.contributions[is_token].sum()) if is_token.any() else None

    @property
    def summary(self) -> str:
        """The score and its parts, in a line."""
        if not len(self.contributions):
            return f"score {self.score:.4f}"
        patches, token = float(self.contributions[self.words >= 0].sum()), ""
        if (of_token := self.class_token) is not None:
            share = abs(of_token) / (abs(of_token) + abs(patches) or 1)
            token = f"class token {of_token:+.4f} ({share:.0%} of the two), "
        token += f"the whole image {self.whole:+.4f}, " if self.whole else ""
        parts = f"patches {patches:+.4f}, {token}bias {self.bias - self.whole:+.4f}"
        return f"score {self.score:.4f} = {parts}"

    @property
    def title(self) -> str:
        """The model's verdict on the label, and the `summary`."""
        return f"{'' if self.answered else 'not '}{self.label}: {self.summary}"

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
    """Explains the score of one class, or by default that of the model's answer.

    With max pooling, each element of the feature belongs to the patch that won its
    maximum; ties share it. With sum pooling, VLAD and Fisher vectors, every patch has
    its share, with the factors of normalisation held fixed.

    Args:
      model: A trained model, or its file.
      image: One path or array.
      label: The class to explain. By default it is the model's answer.

    Returns:
      Each patch's `contributions`, `words` and `boxes`, and a `heatmap()`.

    Examples:
      >>> why = bv.explain(bv.load("model.npz"), "new/leaf.jpg", label="dots")
      >>> bool(np.isclose(why.contributions.sum() + why.bias, why.score, atol=1e-3))
      True
      >>> why.heatmap().shape == why.pixels.shape[:2]
      True
    """
    images, model = list_images(image), as_model(model)
    names = list(map(str, model.classes))
    require(len(images) == 1, f"Give one image to explain, not {len(images)}.")
    name = None if label is None else str(plain_label(label))
    if name is not None and name not in names:
        raise InputError(f"The model has no class {name}. {suggestion(name, names)}")
    column = None if name is None else names.index(name)
    return next(explain_each(model, scan_for(model.encoder, images).images, [column]))


def _explained(encoder: Encoder, image: Any, run: Runner, heads: Heads) -> Any:
    steps = encoder, image, run
    if encoder.preprocessing.tiled:  # Its patches are too many to list.
        return judgement(*steps, heads), None, None
    return judgement(*steps, heads), feature(*steps), describe(*steps)


def explain_each(
    model: Model, images: Sequence[ImageSource], asked: Sequence[int | None]
) -> Iterator[Explanation]:
    """Explains a column of each readable image's scores. None is the model's answer."""
    encoder, heads = jax.device_put((model.encoder, model.heads(False)))
    head = heads[0]
    results = run_on(images, _explained, encoder, encoder.runtime, heads)
    for source, label, (judged, pooled, described) in zip(
        images, asked, results, strict=True
    ):
        scores, column = judged.scores, label
        if label is None or column is None:
            column = head.scored_by(label := head.answers(scores, 1)[0])
        score, pixels = (
            float(scores[column]),
            shown(source, encoder.preprocessing, encoder.runtime),
        )
        bias, whole, parts = score, 0.0, _NO_PATCHES
        if described is not None:
            weights, margin = jax.device_get(_linear_form(head, pooled, column))
            whole = score - float(margin) if head.reads_novelty else 0.0
            rest, parts = _by_patches(encoder, described, weights)
            bias = float(margin - weights @ pooled) + whole + rest
        verdict = round(whole, 4), head.classes[column], label in head.answers(scores)
        defect_map = judged.map and judged.map.at(pixels.shape[:2])
        yield Explanation(
            head.classes[label], score, bias, *parts, pixels, *verdict, defect_map
        )


def _by_patches(
    encoder: Encoder, described: Any, weights: np.ndarray
) -> tuple[float, Any]:
    """Splits `weights` times the feature over the patches.

    It returns the part that no patch gives, and the patches' parts, words and boxes.
    """
    parts, words, boxes, unplaced, first_word = [], [], [], 0.0, 0
    for (channel, arrays), image, channel_weights, gain in zip(
        encoder.parts.values(),
        described,
        np.split(weights, np.cumsum(encoder.widths)[:-1]),
        encoder.weights,
        strict=True,
    ):
        codes, rest = jax.device_get(
            evidence(image, arrays, channel_weights * gain, channel)
        )
        _, positions, sides, real = image.patches
        corners = np.rint(positions - (sides[:, None] + 1) / 2).clip(0)
        parts.append(codes.weights[real])
        placeless = channel.descriptor.of_whole_image
        words.append(np.where(placeless, -1, codes.indices[real] + first_word))
        boxes.append(np.column_stack([corners, sides]).astype(int)[real])
        unplaced, first_word = unplaced + float(rest), first_word + len(arrays.words)
    return unplaced, (
        _stack(parts, "constant"),
        _stack(words, "edge"),
        np.vstack(boxes),
    )


@jax.jit
def _linear_form(head: Head, pooled: Array, column: int) -> tuple[Any, Any]:
    return head.element_weights(pooled, column), head.margins(pooled[None])[0, column]


def _stack(arrays: Sequence[np.ndarray], fill: Any) -> np.ndarray:
    """Joins the channels' rows, widening those that have fewer words a patch."""
    width = max(array.shape[1] for array in arrays)
    padded = [
        np.pad(array, ((0, 0), (0, width - array.shape[1])), fill) for array in arrays
    ]
    return np.concatenate(padded)
