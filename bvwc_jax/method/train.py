"""The whole method as one function of arrays: sample, learn words, encode, classify."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bvwc_jax.core.numerics import Scalar, as_float
from bvwc_jax.core.random_bits import seed_of
from bvwc_jax.core.settings import same_settings
from bvwc_jax.descriptors.precomputed import LocalFeatures
from bvwc_jax.encoder.encoder import PureEncoder, begin, describe_each, feature
from bvwc_jax.encoder.preprocessing import (
    Padded,
    Preprocessing,
    as_input,
    frame,
    has_color,
)
from bvwc_jax.encoder.steps import Runner
from bvwc_jax.heads import dual, least_squares
from bvwc_jax.heads.channel_weights import choose_weights
from bvwc_jax.heads.classifier import Classifier
from bvwc_jax.heads.kernels import LINEAR, gram_matrix
from bvwc_jax.heads.rarity import USUAL_POWER, gains_of, with_class_gains
from bvwc_jax.method.sampling import Request, balanced_rows
from bvwc_jax.method.stack_sampling import sample_stack
from bvwc_jax.method.vocabulary import Channels, Learned, assemble, learn_words

# A colour channel is used only if at least this share of the images has colour.
LEAST_COLORFUL = 0.05


class HeadSettings(NamedTuple):
    """`classifier.*` and `choose.*` of a config, and whether the Gram matrix fits."""

    hinge: bool
    kernel: str
    c: Scalar
    tolerance: Scalar
    max_iterations: int
    balance: bool
    in_dual: bool
    weight_grid: tuple[float, ...]
    weight_penalty: float
    compared_images: int


def train_on_arrays(
    key: Array,
    images: Array | LocalFeatures | Padded,
    present: Array,
    channels: Channels,
    descriptor_arrays: Mapping[str, Any],
    preprocessing: Preprocessing,
    settings: HeadSettings,
    batch_size: int,
) -> tuple[Learned, Classifier]:
    """Learns an encoder and its classifier, in the four steps that `fit` takes too.

    Args:
      key: Random key.
      images: A stack of pixels, of `Padded` pixels or of `LocalFeatures`.
      present: [n, classes], True for an image's class. One with none is left out.
      channels: Each channel, and how its words are learned.
      descriptor_arrays: Each channel's pretrained weights, or None.
      preprocessing: How the images are resized.
      settings: Of the classifier.
      batch_size: Images that are encoded at once.
    """

    def as_floats(
        image: Array | LocalFeatures | Padded,
    ) -> Array | LocalFeatures | Padded:
        if isinstance(image, Padded):
            return image._replace(pixels=as_input(image.pixels, preprocessing))
        return as_input(image, preprocessing)

    def describe(image: Array | LocalFeatures | Padded) -> Any:
        descriptors = [
            (x.descriptor, descriptor_arrays[n]) for n, (x, _) in channels.items()
        ]
        return describe_each(
            descriptors, frame(as_floats(image), preprocessing), Runner()
        )

    # 1. Sample descriptors for every channel.
    requests = [Request.of(x, present.shape[1]) for _, x in channels.values()]
    drawn = sample_stack(key, images, present, describe, requests)
    samples = dict(zip(channels, drawn, strict=True))

    # 2. Learn the words. For BVWC, that is `bilevel_codebook`.
    arrays = dict[str, Any]()
    for name, stages in channels.items():
        sample = functools.partial(samples.__getitem__, name)
        same = [
            arrays[other] for other in arrays if _same_words(channels[other], stages)
        ]
        arrays[name] = same[0] if same else learn_words(key, sample, *stages)
    learned = assemble(
        key, channels, arrays, descriptor_arrays, samples.__getitem__, preprocessing
    )

    # 3. Encode. For a gradient, each image is encoded again, so its patches need not be
    # stored.
    @jax.checkpoint
    def encode(image: Array | LocalFeatures | Padded) -> tuple[Array, Array]:
        encoder, canvas, run = begin(learned.encoder, as_floats(image))
        return feature(encoder, canvas, run), has_color(canvas)

    features, colorful = lax.map(
        encode, images, batch_size=batch_size if batch_size > 1 else None
    )

    # 4. Learn the head: the channels' weights, and a classifier for each class.
    targets = jnp.where(present, 1, -1) * present.any(1, keepdims=True)
    # An image of no class must not even move the centre of the Gram matrix.
    features *= present.any(1, keepdims=True)
    if settings.weight_grid and len(channels) > 1:
        share = jnp.mean(colorful, where=present.any(1))
        old, weighed = learned.encoder, (features, targets, share, settings)
        learned = learned._replace(encoder=_with_best_weights(key, old, *weighed))
        factors = learned.encoder.weights / old.weights
        features *= jnp.hstack(list(map(jnp.full, old.widths, factors)))
    fitted = _fit(features, targets, settings)
    gains = gains_of(present.sum(0), USUAL_POWER * settings.balance)
    diagnostics = learned.diagnostics | dual.diagnostics_of(fitted)
    return learned._replace(diagnostics=diagnostics), Classifier(
        classes=tuple(range(present.shape[1])),
        weights=fitted.weights * gains,
        bias=with_class_gains(fitted.bias, gains),
        kernel=settings.kernel,
        support=None if settings.kernel == LINEAR else features,
    )


def _same_words(first: Any, second: Any) -> bool:
    """Whether two channels differ only in how they code and pool."""
    ours, theirs = ((x.descriptor, x.transform, y) for x, y in (first, second))
    return all(map(same_settings, ours, theirs))


def _with_best_weights(
    key: Array,
    encoder: PureEncoder,
    features: Array,
    targets: Array,
    colorful_share: Array,
    settings: HeadSettings,
) -> PureEncoder:
    rows = balanced_rows(seed_of(key), targets > 0, settings.compared_images)
    targets, ends = targets[rows], np.cumsum(encoder.widths)[:-1]
    # A class of one image cannot be held out and still be learned.
    enough = jnp.sum(targets > 0, 0) > 1
    judged = targets * enough * jnp.any((targets > 0) & enough, 1, keepdims=True)
    names, channels = zip(*encoder.channels, strict=True)
    sees_grey = np.array(
        [not channel.descriptor.only_for_color for channel in channels[1:]]
    )
    best = choose_weights(
        [least_squares.centred_gram(x) for x in jnp.hsplit(features[rows], ends)],
        as_float([channel.blend.weight for channel in channels]),
        np.unique(settings.weight_grid),
        targets,
        judged,
        least_squares.fold_blocks(np.arange(len(rows))),
        c=settings.c,
        penalty=settings.weight_penalty / len(rows),
        allowed=sees_grey | (colorful_share >= LEAST_COLORFUL),
    )
    main = channels[0].blend.weight
    return encoder.reweighted(dict(zip(names, [main, *best.weights[1:]], strict=True)))


def _fit(features: Array, targets: Array, settings: HeadSettings) -> dual.Svm:
    c, kernel = settings.c, settings.kernel
    limits: Any = {
        "tolerance": settings.tolerance,
        "max_iterations": settings.max_iterations,
    }
    if not settings.in_dual:
        from bvwc_jax.heads import primal  # optax is slow to import.

        signs = as_float(targets)
        return primal.fit_primal(features, signs, c, hinge=settings.hinge, **limits)
    if settings.hinge:
        gram = gram_matrix(features, kernel=kernel)
        svm = dual.fit_kernel_svm(gram, targets, c=c, **limits)
        weights = dual.primal_weights(features, svm.weights)
    else:
        centred = least_squares.centred_gram(features, kernel)
        alone = least_squares.fold_blocks(np.arange(len(targets)))
        svm = least_squares.solve(centred, targets, c, None, alone).svm
        weights = least_squares.feature_weights(features, svm.weights, svm.bias)
    return svm._replace(weights=weights) if kernel == LINEAR else svm
