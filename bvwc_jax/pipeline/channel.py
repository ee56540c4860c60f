"""One channel: from an image's patches to a pooled feature."""

import functools
import inspect
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict

from bvwc_jax import pooling, residuals
from bvwc_jax.coding import CODERS
from bvwc_jax.coding.codes import Codes
from bvwc_jax.descriptors import DESCRIPTORS, transforms, views
from bvwc_jax.neighbors import nearest_words, nearest_words_hierarchical
from bvwc_jax.numerics import as_float, map_tiles, matmul
from bvwc_jax.pipeline import parallel
from bvwc_jax.pipeline.describe import Described

_TILE = 256

Options = tuple[tuple[str, Any], ...]


class Vocabulary(NamedTuple):
    """What coding needs. Only `words` is always there.

    Attributes:
      words: [m, dₑ].
      projection: [d, dₑ], from descriptors to the words' space.
      centers: [L, dₑ] subspaces of a hierarchical search.
      first_level: [h, d] words that are searched in place of a projection.
      embedding: [h, dₑ] where those lie in the words' space.
      variances: [m, dₑ] of a Gaussian mixture, whose means are the words.
      priors: [m] of that mixture.
      whitening_mean: With `whitening`, the `Whitening` of the descriptors.
      whitening: Its matrix.
      channels: The vocabulary of each further channel, by name.
    """

    words: Any
    projection: Any = None
    centers: Any = None
    first_level: Any = None
    embedding: Any = None
    variances: Any = None
    priors: Any = None
    whitening_mean: Any = None
    whitening: Any = None
    channels: dict[str, "Vocabulary"] | None = None


class Located(NamedTuple):
    """Descriptors in the words' space (None if as they were), and their words."""

    points: Array | None
    indices: Array | None


class Transform(NamedTuple):
    """The static part of `config.transform`."""

    root: bool
    normalize: bool
    position: float

    @classmethod
    def of(cls, config: ConfigDict) -> "Transform":
        """Reads it from a config."""
        return cls(*(config.transform[name] for name in cls._fields))


class Recipe(NamedTuple):
    """A channel's settings, in a form that can be static.

    Attributes:
      transform: What is done to the descriptors.
      neighbors: How many nearest words the coder needs; 0 if it looks at all.
      coder: Its name.
      coding: Its arguments.
      grids: This and the rest are those of `config.pooling`.
    """

    transform: Transform
    neighbors: int
    coder: str
    coding: Options
    grids: tuple[tuple[int, int], ...]
    method: str
    power: float
    block_power: float
    normalization: str

    @classmethod
    def of(cls, config: ConfigDict) -> "Recipe":
        """Reads it from a one-channel config."""
        coding, wanted = config.coding, _arguments(config.coding.method)
        neighbors = coding.neighbors if "neighbors" in wanted else 1
        return cls(
            Transform.of(config),
            neighbors if "indices" in wanted else 0,
            coding.method,
            tuple(item for item in coding.items() if item[0] in wanted),
            pooling.grid_shapes(config.pooling.grids),
            *(config.pooling[name] for name in cls._fields[5:]),
        )


@functools.cache
def _arguments(method: str) -> frozenset[str]:
    return frozenset(inspect.signature(CODERS[method]).parameters)


def views_of(config: ConfigDict) -> dict[Any, views.View | None]:
    """The views that a channel averages over. None is the image as it is."""
    kind = DESCRIPTORS[config.descriptor.kind]
    return {
        moves: views.make_view(kind, moves) if any(moves) else None
        for moves in views.VIEWS[config.pooling.views]
    }


def transformed(
    descriptors: Array,
    positions: Array,
    size: Array,
    whitening: transforms.Whitening,
    transform: Transform,
) -> Array:
    """Applies the transforms in their order. A whitening of Nones is skipped."""
    if transform.root:
        descriptors = transforms.root_sift(descriptors)
    if whitening.matrix is not None:
        descriptors = transforms.whiten(
            descriptors, whitening, normalize=transform.normalize
        )
    if transform.position:
        return transforms.append_position(
            descriptors, positions, size, weight=transform.position
        )
    return descriptors


def whitening_of(vocabulary: Vocabulary) -> transforms.Whitening:
    """The whitening, or one of Nones."""
    return transforms.Whitening(vocabulary.whitening_mean, vocabulary.whitening)


def _map_rows(function: Any, rows: Any, count: Array | None) -> Any:
    return (
        map_tiles(function, rows, _TILE, count) if parallel.on_cpu() else function(rows)
    )


