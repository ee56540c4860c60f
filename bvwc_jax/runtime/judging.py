"""Scores many images with a model, checking each file as it is read."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.core.errors import require
from bvwc_jax.core.numerics import aligned_zeros
from bvwc_jax.encoder.encoder import STACKED
from bvwc_jax.encoder.summary import ImageSummary
from bvwc_jax.host.progress import log
from bvwc_jax.images.loading import ImageSource
from bvwc_jax.method.model import (
    Heads,
    Judgement,
    PureModel,
    decide,
    judgement,
    observe,
)
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.image_validation import ImageValidator, Scan
from bvwc_jax.runtime.memory import SCORED_AT_ONCE
from bvwc_jax.runtime.plan import run_on


def _transposed(heads: Heads) -> Heads:
    head, reference = heads
    return dataclasses.replace(head, weights=head.weights.T), reference


@jax.jit
def _decide_many(
    features: Array, summaries: ImageSummary | None, transposed: Heads
) -> Judgement:
    """Takes transposed weights, with which XLA's product is a third faster."""
    return jax.vmap(decide, (0, 0, None))(features, summaries, _transposed(transposed))


def in_blocks(
    models: Sequence[PureModel], observed: Iterator[Any], novelty: bool = False
) -> Iterator[list[Judgement]]:
    """Applies each model's head to `observations`, a block of images at a time.

    It yields one stacked `Judgement` for each model. On a CPU, this saves reading the
    weights again for every image.
    """
    all_heads = jax.device_put([_transposed(model.heads(novelty)) for model in models])
    features = aligned_zeros(SCORED_AT_ONCE, models[0].encoder.width)
    while True:
        summaries: list[Any] = []
        for feature, summary in itertools.islice(observed, len(features)):
            features[len(summaries)] = feature
            summaries.append(summary)
        if not (count := len(summaries)):
            return
        stacked = summaries[0] and parallel.stack(summaries, len(features))
        judged = [_decide_many(features, stacked, heads) for heads in all_heads]
        yield jax.tree.map(lambda x: np.array(x)[:count], judged)  # noqa: B023


def observations(
    models: Sequence[PureModel], images: Any, runtime: Runtime, novelty: bool = False
) -> Iterator[Any]:
    """Yields each image's feature and summary, for models that share an encoder."""
    with_summary = any(model.heads(novelty)[1] is not None for model in models)
    return run_on(images, observe, models[0].encoder, runtime, with_summary)


def judge_images(
    model: PureModel,
    images: Sequence[ImageSource],
    runtime: Runtime,
    *,
    novelty: bool = False,
    skip_unreadable: bool = False,
    hashed: bool = False,
    maps: bool = False,
) -> tuple[Scan, Judgement]:
    """Checks images, and gives the stacked judgements of the readable ones.

    With `maps`, their `map` is a list of `CoarseMap`s.
    """
    require(
        model.head.gives_maps or not maps,
        "This model gives no maps. For maps, train a detector with this release: "
        "bvwc train --normal_only.",
    )
    heads, encoder = model.heads(novelty), model.encoder  # Fails before reading.
    require(np.ndim(model.head.bias) == 1, STACKED)
    require(
        np.isfinite(model.head.bias).all(),
        "This model's weights are NaN. Under jit, train gives such a model for pixels "
        "outside 0 to 1, and for labels that are not each of 0 to num_classes - 1.",
    )
    validator = ImageValidator(
        images, encoder.reading(heads[1] is not None), runtime, hashed
    )
    blocks: Iterable[Any]
    kept = []
    if parallel.on_cpu() and not model.head.gives_maps:
        observed = validator.through(
            lambda x: observations([model], x, runtime, novelty),
            encoder,
            skip_unreadable,
        )
        blocks = (only for (only,) in in_blocks([model], observed, novelty))
    else:
        # An accelerator keeps the features on the device. A detector's head is cheap.
        more = judgement, encoder, runtime, jax.device_put(heads)
        by_image = validator.through(
            lambda x: run_on(x, *more), encoder, skip_unreadable
        )
        blocks = []
        for one in by_image:
            kept += [jax.tree.map(np.array, one.map)] if maps else []
            blocks.append(parallel.stack([one._replace(map=None)], 1))
    judged = jax.tree.map(lambda *parts: np.concatenate(parts), *blocks)
    if warning := model.head.warning_for(judged.novelty):
        log.warning("%s", warning)
    return validator.scan, judged._replace(map=kept or None)
