"""Signatures of a set of images, by which their near-duplicates are recognised."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.data.images import ImageSource
from bvwc_jax.data.inputs import read_input
from bvwc_jax.data.pixels import Picture, from_array
from bvwc_jax.encoder.channel import Blend
from bvwc_jax.encoder.encoder import PureEncoder, describe
from bvwc_jax.encoder.framing import Framing
from bvwc_jax.encoder.names import MAIN
from bvwc_jax.models import model_file
from bvwc_jax.models.signer import Signer
from bvwc_jax.progress import progress
from bvwc_jax.runtime.plan import IMAGE, encode_images, plan_for

BITS = 4096

# Images of one kind are all somewhat alike. A near-duplicate is far more alike than
# this many others, or else as alike as only a copy is.
_CROWD, _LEAST_LEAD, _SURE_COSINE = 20, 0.33, 0.8
_BLANK = 0.02
_QUERIES_AT_ONCE = 256


class Thumbnails(Sequence[Picture]):
    """Images as a model reads them, then at the signatures' size."""

    def __init__(
        self, images: Sequence[Any], model: Framing, own: Framing, runtime: Runtime
    ) -> None:
        self._images, self._model, self._own = images, model, own
        self._runtime = runtime
        self.blank: set[int] = set()

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, row: Any) -> Any:
        pixels = read_input(self._images[row], self._model, self._runtime).pixels
        if np.ptp(pixels) < _BLANK:
            self.blank.add(row)
        return from_array(pixels, self._own)


class Signatures(NamedTuple):
    """An encoder of their own, its `Signer`, and each image's [BITS / 8] `rows`."""

    encoder: PureEncoder
    signer: Signer
    rows: np.ndarray

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Signatures":
        """Of `encoder` and `signer`, as their files' bytes, and `rows`."""
        encoder = model_file.from_bytes(arrays["encoder"].tobytes()).encoder
        return cls(
            encoder, Signer.from_bytes(arrays["signer"].tobytes()), arrays["rows"]
        )

    def of(self, images: Thumbnails, runtime: Runtime) -> "Signatures":
        """The signatures of other images."""
        rows = np.zeros((len(images), BITS // 8), np.uint8)
        for row, feature in enumerate(encode_images(images, self.encoder, runtime)):
            rows[row] = self.signer(feature) * (row not in images.blank)
        return self._replace(rows=rows)

    def own_pairs(self) -> np.ndarray:
        """[m, 2] near-duplicates among its own images, unless mirrored or turned."""
        pairs = self._near(self.rows[:, None])
        pairs = pairs[self.rows[pairs[:, 0]].any(1)]  # A blank image's bits are all 0.
        return pairs[pairs[:, 0] != pairs[:, 1]]

    def pairs(
        self, images: Sequence[ImageSource], framing: Framing, runtime: Runtime
    ) -> np.ndarray:
        """[m, 2] one of `images` and a near-duplicate of its own, the best first."""
        small = Thumbnails(images, framing, self.encoder.framing, runtime)
        views = progress(self._views(small, runtime), "Finding copies", len(images))
        pairs = self._near(np.array([[self.signer(x) for x in each] for each in views]))
        return pairs[~np.isin(pairs[:, 0], list(small.blank))]

    def _views(self, images: Thumbnails, runtime: Runtime) -> Iterator[Any]:
        plan, (channel, arrays) = plan_for(self.encoder), self.encoder.parts[MAIN]
        turned = dataclasses.replace(channel, blend=Blend(views="all"))
        wanted = turned.features(describe(self.encoder, IMAGE, plan)[0], arrays, plan)
        return plan.run(wanted, images, self.encoder.framing, runtime)

    def _near(self, queries: np.ndarray) -> np.ndarray:
        import faiss  # Slow to import, and not needed to predict.

        count, found = min(_CROWD, (len(self.rows) + 1) // 2) + 1, []
        count = min(count, len(self.rows))
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            block = queries[start : start + _QUERIES_AT_ONCE]
            distances, others = (
                x.reshape(len(block), -1, count)
                for x in faiss.knn_hamming(
                    block.reshape(-1, BITS // 8), self.rows, count
                )
            )
            cosines = np.cos(np.pi * distances / BITS)
            crowd = cosines[:, :, -1:].max(1, keepdims=True).clip(0)
            near = (cosines - crowd > _LEAST_LEAD) | (cosines > _SURE_COSINE)
            rows = start + np.nonzero(near)[0]
            found.append(np.column_stack([rows, others[near], distances[near]]))
        table = np.concatenate(found)
        return table[np.argsort(table[:, 2], kind="stable"), :2]
