"""A model's judgements of many images."""

import contextlib
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.core.numerics import aligned_zeros
from bvwc_jax.data.images import ImageSource
from bvwc_jax.method.model import Judgement, PureModel, decide, judgement, observe
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.memory import SCORED_AT_ONCE
from bvwc_jax.runtime.plan import run_on
from bvwc_jax.runtime.scan import Inspection, Scan

_decide_many = jax.jit(jax.vmap(decide, (0, 0, None)))


def judgements(
    model: PureModel, images: Sequence[Any], runtime: Runtime, novelty: bool = False
) -> Generator[Judgement, None, None]:
    """Yields `model.judge` of each readable image, with its novelty only if needed."""
    if not parallel.on_cpu():  # There the features need never leave the device.
        deciders = jax.device_put(model.deciders(novelty))
        yield from run_on(images, judgement, model.encoder, runtime, deciders)
        return
    for (only,) in judgements_by_each([model], images, runtime, novelty):
        yield only


def judgements_by_each(
    models: Sequence[PureModel],
    images: Sequence[Any],
    runtime: Runtime,
    novelty: bool = False,
) -> Iterator[tuple[Judgement, ...]]:
    """The same for models that share an encoder, which runs once."""
    encoder, each = (
        models[0].encoder,
        jax.device_put([x.deciders(novelty) for x in models]),
    )
    summed = any(reference is not None for _, reference in each)
    # On a CPU, reading a head's weights for each image alone would cost the most.
    stream = run_on(images, observe, encoder, runtime, summed)
    features = aligned_zeros(SCORED_AT_ONCE, encoder.width)
    while True:
        observed = []
        for row, (feature, summary) in zip(range(len(features)), stream, strict=False):
            features[row] = feature
            observed.append(summary)
        if not observed:
            return
        summaries = parallel.stack(observed, len(features))
        batches = [_decide_many(features, summaries, deciders) for deciders in each]
        yield from parallel.unstack(tuple(batches), len(observed))


def judge_images(
    model: PureModel,
    images: Sequence[ImageSource],
    runtime: Runtime,
    *,
    novelty: bool = False,
    skip_unreadable: bool = False,
    hashed: bool = False,
) -> tuple[Scan, Judgement]:
    """Checks images, and gives the stacked judgements of the readable ones."""
    reference = model.deciders(novelty)[1]  # Fails before any image is read.
    framing = model.encoder.reading(hashed or reference is not None)
    inspection = Inspection(images, framing, runtime, hashed)
    (_, channel), *others = model.encoder.structure
    if others or len(channel.moves) > 1 or not channel.coder.nearest:
        # Before slow work, a fault must be known at once.
        scanned = inspection.finish(skip_unreadable)
        judged = list(judgements(model, scanned.images, runtime, novelty))
    else:
        judged = []
        with contextlib.closing(judgements(model, inspection, runtime, novelty)) as all:
            for row, each in enumerate(all):
                if not inspection.results[row].fault:
                    judged.append(each)
                elif not skip_unreadable:
                    break
        scanned = inspection.finish(skip_unreadable)
    return scanned, jax.tree.map(lambda *rows: np.stack(rows), *judged)