def prepare(
    image: Described,
    shared: tuple[views.View | None, transforms.Whitening],
    transform: Transform,
) -> Described:
    """The image in one view, with its descriptors transformed."""
    (view, whitening), patches, size = shared, image.patches, image.size
    if view is not None:
        positions, size = views.move(view, patches.positions, size)
        patches = patches._replace(positions=positions)

    def prepare_rows(rows: tuple[Array, Array]) -> Array:
        descriptors, positions = rows
        if view is not None:
            descriptors = descriptors.at[:, view.elements].get(mode="promise_in_bounds")
        return transformed(descriptors, positions, size, whitening, transform)

    points = _map_rows(prepare_rows, patches[:2], image.count)
    return Described(patches._replace(descriptors=points), size)


def locate(image: Described, vocabulary: Vocabulary, neighbors: int) -> Located:
    """Takes descriptors to the words' space, and searches there."""
    descriptors, count = image.patches.descriptors, image.count
    points = None
    if vocabulary.first_level is not None:
        nearest = nearest_words(descriptors, vocabulary.first_level, 1, count=count)
        points = vocabulary.embedding[nearest.indices[:, 0]]
    elif vocabulary.projection is not None:
        points = matmul(descriptors, vocabulary.projection)
    if not neighbors:
        return Located(points, None)
    queries = descriptors if points is None else points
    if vocabulary.centers is None:
        found = nearest_words(queries, vocabulary.words, neighbors, count=count)
    else:
        found = nearest_words_hierarchical(
            queries, vocabulary.centers, vocabulary.words, neighbors, count=count
        )
    return Located(points, found.indices)


def points_of(image: Described, located: Located) -> Array:
    """The descriptors in the words' space."""
    return image.patches.descriptors if located.points is None else located.points


def code(
    points: Array,
    indices: Array | None,
    vocabulary: Vocabulary,
    recipe: Recipe,
    count: Array | None = None,
) -> Codes:
    """The codes of an image's patches, as they are pooled.

    Here and in `pool`, `count` skips the padding, but rules out gradients.
    """
    wanted = _arguments(recipe.coder)

    def code_rows(rows: tuple[Array, Array | None]) -> Codes:
        known = {**vocabulary._asdict(), "indices": rows[1], **dict(recipe.coding)}
        return CODERS[recipe.coder](
            rows[0], **{name: known[name] for name in wanted & known.keys()}
        )

    codes = _map_rows(code_rows, (points, indices), count)
    if recipe.coder == "sparse":
        return codes._replace(weights=jnp.abs(codes.weights))
    return codes


def pool(
    image: Described,
    points: Array,
    codes: Codes,
    vocabulary: Vocabulary,
    recipe: Recipe,
    count: Array | None = None,
) -> Array:
    """[cells × words, width] blocks, which scale with the codes' weights."""
    patches, words = image.patches, len(vocabulary.words)
    if recipe.method in pooling.METHODS:
        return pooling.spatial_pyramid(
            codes,
            patches.positions,
            image.size,
            words,
            grids=recipe.grids,
            method=recipe.method,
            normalization="none",
            mask=patches.mask,
        )[:, None]
    model = [vocabulary.words]
    if recipe.method == "fisher":
        model += [vocabulary.variances, vocabulary.priors]
    function: Any = residuals.vlad if len(model) == 1 else residuals.fisher_vector
    weights = jnp.where(patches.mask[:, None], codes.weights, 0)
    if recipe.method == "fisher" and count is None:
        weights *= len(points) / as_float(patches.mask.sum())  # A mean of real rows.
    levels = []
    for rows, columns in recipe.grids:
        # Each cell has a copy of the words.
        cell = pooling.cell_of(patches.positions, as_float(image.size), rows, columns)
        placed = Codes(codes.indices + words * cell[:, None], weights)
        copies = [jnp.concatenate([array] * (rows * columns)) for array in model]
        levels.append(function(placed, points, *copies, count=count))
    return jnp.concatenate(levels)


def normalize(blocks: Array, recipe: Recipe) -> Array:
    """The feature of pooled blocks."""
    feature = residuals.power_normalize(
        blocks, power=recipe.power, block_power=recipe.block_power
    ).ravel()
    return feature / pooling.feature_norm(feature, recipe.normalization)


def finish(
    item: tuple[Described, Located],
    vocabulary: Vocabulary,
    recipe: Recipe,
    differentiable: bool = False,
) -> Array:
    """Codes, pools and normalises one view of an image."""
    image, located = item
    points, count = points_of(*item), None if differentiable else image.count
    codes = code(points, located.indices, vocabulary, recipe, count)
    return normalize(pool(image, points, codes, vocabulary, recipe, count), recipe)
