"""Bicubic resizing, by a matrix for each axis. Its sizes may be traced."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from bvwc_jax.core.numerics import as_float, einsum, safe_divide


def cubic(distance: Array, a: float) -> Array:
    """Keys' kernel."""
    x = jnp.abs(distance)
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
    return jnp.where(x < 1, near, jnp.where(x < 2, far, 0))


def resampling(length: Any, resized: Array | int, shape: tuple[int, Any]) -> Array:
    """Returns Pillow's bicubic weights as a matrix. Extra rows repeat the last."""
    rows, columns = jnp.arange(shape[0])[:, None], jnp.arange(shape[1])
    scale = as_float(length) / as_float(resized)
    centres = (as_float(jnp.minimum(rows, resized - 1)) + 0.5) * scale
    weights = cubic((as_float(columns) + 0.5 - centres) / jnp.maximum(scale, 1), -0.5)
    weights *= columns < length
    return safe_divide(weights, weights.sum(1, keepdims=True))


def resample(planes: Array, down: Array, across: Array) -> Array:
    """Resizes [height, width, planes] by the `resampling` of each axis."""
    # With the planes last, XLA's GPU compiler fails to tile a batch of these products.
    narrowed = einsum("chw,xw->chx", jnp.moveaxis(planes, 2, 0), across)
    return jnp.moveaxis(einsum("chx,yh->cyx", narrowed, down), 0, 2)
