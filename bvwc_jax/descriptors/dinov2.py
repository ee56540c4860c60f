"""The patch tokens of the pretrained network DINOv2, as local descriptors."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from bvwc_jax.core.arguments import checked
from bvwc_jax.core.errors import require
from bvwc_jax.core.numerics import TINY, as_float, squared_norm
from bvwc_jax.core.settings import setting
from bvwc_jax.core.stages import register
from bvwc_jax.core.types import PyTree
from bvwc_jax.descriptors import transformer
from bvwc_jax.descriptors.canvas import Canvas
from bvwc_jax.descriptors.patches import Patches, real_first
from bvwc_jax.descriptors.pretrained import Pretrained, Weights
from bvwc_jax.descriptors.resampling import resample, resampling
from bvwc_jax.descriptors.transformer import PATCH

DEFAULT_WEIGHTS = "facebook/dinov2-small"

# An image whose sides differ by more than this factor is squeezed.
_LONGEST = 4


class Tokens(NamedTuple):
    """The network's output for one image: its `patches`, and a [d] `class_token`."""

    patches: Patches
    class_token: Array


@checked
@jax.jit
def dense_dinov2(image: Array, weights: Weights) -> Tokens:
    """Runs DINOv2 on an image at its own size, with a patch for each 14 × 14 pixels.

    Args:
      image: [height, width, 3] RGB in [0, 1]. ImageNet's standardisation is done here.
      weights: From `load_dinov2`.

    Returns:
      The `patches`, by rows, and the `class_token`, both after the last layer norm.

    Examples:
      >>> tokens = bv.dense_dinov2(jnp.zeros((28, 42, 3)), bv.load_dinov2())
      >>> tokens.patches.descriptors.shape, tokens.class_token.shape
      ((6, 384), (384,))
    """
    chex.assert_shape(image, (None, None, 3))
    chex.assert_type(image, float)
    require(min(image.shape[:2]) >= PATCH, f"An image needs {PATCH} pixels a side.")
    patches = transformer.cut(as_float(image))
    grid, count = patches.shape[:2], math.prod(patches.shape[:2])
    places = transformer.places(weights.arrays["places"], grid, (grid[0], grid[1]))
    rows = patches.reshape(count, -1), places.reshape(count, -1)
    tokens = transformer.forward(*rows, jnp.ones(count, bool), weights.arrays)
    size = jnp.array(image.shape[:2])
    on_grid = tokens[1:].reshape(*grid, -1)
    return Tokens(Patches.on_grid(on_grid, size, side=PATCH, stride=PATCH), tokens[0])


class _NetworkState(NamedTuple):
    """An image on its way through the network, first as pixels and then as tokens."""

    patches: Patches
    places: Array | None
    class_token: Array | None
    size: Array


@dataclasses.dataclass(frozen=True)
class _Cut:
    """Resizes an image, keeping its shape, to as many patches as the budget allows."""

    budget: int
    sha256: str

    def __call__(self, image: Canvas, weights: Weights) -> _NetworkState:
        size, most = jnp.asarray(image.size), math.isqrt(_LONGEST * self.budget)
        most = min(most, self.budget)
        aspect = as_float(size.max()) / size.min()
        short = jnp.rint(jnp.sqrt(self.budget / aspect.clip(1, _LONGEST)))
        short = short.astype(jnp.int32).clip(1, math.isqrt(self.budget))
        long = jnp.rint(short * aspect).astype(jnp.int32).clip(max=self.budget // short)
        grid = jnp.where(size == size.max(), long.clip(1, most), short)
        down, across = (
            resampling(size[i], PATCH * grid[i], (PATCH * most, image.grey.shape[i]))
            for i in (0, 1)
        )
        resized = resample(image.rgb, down, across)
        numbers = jnp.arange(self.budget, dtype=jnp.int32)
        rows, columns = jnp.divmod(numbers % grid.prod(), grid[1])
        steps = as_float(size) / as_float(grid)
        centres = (as_float(jnp.stack([rows, columns], 1)) + 0.5) * steps + 0.5
        sides = jnp.full(self.budget, jnp.ceil(steps.max()), jnp.int32)
        cut = transformer.cut(resized)[rows, columns]
        patches = Patches(cut, centres, sides, numbers < grid.prod())
        places = transformer.places(weights.arrays["places"], grid, (most, most))
        return _NetworkState(patches, places[rows, columns], None, size)


@dataclasses.dataclass(frozen=True)
class _Network:
    """Runs this share of the layers, and then the last norm."""

    depth: float

    def __call__(self, seen: Any, weights: Weights) -> _NetworkState:
        (pixels, _, _, mask), layers = seen.patches, weights.arrays["layers"]
        used = {"layers": layers[: max(1, round(self.depth * len(layers)))]}
        tokens = transformer.forward(pixels, seen.places, mask, weights.arrays | used)
        patches = seen.patches._replace(descriptors=tokens[1:])
        return _NetworkState(patches, None, tokens[0], seen.size)


@register("dinov2")
class Dinov2(Pretrained):
    """Gives the patch tokens, or the class token, each scaled to length 1."""

    needs_color = resizes = True
    arrays_of = staticmethod(transformer.arrays_of)

    weights: str = DEFAULT_WEIGHTS
    width: int = setting(384, above=0)
    patches: int = setting(256, above=0, most=4096)
    class_token: bool = False
    depth: float = setting(1.0, above=0, most=1)

    @property
    def of_whole_image(self) -> bool:
        return self.class_token

    @property
    def backbone(self) -> tuple[Callable[[Any, Any], Any], ...]:
        return _Cut(self.patches, self.sha256), _Network(self.depth)

    def resolved(self, weights: Weights) -> dict[str, Any]:
        width = len(weights.arrays["class_token"])
        return super().resolved(weights) | {"descriptor.width": width}

    def count(self, shape: Sequence[int]) -> int:
        # The attention matrices take as much memory as this many more patches would.
        return 1 if self.class_token else self.patches * (4 + self.patches // 64)

    def __call__(self, image: Canvas, arrays: Weights) -> Patches:
        for step in self.backbone:
            image = step(image, arrays)
        return self.leading(image, arrays, int)

    def leading(
        self, image: Any, arrays: PyTree, length: Callable[[int], int]
    ) -> Patches:
        patches = image.patches
        if self.class_token:
            centre, side = (as_float(image.size) + 1) / 2, image.size.max()
            whole = image.class_token, centre, side.astype(jnp.int32), jnp.array(True)
            patches = Patches(*(x[None] for x in whole))
        gains = jax.lax.rsqrt(squared_norm(patches.descriptors, keepdims=True) + TINY)
        scaled = patches._replace(descriptors=patches.descriptors * gains)
        return real_first(scaled, length(len(patches.mask)))
