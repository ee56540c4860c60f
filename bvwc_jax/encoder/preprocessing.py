"""Resizes an image and splits it into grey and colour planes, for the descriptors."""

import math
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.core.arguments import are_pixels, is_known
from bvwc_jax.core.errors import InputError, require
from bvwc_jax.core.numerics import as_float, pad_rows
from bvwc_jax.core.types import AnyArray
from bvwc_jax.descriptors.canvas import LUMA, Canvas
from bvwc_jax.descriptors.precomputed import LocalFeatures
from bvwc_jax.descriptors.resampling import resample, resampling
from bvwc_jax.encoder.regions import IGNORED_GREY, covered

# A grey picture that was saved as a colour JPEG has less chroma than this.
COLORLESS = 0.02
GREY = (
    "The model learned from colour, and is given grey pixels{}. If they come from "
    "read_image, give that color=True."
)


class Preprocessing(NamedTuple):
    """The settings by which an encoder's images are read and resized.

    Attributes:
      max_side: A longer side above this is shrunk to it.
      min_side: A longer side below this is enlarged to it.
      value_range: The (black, white) of files and arrays that are not 8-bit.
      color: Whether colour is read.
      least_side: A side below this has its edge repeated, so one patch fits.
      precomputed: If not 0, it takes `LocalFeatures` of this width, not pixels.
      range_learned: Whether `value_range` was learned from the training images, and not
        set by the user.
      profiles: Whether colour profiles are applied.
      colorful: Whether the training images were in colour, and the model uses it.
      quick: Whether a large JPEG is decoded no further than is needed.
      longest: If not 0, images are resized by area: `max_side` and `min_side` limit the
        side of a square of the same area. This then limits the longer side.
      tiled: Whether images keep their size, to be judged in tiles.
      source_side: If not 0, a larger image is first shrunk to this, so that it has no
        finer detail than the training images had before they were enlarged.
      ignored: The top, left, bottom and right of boxes that are painted grey, as
        shares of the image's sides.
    """

    max_side: int
    min_side: int = 0
    value_range: tuple[float, ...] = ()
    color: bool = False
    least_side: int = 1
    precomputed: int = 0
    range_learned: bool = False
    profiles: bool = True
    colorful: bool = False
    quick: bool = True
    longest: int = 0
    tiled: bool = False
    source_side: int = 0
    ignored: tuple[float, ...] = ()

    def resized(self, max_side: int, min_side: int, color: bool) -> "Preprocessing":
        """Returns a copy that reads pixel values in the same way, at another size."""
        sizes: Any = {"max_side": max_side, "min_side": min_side, "least_side": 1}
        sizes |= {"source_side": 0, "ignored": ()}
        return self._replace(
            color=color, precomputed=0, longest=0, tiled=False, **sizes
        )

    def shape(self, height: float, width: float) -> tuple[int, int]:
        """The size that an image is resized to."""
        longer = max(height, width)
        side = math.sqrt(height * width) if self.longest else longer
        scale = min(max(side, self.min_side), self.max_side) / side
        scale = 1 if self.tiled else min(scale, self.widest / longer)
        return max(1, round(height * scale)), max(1, round(width * scale))

    @property
    def at_source(self) -> "Preprocessing":
        """The first of two resizings, which shrinks an image to `source_side`."""
        sizes: Any = {"max_side": self.source_side, "min_side": 0, "least_side": 1}
        return self._replace(source_side=0, ignored=(), **sizes)

    @property
    def margin(self) -> int:
        """How many pixels resizing can spread an ignored one over."""
        return (
            math.ceil(4 * self.min_side / self.source_side) if self.source_side else 4
        )

    @property
    def widest(self) -> int:
        """The longest side that a resized image can have."""
        return max(self.longest, self.max_side)

    def check_kind(self, image: Any) -> None:
        """Raises `InputError` for pixels in place of descriptors, or the reverse."""
        kinds = ["pixels", "LocalFeatures"]
        wanted, given = bool(self.precomputed), isinstance(image, LocalFeatures)
        message = f"the encoder takes {kinds[wanted]}, not {kinds[given]}"
        require(wanted == given, message)


