"""Learns what usual images are like, as the reference for novelty."""

from typing import Any

import jax
import numpy as np

from bvwc_jax.core.compiling import quick_jit
from bvwc_jax.encoder.encoder import PureEncoder
from bvwc_jax.encoder.summary import ImageSummary, summary
from bvwc_jax.heads.head import Head
from bvwc_jax.heads.novelty import Gaussian, Novelty
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.cache import Arrays
from bvwc_jax.runtime.plan import run_on
from bvwc_jax.training.encoding import summary_key
from bvwc_jax.training.folds import LEAST_SAMPLED, SAMPLE, Folds
from bvwc_jax.training.training_set import TrainingSet

_AXES, _FOLDS = 32, 5
# Of a Gaussian's whole variance, this share is added in every direction.
_RIDGE = 0.01
# Colours vary widely among photos of known kinds. So for colour images the other
# measures get this many more deviations of leeway than the margin.
_MARGINS_LEAD = 2
# For each measure the least standard deviation, so that a few similar images do not
# make all others strange.
_LEAST_DEVIATIONS = np.array([0.02, 0.005, 0.1, 0.1, 0.2, 0.02, 0.2, 0.02], np.float32)

_measures = quick_jit(4e6)(jax.vmap(Novelty.measures, (None, 0, 0)))
_combine = quick_jit(4e6)(Novelty.combine)


def learn_novelty(
    training: TrainingSet,
    encoder: PureEncoder,
    head: Head,
    folds: Folds,
    sampled: np.ndarray,
    margins: np.ndarray,
) -> Novelty:
    """Fits the novelty reference to the `sampled` images.

    `folds` holds those images out, and `margins` are their held-out margins.
    """
    rng = np.random.default_rng(training.seed)
    rows = np.sort(rng.permutation(np.flatnonzero(sampled))[: 2 * SAMPLE])

    def summarize() -> Arrays:
        kept = training.summaries.pop(summary_key(encoder), {})
        share = parallel.host_share(len(training.dataset))
        mine = [row for row in rows.tolist() if row in share]
        summaries: Any = map(kept.get, mine)
        if not kept.keys() >= set(mine):  # The features came from a work folder.
            summaries = run_on(
                training.share_of(mine), summary, encoder, training.runtime
            )
        stacked = parallel.stack(parallel.gather_lists(summaries), len(rows))
        return {
            name: value
            for name, value in stacked._asdict().items()
            if value is not None
        }

    inputs = [training.content, rows, summary_key(encoder)]
    sample = ImageSummary(**training.cache.run("summaries", inputs, summarize))
    unsure = head.uncertainty(margins[np.isin(np.flatnonzero(folds.held), rows)])

    kept_palettes = rng.permutation(len(rows))[:LEAST_SAMPLED]

    def without(left_out: np.ndarray) -> Novelty:
        usage, moments = (_gaussian(x[~left_out]) for x in sample[:2])
        if sample.palette is None:
            return Novelty(usage, moments)
        palettes = (sample.palette * ~left_out[:, None])[kept_palettes]
        return Novelty(usage, moments, palettes=palettes)

    whole = without(np.zeros(len(rows), bool))
    measures = np.array(_measures(whole, sample, unsure))
    masks = Folds.of(
        training.dataset.select(rows), folds.group_ids[rows], _FOLDS, 0
    ).masks
    for mask in masks if len(masks) > 1 else ():
        measures[mask] = np.asarray(_measures(without(mask), sample, unsure))[mask]
    used = slice(measures.shape[1])
    deviations = np.maximum(measures.std(0), _LEAST_DEVIATIONS[used])
    leeway = np.array(head.leeway[used], np.float32)
    if encoder.preprocessing.colorful and not head.reads_novelty:
        leeway[1:] += _MARGINS_LEAD
    zeros = measures.mean(0) + deviations * leeway
    whole = whole._replace(zeros=zeros, deviations=deviations)
    # Keep the same number for any seed, so that models can be stacked.
    count = min(len(rows), LEAST_SAMPLED)
    ranks = np.arange(1, count + 1) * (len(rows) + 1) / (count + 1)
    held_out = np.sort(_combine(whole, measures))[np.rint(ranks).astype(int) - 1]
    return whole._replace(held_out=held_out)


def _gaussian(rows: np.ndarray) -> Gaussian:
    mean = rows.mean(0)
    # Use the Gram matrix of the rows, since there are far fewer rows than columns.
    centred = (rows - mean).astype(np.float64)
    squares, vectors = np.linalg.eigh(centred @ centred.T)
    variances = squares[::-1].clip(0) / len(rows)
    ridge = np.asarray(_RIDGE * variances.sum() + 1e-12, np.float32)
    gains = (len(rows) * (variances[:_AXES] + ridge)) ** -0.5
    damped = ((vectors[:, ::-1][:, :_AXES] * gains).T @ centred).astype(np.float32)
    return Gaussian(mean, parallel.padded(damped, _AXES)[0], ridge)
