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
      works_in_grey: Whether it is useful on grey images, although it reads colour.
      resizes: Whether it first resizes the image, so that padding costs it little.
      needs_pixels: False if it takes `LocalFeatures` in place of an image.
      on_grid: Whether its patches are windows of the image's own pixels.
      is_pretrained: Whether its arrays are weights that are fetched by name.
      native_kernel: The name of the native kernel that computes it, or None. A kernel
        skips the padding.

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
        """How the elements are permuted if the image is mirrored or transposed.

        Each of the two lists gives the source of every element. If this is None,
        features cannot be averaged over views.
        """
        return None

    @property
    def only_for_color(self) -> bool:
        """Whether an extra channel with this descriptor is left out for grey images."""
        return self.needs_color and not self.works_in_grey

    @property
    def of_whole_image(self) -> bool:
        """Whether it gives one descriptor for the whole image, and not for patches."""
        return False

    @property
    def backbone(self) -> tuple[Callable[[Any, Any], Any], ...]:
        """The costly first steps, such as a network. Each is `step(image, arrays)`.

        The method `leading` gets their result. Channels whose steps are equal run them
        only once.
        """
        return ()

    @property
    def needs_host(self) -> str | None:
        learns = type(self).learn is not Descriptor.learn
        return self.selector if learns else None

    def count(self, shape: Sequence[int]) -> int:
        """The approximate number of patches, to estimate memory, or 0 if unknown."""
        return 0

    def for_small_images(self, side: int, factor: float) -> Self:
        """Returns itself with its patches scaled by `factor`, to fit within `side`."""
        return self

    def learn(self, key: Array, images: Iterator[Canvas]) -> dict[str, Any]:
        """Learns its arrays, by name, from an iterator of shuffled, unpadded images."""
        return {}

    def __call__(self, image: Any, arrays: PyTree) -> Patches:
        """Describes a `Canvas`. Its padding must change no unmasked patch."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")

    def leading(
        self, image: Any, arrays: PyTree, length: Callable[[int], int]
    ) -> Patches:
        """Returns the patches with the real ones first, padded to a static length.

        `length` maps the largest possible number of patches to the number of rows.
        """
        patches = self(image, arrays)
        return real_first(patches, length(len(patches.mask)))

    def check_output(self, arrays: PyTree, side: int) -> None:
        """Describes a trial image, and raises `InputError` if that goes wrong.

        It checks the width, looks for NaN, and checks that padding changes nothing.
        """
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
