"""Puts a trained encoder and head together into a `Model`, with its record."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.core.types import JsonObject
from bvwc_jax.heads.head import Head
from bvwc_jax.heads.novelty import Novelty
from bvwc_jax.model.encoder import Encoder, with_record
from bvwc_jax.model.model import Model
from bvwc_jax.training.training_set import TrainingSet

# These diagnostics belong to a head, and are dropped from a reused encoder.
_OF_A_HEAD = {"cross_validation", "operating_points", "class_gains", "offsets"}
_OF_A_HEAD |= {"normal_classes", "chosen", "held_out", "outliers"}


def recorded(
    training: TrainingSet,
    asked: ConfigDict,
    encoder: Encoder,
    head: Head,
    reference: Novelty | None,
    diagnostics: JsonObject,
    chosen: dict[str, Any],
    suspects: Sequence[tuple[int, int]] = (),
) -> Model:
    """Returns the finished model.

    `diagnostics` and `chosen` are those of the head. Each of `suspects` is an image
    whose label may be wrong, with the likelier class.
    """
    dataset, before = training.dataset, encoder.current_record.diagnostics
    earlier = {
        key: value
        for key, value in before.get("chosen", {}).items()
        if key != "classifier.c"
    }
    findings = {key: value for key, value in before.items() if key not in _OF_A_HEAD}
    findings |= {"chosen": earlier | chosen} if earlier | chosen else {}
    given = [np.flatnonzero(dataset.targets[row] > 0).tolist() for row, _ in suspects]
    doubtful = [
        {"image": training.scan.names[row], "labels": labels, "likelier": column}
        for (row, column), labels in zip(suspects, given, strict=True)
    ]
    groups = sorted(set(map(str, dataset.groups or ())))
    names = {"groups": groups, "doubtful": doubtful}
    provenance = {"training": json.dumps(names).encode()} if any(names.values()) else {}
    provenance |= {"signatures": training.signatures()} if training.signatures else {}
    record = training.record(asked, chosen, findings | diagnostics, provenance)
    record = record.with_encoder(encoder.current_record)
    return Model(with_record(encoder, record), head, reference, record)
