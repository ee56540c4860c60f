"""Checks the arrays that `train` is given.

Invalid arrays raise an error if they are concrete. For traced ones, `is_valid` computes
a flag instead.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.core.arguments import are_pixels, is_known
from bvwc_jax.core.errors import require, some
from bvwc_jax.core.types import AnyArray
from bvwc_jax.descriptors.precomputed import LocalFeatures
from bvwc_jax.encoder.preprocessing import Padded, check_values


def checked(images: Any, labels: AnyArray, sizes: Any, num_classes: int) -> Any:
    """Checks the arguments of `train`, and returns the images as one pytree."""
    if isinstance(images, LocalFeatures):
        require(sizes is None, "LocalFeatures hold their own sizes.")
        stack = _checked_features(images)
    else:
        stack = _checked_pixels(images, sizes)
    count = len(jax.tree.leaves(stack)[0])
    counted = isinstance(num_classes, int | np.integer) and num_classes > 1
    require(
        counted,
        f"num_classes must be a Python integer of at least 2, not {num_classes}.",
    )
    labels = np.asarray(labels) if is_known(labels) else jnp.asarray(labels)
    require(
        labels.shape == (count,) and labels.dtype.kind in "iu",
        f"The labels must be {count} integers, one for each image.",
    )
    if is_known(labels):
        found, wanted = set(labels.tolist()) - {-1}, set(range(num_classes))
        require(
            found == wanted,
            f"The labels must be each of 0 to {num_classes - 1}, or -1 to leave an "
            f"image out. Wrong or missing: {some(sorted(found ^ wanted))}.",
        )
    return stack


def is_valid(
    stack: Array | LocalFeatures | Padded, labels: Array, present: Array
) -> Array:
    """Whether the values would have passed `checked`, had they been known."""
    left_out = labels.astype(jnp.int32) == -1
    valid = jnp.all(present.any(1) | left_out) & present.any(0).all()
    if isinstance(stack, LocalFeatures):
        return valid & _are_finite(stack)
    if isinstance(stack, Padded):
        valid, stack = valid & _fit_within(stack), stack.pixels
    return valid if stack.dtype == np.uint8 else valid & are_pixels(stack)


def _checked_pixels(images: Any, sizes: AnyArray | None) -> Any:
    require(
        isinstance(images, np.ndarray | Array)
        and images.ndim > 2
        and images.shape[3:] in ((), (1,), (3,))
        and images.size,
        "train takes one array of images, [n, height, width] or [n, height, width, 3]. "
        "For images of several sizes, pad them and give sizes. For files, use fit.",
    )
    check_values(images)
    if sizes is None:
        return images
    stack = Padded(images, np.asarray(sizes) if is_known(sizes) else jnp.asarray(sizes))
    height, width = images.shape[1:3]
    require(
        stack.size.shape == (len(images), 2)
        and stack.size.dtype.kind in "iu"
        and (not is_known(sizes) or _fit_within(stack)),
        f"sizes must be {len(images)} pairs of integers, each a height from 1 to "
        f"{height} and a width from 1 to {width}.",
    )
    return stack


def _fit_within(stack: Padded) -> Any:
    return ((stack.size > 0) & (stack.size <= np.array(stack.pixels.shape[1:3]))).all()


def _checked_features(images: LocalFeatures) -> LocalFeatures:
    shape = np.shape(images.descriptors)
    size = (
        np.asarray(images.size) if is_known(images.size) else jnp.asarray(images.size)
    )
    mask = np.ones(shape[:2], bool) if images.mask is None else images.mask
    require(
        len(shape) == 3
        and all(shape)
        and np.shape(images.positions) == (*shape[:2], 2)
        and size.shape in ((2,), (shape[0], 2))
        and np.shape(mask) == shape[:2],
        "Stacked LocalFeatures need descriptors [images, n, d], positions [images, n, "
        "2], a size [images, 2] or [2], and no mask or one [images, n].",
    )
    sizes = size * np.ones((shape[0], 1), np.float32)
    stack = LocalFeatures(images.descriptors, images.positions, sizes, mask)
    require(not is_known(stack) or _are_finite(stack), "The descriptors hold NaN or ∞.")
    return stack


def _are_finite(stack: LocalFeatures) -> Array:
    return (jnp.isfinite(stack.descriptors).all(2) | (stack.mask == 0)).all()
