"""Section 3 of "Bilevel Visual Words Coding for Image Classification" (IJCAI 2013)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
from jax import Array

from bvwc_jax.codebooks.codebook import cluster_count
from bvwc_jax.codebooks.kmeans import kmeans
from bvwc_jax.codebooks.projection import (
    Step,
    learn_projection,
    passive_aggressive_step,
    regress_projection,
    rule_words,
)
from bvwc_jax.codebooks.spectral import Embedding, spectral_embedding
from bvwc_jax.core.arguments import checked
from bvwc_jax.core.definitions import latest
from bvwc_jax.core.loops import map_each
from bvwc_jax.core.numerics import Scalar

_TRIPLETS_PER_DESCRIPTOR = 20


class BilevelWords(NamedTuple):
    """What `bilevel_codebook` learns. The paper's matrices are transposed here.

    Attributes:
      words: [m, dₑ] second-level words B₂.
      projection: [d, dₑ] P.
      first_level: [classes × h, d] first-level words B₁, class by class.
      embedding: [classes × h, dₑ] V.
      diagnostics: Single numbers by name, such as `projection_loss`.
    """

    words: Array
    projection: Array
    first_level: Array
    embedding: Array
    diagnostics: dict[str, Array]


@checked
def bilevel_codebook(
    key: Array,
    descriptors: Array,
    num_words: int = 2048,
    *,
    words_per_class: int = 500,
    embedding_dim: int = 32,
    iterations: int = 12,
    neighbors: int = 5,
    triplets: int = 2_000_000,
    margin: Scalar = 0.1,
    aggressiveness: Scalar = 0.01,
    hard_negatives: int = 0,
    average: bool = False,
    embed: Callable[[Array, int], Embedding | Array] = spectral_embedding,
    step: Step = passive_aggressive_step,
) -> BilevelWords:
    """Learns BVWC's words, and the projection that leads to them.

    A descriptor x is then coded in the words' space (Eq. 5), by Eq. 18:
    `soft_assignment(x @ projection, words)`. The earlier coders that the paper reviews
    are `vq` (Eq. 1), `sparse_code` (Eq. 2) and `llc_exact` (Eq. 3).

    Args:
      key: Random key.
      descriptors: [classes, n, d], such as rows of `dense_hog`.
      num_words: m. It is cut to a third of the first-level words. Static.
      words_per_class: h. It is cut to a third of n. Static.
      embedding_dim: dₑ. Static.
      iterations: Most steps of each k-means. Static.
      neighbors: k. Static.
      triplets: How many to learn from, up to 20 for each descriptor. With 0, P is that
        of the regression. Static.
      margin: η.
      aggressiveness: α.
      hard_negatives: As in `learn_projection`. Static.
      average: As in `learn_projection`. Static.
      embed: Takes B₁ and dₑ, and gives V or what `spectral_embedding` gives. Static.
      step: The update for one triplet, like `passive_aggressive_step`. Static.

    Returns:
      The [m, dₑ] `words` and the [d, dₑ] `projection`, with the `first_level` words,
      their `embedding`, and `diagnostics`.

    Examples:
      >>> descriptors = jax.random.uniform(jax.random.key(0), (3, 200, 16))
      >>> learned = bv.bilevel_codebook(
      ...     jax.random.key(1), descriptors, num_words=12, embedding_dim=4
      ... )
      >>> learned.words.shape, learned.projection.shape
      ((12, 4), (16, 4))
    """
    chex.assert_rank(descriptors, 3)
    classes, count, width = descriptors.shape
    first_key, second_key, triplet_key = jax.random.split(key, 3)

    # Section 3.1, first level: k-means within each class gives B₁.
    class_words = first_level_words(first_key, descriptors, words_per_class, iterations)
    first_level = class_words.reshape(-1, width)

    # Second level: embed B₁ as V (Eq. 4), and k-means of V gives B₂.
    embedded = latest(embed)(first_level, embedding_dim)
    embedding = embedded.points if isinstance(embedded, Embedding) else embedded
    chex.assert_shape(embedding, (len(first_level), embedding_dim))
    num_words = cluster_count(num_words, len(embedding))
    second_level = kmeans(second_key, embedding, num_words, iterations=iterations)
    words, diagnostics = (
        second_level.words,
        {"kmeans_objective": second_level.objective},
    )

    # Section 3.2: regressing V on B₁ gives a first P, for Eq. 5.
    projection = regress_projection(first_level, embedding)
    if not triplets or num_words <= neighbors:  # No word would be left for b⁻.
        return BilevelWords(words, projection, first_level, embedding, diagnostics)

    # The localized rule (Eqs. 6 and 7) names the words that should code a descriptor.
    # `draw_triplets` later takes b⁺ from those, and b⁻ from the others.
    class_embedding = embedding.reshape(classes, -1, embedding_dim)
    rule = map_each(
        rule_words,
        descriptors,
        class_words,
        class_embedding,
        words=words,
        neighbors=neighbors,
    )

    # Section 3.3: for each triplet (x, b⁺, b⁻), `step` takes the hinge loss (Eqs. 8 to
    # 10) and solves Eq. 11 by the update of Eq. 17, which Eqs. 12 to 16 derive.
    learned = learn_projection(
        triplet_key,
        projection,
        descriptors.reshape(-1, width),
        rule.reshape(-1, neighbors),
        words,
        steps=min(triplets, _TRIPLETS_PER_DESCRIPTOR * classes * count),
        margin=margin,
        aggressiveness=aggressiveness,
        hard_negatives=hard_negatives,
        average=average,
        step=latest(step),
    )
    for name in ("loss", "active_share", "initial_recall", "recall"):
        diagnostics[f"projection_{name}"] = getattr(learned, name)
    return BilevelWords(words, learned.projection, first_level, embedding, diagnostics)


def first_level_words(
    key: Array, descriptors: Array, words_per_class: int, iterations: int
) -> Any:
    """The [classes, h, d] k-means words of [classes, n, d] descriptors."""
    classes, count, _ = descriptors.shape
    return map_each(
        kmeans,
        jax.random.key_data(jax.random.split(key, classes)),
        descriptors,
        num_words=cluster_count(words_per_class, count),
        iterations=iterations,
        title="k-means of each class",
    ).words
