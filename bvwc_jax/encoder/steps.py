"""The steps of encoding one image, which can be compiled together or apart.

Each has the form `step(*inputs, arrays, static)`.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from bvwc_jax.coding.coder import Coder
from bvwc_jax.coding.codes import Codes, check_codes
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core.errors import require
from bvwc_jax.core.numerics import map_rows
from bvwc_jax.core.types import PyTree
from bvwc_jax.descriptors import transforms, views
from bvwc_jax.descriptors.descriptor import Descriptor
from bvwc_jax.descriptors.patches import DescribedImage
from bvwc_jax.descriptors.transforms import Transform, Whitening, project_rows
from bvwc_jax.neighbors import cells
from bvwc_jax.neighbors.exact import nearest_words
from bvwc_jax.pooling.normalization import feature_norm
from bvwc_jax.pooling.pooling import Pooling

_ROW_STEP = 4096


class Rows(NamedTuple):
    """How an image's patches are laid out.

    Attributes:
      rounded: Pad them to one of a few lengths, which then share compilations.
      counted: Skip the padding; see `DescribedImage`.
    """

    rounded: bool = False
    counted: bool = False


class NearestWords(NamedTuple):
    """The projected descriptors, or None without a projection, and their words."""

    points: Array | None
    indices: Array | None


def rounded_rows(count: int) -> int:
    """Rounds up to a power of two, or above 4,096 to a multiple of 4,096."""
    count = max(count, 1)
    return min(1 << (count - 1).bit_length(), -(-count // _ROW_STEP) * _ROW_STEP)


def describe(
    image: PyTree, arrays: PyTree, static: tuple[Descriptor, Rows]
) -> DescribedImage:
    """The image's patches."""
    descriptor, layout = static
    patches = descriptor.leading(image, arrays, rounded_rows if layout.rounded else int)
    chex.assert_shape(patches.descriptors, (None, descriptor.width))
    count = patches.mask.sum() if layout.counted else None
    return DescribedImage(patches, image.size, count)


def advance(image: PyTree, arrays: PyTree, step: Any) -> Any:
    """Runs one step of a descriptor's backbone."""
    return step(image, arrays)


def root(image: DescribedImage, arrays: None, static: None) -> DescribedImage:
    """The image with RootSIFT descriptors, which all its views share."""
    return image.holding(transforms.root_rows(image.patches.descriptors, image.count))


def prepare(
    image: DescribedImage,
    arrays: tuple[views.View | None, Whitening],
    transform: Transform,
) -> DescribedImage:
    """Mirrors or turns the descriptors, whitens them and appends their positions."""
    (view, whitening), (patches, size, count) = arrays, image
    if view is not None:
        positions, size = views.move(view, patches.positions, size)
        patches = patches._replace(positions=positions)
    elements = None if view is None else view.elements
    points = transform.after_root(*patches[:2], size, whitening, elements, count)
    return DescribedImage(patches._replace(descriptors=points), size, count)


def locate(image: DescribedImage, vocabulary: Vocabulary, nearest: int) -> NearestWords:
    """Takes descriptors to the words' space, and searches there."""
    descriptors, count = image.patches.descriptors, image.patches.mask.sum()
    points = None
    if vocabulary.first_level is not None:
        first = nearest_words(descriptors, vocabulary.first_level, 1, count=count)
        points = vocabulary.embedding[first.indices[:, 0]]
    elif vocabulary.projection is not None:
        points = project_rows(descriptors, vocabulary.projection, image.count)
    if not nearest:
        return NearestWords(points, None)
    queries = descriptors if points is None else points
    among: list[Any] = [vocabulary.words]
    search: Any = nearest_words
    if vocabulary.shortlists is not None:
        lists = cells.Shortlists(vocabulary.centers, vocabulary.shortlists)
        search, among = cells.nearest_words_approximate, [*among, lists]
    elif vocabulary.centers is not None:
        search, among = cells.nearest_words_hierarchical, [vocabulary.centers, *among]
    return NearestWords(points, search(queries, *among, nearest, count=count).indices)


def code(
    image: DescribedImage, located: NearestWords, vocabulary: Vocabulary, coder: Coder
) -> tuple[Codes, DescribedImage]:
    """The codes, and the image with its descriptors in the words' space."""
    image = image if located.points is None else image.holding(located.points)

    def code_rows(rows: tuple[Array, PyTree]) -> Codes:
        codes = coder(rows[0], vocabulary, rows[1])
        require(
            isinstance(codes, tuple) and len(codes) == 2,
            f"The coder {coder.registered_name} must return Codes(indices, weights).",
        )
        return Codes(*codes)

    rows = image.patches.descriptors, located.indices
    codes = map_rows(code_rows, rows, image.count)
    check_codes(codes)
    return codes, image


def finish(
    image: DescribedImage,
    located: NearestWords,
    vocabulary: Vocabulary,
    static: tuple[Coder, Pooling],
) -> Array:
    """Codes, pools and normalises one view of an image."""
    coder, pooling = static
    blocks = pooling(*code(image, located, vocabulary, coder), vocabulary)
    require(
        blocks.size == (width := pooling.width(*vocabulary.words.shape)),
        f"The pooling {pooling.registered_name} gives {blocks.size} values, not "
        f"{width}. Its block_width must say how many each word gets in a cell.",
    )
    return pooling.normalize(blocks)


def view_divisor(features: list[Array], normalization: str) -> Array:
    """What the sum of a channel's views is divided by."""
    if len(features) == 1:
        return jnp.float32(1)
    mean = sum(features[1:], features[0]) / len(features)
    return len(features) * feature_norm(mean, normalization)


def join(channels: list[list[Array]], gains: Array, norms: tuple[str, ...]) -> Array:
    """The whole feature, from those of every channel's views."""
    parts = zip(channels, gains, norms, strict=True)
    return jnp.concatenate(
        [sum(x[1:], x[0]) * (gain / view_divisor(x, norm)) for x, gain, norm in parts]
    )


class Runner:
    """Runs each step at once. `runtime.plan.Plan` records them instead, for batches."""

    def __init__(self, rows: Rows = Rows()) -> None:  # noqa: B008
        self.rows = rows

    def __call__(
        self,
        step: Callable[..., PyTree],
        inputs: PyTree,
        arrays: PyTree,
        static: PyTree,
    ) -> PyTree:
        """Runs a step. Callers must treat `inputs` and the result as opaque."""
        return step(*inputs, arrays, static)

    def each_view(
        self, function: Callable[..., PyTree], chosen: list[views.View]
    ) -> list[PyTree]:
        """Calls `function` for each view, in a loop that is compiled once."""
        stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *chosen)
        results = jax.lax.map(function, stacked)
        pickers = map(operator.itemgetter, range(len(chosen)))
        return [jax.tree.map(pick, results) for pick in pickers]
