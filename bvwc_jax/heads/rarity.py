"""Raises the scores of classes that have few training images.

With more features than images, a classifier fits every training image whatever its
weight, and a class's score on new images grows with its number of examples.
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array

from bvwc_jax.core.numerics import as_float
from bvwc_jax.core.types import AnyArray

# Classes whose sizes differ by a smaller factor count as even.
UNEVEN = 1.2
USUAL_POWER = 0.5


@jax.jit
def gains_of(sizes: Array, power: float) -> Array:
    """Returns each class's rarity to this power, or ones if the sizes are even."""
    chex.assert_rank(sizes, 1)
    sizes = as_float(jnp.maximum(sizes, 1))
    gains = jnp.exp(power * (jnp.log(sizes).mean() - jnp.log(sizes)))
    return jnp.where(sizes.max() >= UNEVEN * sizes.min(), gains, 1)


def with_class_gains(scores: AnyArray, gains: AnyArray) -> Any:
    """Multiplies each score's distance above -1 by the gain of its class."""
    return scores * gains + (gains - 1)
