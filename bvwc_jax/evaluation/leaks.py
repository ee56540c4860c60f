"""Test images that a model has as good as seen."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.images import name_of
from bvwc_jax.data.splits import linked_units
from bvwc_jax.models.model import Model
from bvwc_jax.models.signatures import Signatures, Thumbnails
from bvwc_jax.progress import log, plural, some
from bvwc_jax.training import signing
from bvwc_jax.training.training_set import TrainingSet


def near_training_images(model: Model, images: Sequence[Any]) -> dict[int, str] | None:
    """For each image that has one, its near-duplicate's name. None: cannot tell."""
    encoder = model.encoder
    if not (arrays := encoder.record.kept_arrays("signatures")):
        return None
    signatures = Signatures.from_arrays(arrays)
    pairs = signatures.pairs(images, encoder.framing, encoder.record.runtime)
    return {int(row): str(arrays["names"][other]) for row, other in pairs[::-1]}


def alike(model: Model, images: Sequence[Any]) -> np.ndarray:
    """A number for each image, the same for near-duplicates if the model can tell."""
    encoder, pairs = model.encoder, np.empty((0, 2), int)
    if arrays := encoder.record.kept_arrays("signatures"):
        signatures, runtime = Signatures.from_arrays(arrays), encoder.record.runtime
        small = Thumbnails(images, encoder.framing, signatures.encoder.framing, runtime)
        pairs = signatures.of(small, runtime).own_pairs()
    return linked_units(len(images), [], pairs)


def near_pairs(training: TrainingSet, recipe: Recipe) -> np.ndarray | None:
    """[m, 2] the near-duplicates within a set, both ways. None if it cannot tell."""
    signed = recipe.keep.signatures and signing.sign(training, recipe.framing)
    if not signed:
        return None
    signatures = Signatures.from_arrays(signed)
    pairs = signatures.pairs(training.dataset.images, recipe.framing, recipe.runtime)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    return np.stack([pairs, pairs[:, ::-1]], 1).reshape(-1, 2)


def named(dataset: Dataset, twins: dict[int, str] | None) -> dict[str, Any]:
    """The entries of metrics.json, and a warning that names the first few."""
    pairs = [
        [name_of(dataset.images[r], r), x] for r, x in sorted((twins or {}).items())
    ]
    if pairs:
        log.warning(
            "A leak: %s of %s have a near-duplicate among the training images, which "
            "flatters the score: %s",
            f"{len(pairs):,}",
            plural(len(dataset), "test image"),
            some(" ≈ ".join(pair) for pair in pairs),
        )
    return {
        "near_duplicates": len(pairs),
        "near_duplicates_checked": twins is not None,
        "near_duplicate_pairs": pairs,
    }


def shared_groups(model: Model, dataset: Dataset) -> list[str]:
    """The groups that the model was trained on too, with a warning."""
    known = set(model.encoder.record.kept_facts.get("groups", ()))
    if shared := sorted(known.intersection(map(str, dataset.groups or ()))):
        log.warning(
            "A leak: test and training images share %s, which flatters the score: %s",
            plural(len(shared), "group"),
            some(shared, 10),
        )
    return shared
