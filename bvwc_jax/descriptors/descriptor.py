"""The base class of local descriptors, such as HOG."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax import Array

from bvwc_jax.core.errors import require
from bvwc_jax.core.stages import Stage
from bvwc_jax.core.types import PyTree
from bvwc_jax.descriptors.canvas import Canvas
from bvwc_jax.descriptors.patches import Patches, real_first


class Descriptor(Stage):
    """The base class of descriptors, which turn an image into local patches.

    To add one, subclass it, define `width` and `__call__`, and `register` the subclass.

    Attributes:
      needs_color: Whether it reads `image.rgb` or `image.chroma`.
      works_in_grey: Whether, though it reads colour, it is of use for grey images.
      resizes: Whether it first resizes the image, so that padding costs it little.
      needs_pixels: False if it takes `LocalFeatures` in place of an image.
      on_grid: Whether its patches are windows of the image's own pixels.
      is_pretrained: Whether its arrays are weights that are fetched by name.
      native_kernel: The native kernel that computes it, at no cost for padding, if any.

    Examples:
      >>> @bv.register("raw_pixels")
      ... class RawPixels(bv.Descriptor):
      ...     width, least_side = 16, 4
      ...
      ...     def __call__(self, image, arrays):
      ...         rows, columns = (side // 4 for side in image.grey.shape)
      ...         cut = image.grey[: 4 * rows, : 4 * columns].reshape(rows, 4, -1, 4)
      ...         grid = cut.swapaxes(1, 2).reshape(rows, columns, 16)
      ...         return bv.Patches.on_grid(grid, image.size, side=4, stride=4)
      >>> config = bv.get_config("llc", {"descriptor.kind": "raw_pixels"})
    """

    section = "descriptor"
    selector = "descriptor.kind"
    registry: ClassVar[dict[str, Any]] = {}

    needs_color: ClassVar[bool] = False
    works_in_grey: ClassVar[bool] = False
    resizes: ClassVar[bool] = False
    needs_pixels: ClassVar[bool] = True
    on_grid: ClassVar[bool] = False
    is_pretrained: ClassVar[bool] = False
    native_kernel: ClassVar[str | None] = None

    @property
    def width(self) -> int:
        """The length of a descriptor."""
        raise NotImplementedError(f"{type(self).__name__} must define width.")

    @property
    def least_side(self) -> int:
        """The side that one patch needs. A smaller image has its edge repeated."""
        return 1

    @property
    def most_side(self) -> int:
        """The side of the largest patch, which `image.max_side` must allow."""
        return self.least_side

    @property
    def symmetry(self) -> tuple[Sequence[int], Sequence[int]] | None:
        """Where each element comes from in the mirrored, and the transposed, image.

        Without it, there is no averaging over views.
        """
        return None

    @property
    def only_for_color(self) -> bool:
        """Whether a further channel of it is left out where the images are grey."""
        return self.needs_color and not self.works_in_grey

    @property
    def of_whole_image(self) -> bool:
        """Whether it gives one descriptor, which no part of the image accounts for."""
        return False

    @property
    def backbone(self) -> tuple[Callable[[Any, Any], Any], ...]:
        """The costly first steps, such as a network. Each is `step(image, arrays)`.

        `leading` gets their result. Channels whose steps are equal run them only once.
        """
        return ()

    @property
    def needs_host(self) -> str | None:
        learns = type(self).learn is not Descriptor.learn
        return self.selector if learns else None

    def count(self, shape: Sequence[int]) -> int:
        """About how many patches a canvas has, to estimate memory. 0 is unknown."""
        return 0

    def for_small_images(self, side: int, factor: float) -> Self:
        """Returns itself with its patches scaled by `factor`, to fit within `side`."""
        return self

    def learn(self, key: Array, images: Iterator[Canvas]) -> dict[str, Any]:
        """Its arrays by name, from as many shuffled, unpadded images as it takes."""
        return {}

    def __call__(self, image: Any, arrays: PyTree) -> Patches:
        """Describes a `Canvas`. Its padding must change no unmasked patch."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")

    def leading(
        self, image: Any, arrays: PyTree, length: Callable[[int], int]
    ) -> Patches:
        """Returns the patches with the real ones first, padded to a static length.

        `length` takes the most patches that there could be, and gives the number of
        rows.
        """
        patches = self(image, arrays)
        return real_first(patches, length(len(patches.mask)))

    def check_output(self, arrays: PyTree, side: int) -> None:
        """Raises `InputError` unless a trial image gets the patches it promises."""
        shape, name = (side, side + 7), self.registered_name
        planes = np.random.default_rng(0).random((*shape, 3), np.float32)
        planes[..., 1:] *= 0.1

        def real_rows(padding: int) -> np.ndarray:
            padded = np.pad(planes, ((0, padding), (0, padding), (0, 0)))
            chroma = padded[..., 1:] if self.needs_color else None
            image = Canvas(padded[..., 0], chroma, np.array(shape, np.int32))
            patches = jax.device_get(jax.jit(self.__call__)(image, arrays))
            require(
                patches.descriptors.shape == (len(patches.mask), self.width),
                f"The descriptor {name} has the width {self.width}, but gives "
                f"descriptors of shape {patches.descriptors.shape}.",
            )
            return np.hstack(patches[:2])[patches.mask]

        plain, padded = real_rows(0), real_rows(side // 2 + 3)
        require(np.isfinite(plain).all(), f"The descriptor {name} gives NaN or ∞.")
        require(
            plain.shape == padded.shape
            and np.allclose(plain, padded, 1e-3, 1e-3 * plain[:, :-2].std()),
            f"The descriptor {name} changes when its image is padded. It must read "
            "only the pixels within image.size, and mask the patches beyond it.",
        )
