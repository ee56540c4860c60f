"""The container for the arrays that an encoder has learned."""

from typing import Any, NamedTuple


class Vocabulary(NamedTuple):
    """What one channel has learned. Only `words` is always there.

    Attributes:
      words: [m, dₑ].
      projection: [d, dₑ], from descriptors to the words' space.
      centers: [L, dₑ] subspaces of a hierarchical search, or cells of `shortlists`.
      first_level: [h, d] words that are searched in place of a projection.
      embedding: [h, dₑ] where those lie in the words' space.
      variances: [m, dₑ] of a Gaussian mixture, whose means are the words.
      priors: [m] of that mixture.
      whitening_mean: With `whitening`, the `Whitening` of the descriptors.
      whitening: Its matrix.
      channels: The vocabularies of the other channels, by name. Only the main channel's
        vocabulary has them.
      descriptor: The arrays that the descriptor learned, by name, or its `Weights`.
      extras: Any other arrays that the codebook learned, by name.
      shortlists: [L, M] the words that an approximate search tries in each cell.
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
    descriptor: Any = None
    extras: dict[str, Any] | None = None
    shortlists: Any = None

    @classmethod
    def of(cls, arrays: dict[str, Any]) -> "Vocabulary":
        """Makes one from arrays by name. Unknown names go into `extras`."""
        known = {name: array for name, array in arrays.items() if name in cls._fields}
        extras = {name: array for name, array in arrays.items() if name not in known}
        return cls(**{"extras": extras or None, **known})
