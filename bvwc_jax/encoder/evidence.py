"""Splits a class's score over the patches of an image, for explanations."""

import jax
import jax.numpy as jnp
from jax import Array

from bvwc_jax.coding.codes import Codes
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.descriptors.patches import DescribedImage
from bvwc_jax.encoder import steps
from bvwc_jax.encoder.channel import Channel


@jax.jit(static_argnames="channel")
def evidence(
    image: DescribedImage, vocabulary: Vocabulary, weights: Array, channel: Channel
) -> tuple[Codes, Array]:
    """Splits the product of `weights` and a channel's feature over the codes.

    Returns:
      The contributions as [patches, views × k] codes, and the remainder that depends on
      no code.
    """
    run, pooling = steps.Runner(), channel.pooling
    image = channel.shared(image, run)

    def of_view(view: object) -> tuple[Array, ...]:
        located = channel.locate(image, view, vocabulary, run)
        codes, placed = steps.code(*located, vocabulary, channel.coder)
        placed = placed._replace(count=None)

        def pool(values: Array) -> Array:
            return pooling(codes._replace(weights=values), placed, vocabulary)

        blocks, push = jax.linearize(pool, codes.weights)
        terms = (weights * (feature := pooling.normalize(blocks))).reshape(blocks.shape)
        # Weights times gradients add up to this, so each term is shared out whole.
        totals = push(codes.weights)
        moved = jnp.abs(totals) > 1e-30
        shares = jnp.where(moved, terms / jnp.where(moved, totals, 1), 0)
        (gradients,) = jax.linear_transpose(push, codes.weights)(shares)
        return (
            codes.indices,
            codes.weights * gradients,
            jnp.sum(terms * ~moved),
            feature,
        )

    words, parts, rests, features = zip(*channel.each_view(of_view, run), strict=True)
    divisor = steps.view_divisor(list(features), pooling.normalization)
    return Codes(jnp.hstack(words), jnp.hstack(parts) / divisor), sum(rests) / divisor