class Padded(NamedTuple):
    """Pixels with padding below them and to their right, and their own [2] size."""

    pixels: Any
    size: Any


def in_range(image: Array | LocalFeatures) -> Any:
    """Whether the values of an image from `as_input` are in the range of pixels."""
    if isinstance(image, LocalFeatures):
        return True
    return are_pixels(image.pixels if isinstance(image, Padded) else image)


def has_color(image: Canvas | LocalFeatures) -> Any:
    """Whether a preprocessed image has any colour."""
    chroma = getattr(image, "chroma", None)
    return False if chroma is None else jnp.abs(chroma).max() > COLORLESS


def as_input(
    image: AnyArray | LocalFeatures, preprocessing: Preprocessing
) -> Array | LocalFeatures:
    """Checks what an encoder is called on, before it is traced."""
    preprocessing.check_kind(image)
    if preprocessing.precomputed:
        whole = list | tuple
        return jax.tree.map(jnp.asarray, image, is_leaf=lambda x: isinstance(x, whole))
    if not isinstance(image, np.ndarray | Array):
        raise InputError(
            f"Call it on an array of pixels, not {type(image).__name__}. For files and "
            "lists, use read_image, or the methods scores and encode."
        )
    require(
        image.ndim in (2, 3)
        and image.shape[2:] in ((), (1,), (3,))
        and image.size != 0,
        f"Pixels must be [height, width] or [height, width, 3], not {image.shape}. For "
        "a stack of images, use jax.vmap.",
    )
    if image.dtype == np.uint8:
        return as_float(image) / 255
    check_values(image)
    return as_float(image)


def check_values(pixels: AnyArray) -> None:
    """Raises `InputError` unless the pixels are uint8, or floats from 0 to 1.

    The range of traced values cannot be checked.
    """
    if pixels.dtype == np.uint8:
        return
    wanted = "Pixels must be floats from 0 to 1, or uint8"
    require(
        jnp.issubdtype(pixels.dtype, jnp.floating),
        f"{wanted}, not {pixels.dtype}. read_image scales other kinds.",
    )
    if is_known(pixels) and not are_pixels(values := np.asarray(pixels, np.float32)):
        raise InputError(
            f"{wanted}, and these go from {values.min():.3g} to {values.max():.3g}. "
            "Give them without standardising them."
        )


def frame(image: Any, preprocessing: Preprocessing) -> Canvas | LocalFeatures:
    """Resizes an image and paints its ignored regions, as a pure function.

    It gives what `read_image` and the padding of a batch give on the host.

    Symbolic sides, which `jax.export` allows, get the largest canvas.
    """
    if preprocessing.precomputed:
        # With no row at all, there would be nothing to mask.
        rows = len(image.descriptors)
        mask = jnp.ones(rows, bool) if image.mask is None else image.mask
        arrays = image.descriptors, image.positions, mask
        points, positions, mask = (pad_rows(array, max(rows, 1)) for array in arrays)
        return LocalFeatures(points, positions, as_float(image.size), mask)
    pixels, own_size = image if isinstance(image, Padded) else (image, None)
    chex.assert_type(pixels, float)
    planes, stored = _planes(pixels, preprocessing.color), pixels.shape[:2]
    sides = stored if own_size is None else tuple(own_size)
    if preprocessing.tiled:
        planes, size = _as_it_is(planes, preprocessing)
    else:
        shape, canvas = _shape_and_canvas(
            sides, stored, own_size is not None, preprocessing
        )
        if preprocessing.source_side:
            first = _shape_and_canvas(
                sides, stored, own_size is not None, preprocessing.at_source
            )
            planes, sides = _resized(planes, sides, *first, 1)[0], tuple(first[0])
        planes, size = _resized(planes, sides, shape, canvas, preprocessing.least_side)
    if preprocessing.ignored:
        inside = covered(
            preprocessing.ignored, planes.shape, size, preprocessing.margin, jnp
        )
        grey = np.array([IGNORED_GREY, 0, 0], np.float32)[: planes.shape[2]]
        planes = jnp.where(inside[..., None], grey, planes)
    return Canvas(
        planes[..., 0], planes[..., 1:] if preprocessing.color else None, size
    )


