"""Descriptors that the user has computed elsewhere, in place of an image."""

import dataclasses

import chex
import jax
import jax.numpy as jnp

from bvwc_jax.core.numerics import as_float
from bvwc_jax.core.settings import setting
from bvwc_jax.core.stages import register
from bvwc_jax.core.types import AnyArray, PyTree
from bvwc_jax.descriptors.descriptor import Descriptor
from bvwc_jax.descriptors.patches import Patches


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class LocalFeatures:
    """One image's own descriptors, to be given wherever an image can be.

    Attributes:
      descriptors: [n, d]. n may differ from image to image, and may be 0.
      positions: [n, 2] (row, column) of each, from 0 to `size`.
      size: The image's (height, width), in the same unit.
      mask: [n], False for rows to leave out, so that a padded batch can be stacked.

    Examples:
      >>> rng = np.random.default_rng(0)
      >>> images = [
      ...     bv.LocalFeatures(rng.random((30, 7)), rng.random((30, 2)), size=(1, 1))
      ...     for _ in range(4)
      ... ]
      >>> config = bv.get_config("vq", {"codebook.size": 8, "pooling.grids": (1,)})
      >>> bv.fit_encoder(images, config=config).encode(images).shape
      (4, 8)
    """

    descriptors: AnyArray
    positions: AnyArray
    size: AnyArray | tuple[int, int]
    mask: AnyArray | None = None


@register("precomputed")
class Precomputed(Descriptor):
    """Passes `LocalFeatures` on. Training selects it for them, and sets the width."""

    needs_pixels = False

    width: int = setting(128, above=0)

    def __call__(self, image: LocalFeatures, arrays: PyTree) -> Patches:
        descriptors, positions = as_float(image.descriptors), as_float(image.positions)
        chex.assert_shape(descriptors, (None, self.width))
        chex.assert_shape(positions, (len(descriptors), 2))
        ones = jnp.ones(len(descriptors), jnp.int32)
        mask = jnp.asarray(ones if image.mask is None else image.mask, bool)
        chex.assert_equal_shape([mask, ones])
        # Masked rows may hold anything, and even 0 × NaN would spoil a sum.
        kept = [jnp.where(mask[:, None], x, 0) for x in (descriptors, positions)]
        return Patches(kept[0], kept[1], ones, mask)

    def check_output(self, arrays: PyTree, side: int) -> None:
        """Skips the check, which needs pixels."""
