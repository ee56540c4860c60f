"""A model's judgements of many images."""

import contextlib
import itertools
from collections.abc import Generator, Sequence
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
    encoder, deciders = model.encoder, jax.device_put(model.deciders(novelty))
    if not parallel.on_cpu():  # There the features need never leave the device.
        yield from run_on(images, judgement, encoder, runtime, deciders)
        return
    # On a CPU, reading the head's weights for each image alone would cost the most.
    stream = run_on(images, observe, encoder, runtime, deciders[1] is not None)
    features = aligned_zeros(SCORED_AT_ONCE, encoder.width)
    while True:
        summaries = []
        for row, (feature, summary) in enumerate(
            itertools.islice(stream, len(features))
        ):
            features[row] = feature
            summaries.append(summary)
        if not summaries:
            return
        stacked = parallel.stack(summaries, len(features))
        batch = _decide_many(features, stacked, deciders)
        yield from parallel.unstack(batch, len(summaries))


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
    model.deciders(novelty)  # Fails before any image is read.
    inspection = Inspection(images, model.encoder.framing, runtime, hashed)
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