def _shape_and_canvas(
    sides: Any, stored: Any, padded: bool, preprocessing: Preprocessing
) -> tuple[Any, tuple[int, int]]:
    """An image's resized shape, which may be traced, and that of its array."""
    if padded:
        least = max(preprocessing.min_side, preprocessing.least_side)
        most = [min(max(side, least), preprocessing.widest) for side in stored]
        canvas = (
            (preprocessing.widest,) * 2 if preprocessing.longest else (most[0], most[1])
        )
        return _traced_shape(sides, preprocessing), canvas
    if any(map(jax.export.is_symbolic_dim, sides)):
        return _traced_shape(sides, preprocessing), (preprocessing.widest,) * 2
    shape = preprocessing.shape(*sides)
    return shape, (
        max(shape[0], preprocessing.least_side),
        max(shape[1], preprocessing.least_side),
    )


def _resized(
    planes: Array, sides: Any, shape: Any, canvas: tuple[int, int], least_side: int
) -> tuple[Array, Array]:
    size = jnp.maximum(jnp.asarray(shape, jnp.int32), least_side)
    if isinstance(shape, tuple) and canvas == shape == sides:
        return planes, size
    down, across = (
        resampling(sides[axis], shape[axis], (canvas[axis], planes.shape[axis]))
        * (jnp.arange(canvas[axis]) < size[axis])[:, None]
        for axis in (0, 1)
    )
    planes = resample(planes, down, across)
    lowest = np.array([0, -1, -1], np.float32)[: planes.shape[2]]
    # Unlike `clip`, this keeps the whole gradient of pure black and white.
    return jnp.where(planes < lowest, lowest, jnp.where(planes > 1, 1, planes)), size


def _as_it_is(planes: Array, preprocessing: Preprocessing) -> tuple[Array, Array]:
    sides = [
        jax.core.max_dim(side, preprocessing.least_side) for side in planes.shape[:2]
    ]
    rows, columns = (jnp.arange(side) for side in sides)
    planes = planes.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    return planes, jnp.stack([jnp.asarray(side, jnp.int32) for side in sides])


def _planes(pixels: Array, color: bool) -> Array:
    """Grey, and with `color` red - grey and blue - grey."""
    if pixels.shape[2:] != (3,):
        grey = pixels.reshape(*pixels.shape[:2], 1)
        return jnp.pad(grey, ((0, 0), (0, 0), (0, 2 * color)))
    green = pixels[..., 1]
    red, blue = pixels[..., 0] - green, pixels[..., 2] - green
    shift = float(LUMA[0]) * red + float(LUMA[2]) * blue
    return jnp.stack([green + shift, red - shift, blue - shift][: 1 + 2 * color], -1)


def _traced_shape(sides: Any, preprocessing: Preprocessing) -> Array:
    """`Preprocessing.shape` in integers, rounding half to even."""
    sides = jnp.stack([jnp.asarray(side, jnp.int32) for side in sides])
    longer = sides.max()
    if preprocessing.longest:
        side = jnp.sqrt(as_float(sides).prod())
        scale = side.clip(preprocessing.min_side, preprocessing.max_side) / side
        scale = jnp.minimum(scale, preprocessing.widest / longer)
        return jnp.maximum(jnp.rint(sides * scale).astype(jnp.int32), 1)
    wanted = longer.clip(preprocessing.min_side, preprocessing.max_side)
    whole, rest = jnp.divmod(sides * wanted, longer)
    return jnp.maximum(whole + (2 * rest + whole % 2 > longer), 1)
