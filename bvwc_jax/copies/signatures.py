"""Computes signatures: short bit strings that are close for similar images."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.copies.fixed_words import fixed_words
from bvwc_jax.copies.simhash import SimHash
from bvwc_jax.core.numerics import same_arrays
from bvwc_jax.encoder.channel import ChannelBlend
from bvwc_jax.encoder.encoder import PureEncoder, describe
from bvwc_jax.encoder.names import MAIN
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.encoder.steps import Runner
from bvwc_jax.images.encoder_input import read_input
from bvwc_jax.images.loading import ImageSource
from bvwc_jax.images.pixels import Picture, from_array
from bvwc_jax.model import model_file
from bvwc_jax.model.encoder import Encoder, encoder_from_bytes
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.plan import encode_images, run_on

# The names under which models and indexes store the two fields.
PARTS = ("encoder", "signer")
_SIGNED_AT_ONCE = 16


@dataclasses.dataclass
class ResizedAgain(Sequence[Picture]):
    """Images as a model reads them, resized again for the signatures' encoder."""

    images: Sequence[Any]
    first: Preprocessing
    then: Preprocessing
    runtime: Runtime

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, row: Any) -> Any:
        pixels = read_input(self.images[row], self.first, self.runtime).pixels
        return from_array(pixels, self.then)


class SignatureEncoder(NamedTuple):
    """An encoder and a SimHash, which together give an image its signature."""

    encoder: Encoder
    simhash: SimHash

    @classmethod
    def from_parts(cls, parts: Any) -> "SignatureEncoder":
        """The reverse of `parts`."""
        encoder, simhash = (bytes(parts[name]) for name in PARTS)
        return cls(encoder_from_bytes(encoder), SimHash.from_bytes(simhash))

    def parts(self) -> dict[str, bytes]:
        """Returns each field as bytes, under the name that files store it by."""
        encoder = model_file.to_bytes(self.encoder, self.encoder.record)
        return {"encoder": encoder, "signer": self.simhash.to_bytes()}

    def of(self, images: Sequence[ImageSource], runtime: Runtime) -> np.ndarray:
        """The [n, bytes] signatures."""
        return self._signed(encode_images(images, self.encoder, runtime))

    def of_views(self, images: Sequence[ImageSource], runtime: Runtime) -> np.ndarray:
        """Returns the [n, 8, bytes] signatures of the mirror images and turns.

        The first is that of the image as it is.
        """
        fixed = fixed_words()
        if same_arrays(self.encoder.vocabulary, fixed.encoder.vocabulary):
            views: Any = map(
                fixed.eight_views, encode_images(images, self.encoder, runtime)
            )
        else:  # A model of format 3 or earlier may have learned words of its own.
            views = run_on(images, _eight_features, self.encoder, runtime)
        rows = self._signed(feature for view in views for feature in view)
        return rows.reshape(len(images), 8, rows.shape[1])

    def _signed(self, features: Any) -> np.ndarray:
        with parallel.one_blas_thread():
            rows = [np.empty((0, len(self.simhash.kept) // 8), np.uint8)]
            while some := list(itertools.islice(features, _SIGNED_AT_ONCE)):
                rows.append(self.simhash(np.stack(some)))
        return np.vstack(rows)


def _eight_features(encoder: PureEncoder, image: Any, run: Runner) -> list[Any]:
    channel, arrays = encoder.parts[MAIN]
    turned = dataclasses.replace(channel, blend=ChannelBlend(views="all"))
    return turned.features(describe(encoder, image, run)[0], arrays, run)
