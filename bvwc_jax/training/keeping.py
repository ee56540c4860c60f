"""What a model keeps of its training images, to know when not to trust it."""

import json
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.splits import assign_folds, linked_units
from bvwc_jax.encoder.summary import Summary
from bvwc_jax.files import npz_bytes
from bvwc_jax.models.encoder import Encoder
from bvwc_jax.models.novelty import Reference, doubt, summarize_images
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.cache import Arrays
from bvwc_jax.training import scoring
from bvwc_jax.training.signing import short_name
from bvwc_jax.training.training_set import TrainingSet

NOTHING = {"keep.novelty": False, "keep.signatures": False}

_SAMPLE, _FOLDS, _SUSPECTS = 256, 5, 24


class HeldOut(NamedTuple):
    """Some training images' `rows`, `units`, and `scores` from a model without them."""

    rows: np.ndarray
    units: np.ndarray
    scores: np.ndarray


def sample_folds(
    dataset: Dataset, identities: Sequence[Hashable], seed: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """As few folds as hold a few hundred images between them, and each image's unit."""
    units = linked_units(len(dataset), [identities, dataset.groups])
    count = max(_FOLDS, len(dataset) // _SAMPLE)
    assigned = assign_folds(dataset.targets > 0, count, seed, units.tolist())
    masks: list[np.ndarray] = []
    # The first folds get the largest groups, so they are not taken first.
    for fold in np.random.default_rng(seed).permutation(np.unique(assigned)):
        if np.sum(masks) < 0.9 * _SAMPLE:
            masks.append(assigned == fold)
    return masks, units


def hold_out(
    training: TrainingSet,
    identities: Sequence[Hashable],
    fitted: np.ndarray,
    scores_without: Callable[[np.ndarray], np.ndarray],
) -> tuple[HeldOut, list[tuple[int, int]]]:
    """A sample's held-out scores, and the doubtful labels with a likelier class.

    The images that the classifier `fitted` worst are held out too, at no cost.
    """
    dataset = training.dataset
    masks, units = sample_folds(dataset, identities, training.seed)
    sampled = np.any(masks, 0)
    gaps = scoring.gaps(fitted, dataset.targets, dataset.multilabel)[0]
    suspects = np.argsort(-gaps)[: min(_SUSPECTS, len(dataset) // 20)]
    masks[0] = masks[0] | np.isin(units, units[suspects]) & ~sampled
    folds = np.where(np.any(masks, 0), np.argmax(masks, 0), -1)
    rows, scores = np.flatnonzero(folds >= 0), scores_without(folds)
    # A class that lies wholly in one fold was unknown to the model that scored it.
    present, targets = dataset.targets > 0, dataset.targets[rows]
    lonely = np.any([~present[~mask].any(0) for mask in masks], 0)
    doubtful = [
        (row, column)
        for row, column in scoring.doubtful_labels(scores, targets, dataset.multilabel)
        if not np.any(targets[row, lonely] > 0)
    ]
    kept = sampled[rows]
    held = HeldOut(rows[kept], units[rows[kept]], scores[kept])
    return held, [(int(rows[row]), column) for row, column in doubtful]


def novelty_reference(
    training: TrainingSet, encoder: Encoder, held: HeldOut, normal_only: bool = False
) -> bytes:
    """The `Reference` of held-out images."""
    order = np.random.default_rng(training.seed).permutation(len(held.rows))
    held = HeldOut(*(x[np.sort(order[: 2 * _SAMPLE])] for x in held))

    def measure() -> Arrays:
        share = parallel.host_share(len(training.dataset))
        images = [training.dataset.images[row] for row in held.rows if row in share]
        channel, arrays = next(iter(encoder.parts.values()))
        summaries = list(summarize_images(encoder, images))
        widths = len(arrays.words), 2 * channel.descriptor.width, 2
        return {
            name: parallel.gather_rows(
                np.array([x[i] for x in summaries], np.float32).reshape(-1, widths[i])
            )
            for i, name in enumerate(Summary._fields)
        }

    inputs = [training.content, held.rows, encoder.vocabulary, encoder.structure]
    sample = Summary(**training.cache.run("summaries", inputs, measure))
    doubts = doubt(held.scores, normal_only, training.dataset.multilabel)
    return npz_bytes(Reference.of(sample, doubts, held.units, normal_only).arrays())


def provenance_of(
    training: TrainingSet, signed: Arrays, doubtful: Sequence[tuple[int, int]] = ()
) -> dict[str, bytes]:
    """The signatures with their images' names, the groups, and the doubtful labels."""
    dataset, names = training.dataset, training.scan.names
    about: dict[str, Any] = {
        "groups": sorted(set(map(str, dataset.groups or ()))),
        "doubtful": [
            {
                "image": names[row],
                "labels": np.flatnonzero(dataset.targets[row] > 0).tolist(),
                "likelier": column,
            }
            for row, column in doubtful
        ],
    }
    kept = {"training": json.dumps(about).encode()} if any(about.values()) else {}
    if signed:
        kept["signatures"] = npz_bytes(
            signed | {"names": np.array(list(map(short_name, names)))}
        )
    return kept
