"""From described images to pooled features."""

import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from bvwc_jax.coding import CODERS
from bvwc_jax.coding.codes import Codes
from bvwc_jax.configs.validation import feature_width
from bvwc_jax.data.images import ImageSource
from bvwc_jax.neighbors import nearest_words, nearest_words_hierarchical
from bvwc_jax.numerics import map_tiles, matmul
from bvwc_jax.pipeline import parallel
from bvwc_jax.pipeline.describe import Described, map_described
from bvwc_jax.pooling import spatial_pyramid
from bvwc_jax.progress import progress

_CODING_TILE = 256

Options = tuple[tuple[str, Any], ...]


class Vocabulary(NamedTuple):
    """What coding needs. Only `words` is always there.

    Attributes:
      words: [m, dₑ].
      projection: [d, dₑ], from descriptors to the words' space.
      centers: [L, dₑ] subspaces of a hierarchical search.
      first_level: [h, d] words that are searched in place of a projection.
      embedding: [h, dₑ] where those lie in the words' space.
    """

    words: Any
    projection: Any = None
    centers: Any = None
    first_level: Any = None
    embedding: Any = None


class Located(NamedTuple):
    """Descriptors in the words' space (None if as they were), and their words."""

    points: Array | None
    indices: Array | None


class Encoder(NamedTuple):
    """A vocabulary, and the config that says how to code and pool with it."""

    config: ConfigDict
    vocabulary: Vocabulary

    @property
    def width(self) -> int:
        """The length of a feature."""
        return feature_width(self.config, len(self.vocabulary.words))

    @property
    def neighbors(self) -> int:
        """How many nearest words the coder needs; 0 if it looks at all of them."""
        arguments = _arguments(self.config.coding.method)
        if "neighbors" in arguments:
            return self.config.coding.neighbors
        return int("indices" in arguments)

    @property
    def coding(self) -> tuple[str, Options]:
        """The coder's name and arguments, in a form that can be static."""
        coding = self.config.coding
        wanted = _arguments(coding.method)
        return coding.method, tuple(
            item for item in coding.items() if item[0] in wanted
        )

    @property
    def pooling(self) -> Options:
        """The arguments of `spatial_pyramid`, likewise."""
        return tuple(self.config.pooling.items())


@functools.cache
def _arguments(method: str) -> frozenset[str]:
    return frozenset(inspect.signature(CODERS[method]).parameters)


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


def code(
    image: Described, located: Located, words: Array, coding: tuple[str, Options]
) -> Codes:
    """The codes of an image's patches, as they are pooled."""
    method, options = coding
    points = image.patches.descriptors if located.points is None else located.points

    def code_rows(rows: tuple[Array, Array | None]) -> Codes:
        searched = {"indices": rows[1]} if "indices" in _arguments(method) else {}
        return CODERS[method](rows[0], words, **dict(options), **searched)

    tile = _CODING_TILE if parallel.on_cpu() else len(points)
    codes = map_tiles(code_rows, (points, located.indices), tile, image.count)
    return (
        codes._replace(weights=jnp.abs(codes.weights)) if method == "sparse" else codes
    )


def pool(image: Described, codes: Codes, num_words: int, pooling: Options) -> Array:
    """An image's feature."""
    patches = image.patches
    return spatial_pyramid(
        codes,
        patches.positions,
        image.size,
        num_words,
        mask=patches.mask,
        **dict(pooling),
    )


def _code_and_pool(
    item: tuple[Described, Located],
    words: Array,
    coding: tuple[str, Options],
    pooling: Options,
) -> Array:
    return pool(item[0], code(*item, words, coding), len(words), pooling)


def encode_with_each(
    images: Sequence[ImageSource], encoders: Sequence[Encoder]
) -> Iterator[list[np.ndarray]]:
    """Yields each image's feature under every encoder.

    The image and descriptor settings are those of the first. Encoders with the
    very same arrays share one search.
    """
    spaces = [tuple(map(id, encoder.vocabulary)) for encoder in encoders]
    searches = {}
    for space, encoder in dict(zip(spaces, encoders, strict=True)).items():
        k = max(
            e.neighbors for s, e in zip(spaces, encoders, strict=True) if s == space
        )
        searches[space] = (
            parallel.batched(locate, k),
            parallel.replicate(encoder.vocabulary),
        )
    finishes = [parallel.batched(_code_and_pool, e.coding, e.pooling) for e in encoders]

    def encode(batch: Described) -> list[Array]:
        located = {
            space: run(batch, shared) for space, (run, shared) in searches.items()
        }
        return [
            finish((batch, located[space]), searches[space][1].words)
            for finish, space in zip(finishes, spaces, strict=True)
        ]

    features = map_described(encode, images, encoders[0].config)
    yield from progress(features, "Encoding", len(images))


def encode(images: Sequence[ImageSource], encoder: Encoder) -> Iterator[np.ndarray]:
    """Yields each image's feature."""
    return (features[0] for features in encode_with_each(images, [encoder]))
