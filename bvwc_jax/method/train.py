"""The whole method, as one function of arrays."""

import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax.encoder.framing import Framing
from bvwc_jax.heads import dual
from bvwc_jax.heads.classifier import Classifier
from bvwc_jax.heads.kernels import LINEAR, gram_matrix
from bvwc_jax.heads.rarity import USUAL_POWER, gains_of, raised
from bvwc_jax.method.data import StackData
from bvwc_jax.method.vocabulary import Channels, Learned, learn_channels


def train_on_arrays(
    key: Array,
    images: Array,
    present: Array,
    channels: Channels,
    framing: Framing,
    *,
    batch_size: int,
    in_dual: bool,
    kernel: str,
    balance: bool,
    **svm: Any,
) -> tuple[Learned, Classifier]:
    """Learns an encoder and its classifier. For BVWC, the steps are:

    1. Draw HOG descriptors from each class (`StackData`).
    2. Cluster each class's into first-level words, embed those by Eq. 4, and cluster
       them again into the second-level words (`BilevelSpectral.learn`).
    3. Regress the projection, and refine it by Eq. 17 in a scan (the same).
    4. Code every image by Eq. 18, and pool over its pyramid (the encoder).
    5. Fit one SVM for each class.

    Args:
      key: Random key.
      images: [n, height, width] or [n, height, width, 3].
      present: [n, classes], True for an image's class. One with none is left out.
      channels: Each channel, and how its words are learned.
      framing: How the images are resized.
      batch_size: Images that are encoded at once.
      in_dual: Whether the Gram matrix fits.
      kernel: The SVM's.
      balance: Whether to raise the scores of rare classes.
      **svm: The other settings of `fit_kernel_svm`.
    """
    chex.assert_equal_shape_prefix([images, present], 1)
    data = functools.partial(StackData, key, images, present, framing)
    learned = learn_channels(channels, data, framing)

    # A gradient then encodes each image again, in place of holding all its patches.
    encode = jax.checkpoint(learned.encoder.tunable)
    features = lax.map(
        encode, images, batch_size=batch_size if batch_size > 1 else None
    )

    targets = jnp.where(present, 1, -1) * present.any(1, keepdims=True)
    if kernel != LINEAR:
        fitted = dual.fit_kernel_svm(
            gram_matrix(features, kernel=kernel), targets, **svm
        )
    elif in_dual:
        fitted = dual.fit_svm_dual(features, targets, **svm)
    else:
        from bvwc_jax.heads import primal  # optax is slow to import.

        fitted = primal.fit_svm_primal(features, targets, **svm)
    gains = gains_of(present.sum(0), USUAL_POWER * balance)
    return learned, Classifier(
        classes=tuple(range(present.shape[1])),
        weights=fitted.weights * gains,
        bias=raised(fitted.bias, gains),
        kernel=kernel,
        support=None if kernel == LINEAR else features,
    )
