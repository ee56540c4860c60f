"""The third step of training: encodes the images, and keeps what novelty reads."""

from collections.abc import Iterable, Iterator

import numpy as np

from bvwc_jax.encoder.encoder import PureEncoder
from bvwc_jax.encoder.names import MAIN
from bvwc_jax.method.model import observe
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.cache import fingerprint
from bvwc_jax.runtime.plan import run_on
from bvwc_jax.training.training_set import TrainingSet


def summary_key(encoder: PureEncoder) -> str:
    """Equal for encoders that give the same summaries."""
    return fingerprint(encoder.parts[MAIN], encoder.preprocessing)


def encode_rows(
    training: TrainingSet, rows: Iterable[int], encoder: PureEncoder, novelty: bool
) -> Iterator[np.ndarray]:
    """Yields the features of this host's share of these sorted rows.

    With `novelty`, the training set keeps the summaries of its `sampled` images.
    """
    share = parallel.host_share(len(training.dataset))
    mine = [row for row in map(int, rows) if row in share]
    kept = training.summaries.setdefault(summary_key(encoder), {})
    observed = run_on(
        training.share_of(mine), observe, encoder, training.runtime, novelty
    )
    for row, (feature, summary) in zip(mine, observed, strict=True):
        if novelty and training.sampled[row]:
            kept[row] = summary
        yield feature
