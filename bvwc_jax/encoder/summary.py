"""Statistics of a whole image, from which its novelty is computed."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bvwc_jax.core.numerics import as_float, einsum, safe_sqrt
from bvwc_jax.core.platforms import sum_by_owner
from bvwc_jax.descriptors.canvas import Canvas
from bvwc_jax.descriptors.patches import DescribedImage
from bvwc_jax.encoder import steps
from bvwc_jax.encoder.encoder import PureEncoder, describe_each
from bvwc_jax.encoder.names import MAIN

_HUES, _STEP = 9, 3


class ImageSummary(NamedTuple):
    """Statistics of one image's main channel and pixels, or a stack of them.

    Attributes:
      usage: [words] the root of each word's share of the patches.
      moments: [2 d] the descriptors' mean and standard deviation.
      texture: [2] how blank the pixels are, and how much like noise. 0 without pixels.
      palette: [81] the root of each colour's share of the pixels, if colour is read.
    """

    usage: Any
    moments: Any
    texture: Any
    palette: Any = None


def summary(
    encoder: PureEncoder,
    image: Canvas,
    run: steps.Runner,
    described: DescribedImage | None = None,
) -> ImageSummary:
    """Computes an image's summary. `described` saves describing it again."""
    channel, arrays = encoder.parts[MAIN]
    if described is None:
        main = channel.descriptor, arrays.descriptor
        (described,) = describe_each([main], image, run)
    points, located = channel.locate(channel.shared(described, run), None, arrays, run)
    if not channel.coder.nearest:
        located = run(steps.locate, [points], arrays, 1)
    static = len(arrays.words), channel.descriptor.needs_pixels
    return run(_summarize, [image, described, located], None, static)


def _summarize(
    canvas: Any,
    image: DescribedImage,
    located: Any,
    _: None,
    static: tuple[int, bool],
) -> ImageSummary:
    (num_words, has_pixels), (rows, _positions, _sides, mask) = static, image.patches
    shares = as_float(mask) / jnp.maximum(as_float(mask.sum()), 1)
    usage = sum_by_owner(shares, located.indices[:, 0], num_words)
    rows = jnp.where(mask[:, None], rows, 0)
    mean = einsum("n,nd->d", shares, rows)
    deviation = safe_sqrt(einsum("n,nd->d", shares, (rows - mean) ** 2))
    texture = _texture(canvas.grey, canvas.size) if has_pixels else jnp.zeros(2)
    colored = has_pixels and canvas.chroma is not None
    palette = _palette(canvas.chroma, canvas.size) if colored else None
    return ImageSummary(
        jnp.sqrt(usage), jnp.hstack([mean, deviation]), texture, palette
    )


def _texture(grey: Array, size: Array) -> Array:
    row, column = jnp.indices(grey.shape, sparse=True)
    inside = as_float((row < size[0]) & (column < size[1]))

    def mean(values: Array, where: Array) -> Array:
        return jnp.sum(values * where) / jnp.maximum(where.sum(), 1)

    variance = mean((grey - mean(grey, inside)) ** 2, inside) + 1e-6
    # Neighbouring pixels of noise differ as much as any two do.
    differences = mean(jnp.diff(grey, axis=0) ** 2, inside[1:])
    differences += mean(jnp.diff(grey, axis=1) ** 2, inside[:, 1:])
    return jnp.stack([-0.5 * jnp.log(variance), differences / (4 * variance)])


def _palette(chroma: Array, size: Array) -> Array:
    """Returns a soft histogram of the chroma, with the finest bins near grey."""
    some = chroma[::_STEP, ::_STEP]
    row, column = (_STEP * x for x in jnp.indices(some.shape[:2], sparse=True))
    inside = as_float((row < size[0]) & (column < size[1]))
    places = jnp.tanh(4 * some)[..., None] * (_HUES // 2)
    shares = jnp.maximum(1 - jnp.abs(places - (jnp.arange(_HUES) - _HUES // 2)), 0)
    red, blue = shares[:, :, 0] * inside[..., None], shares[:, :, 1]
    return safe_sqrt(einsum("yxr,yxb->rb", red, blue).ravel() / inside.sum())
