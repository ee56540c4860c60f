"""Learns what held-out training images are like."""

from typing import Any

import jax
import numpy as np

from bvwc_jax.encoder.encoder import PureEncoder
from bvwc_jax.encoder.summary import Summary, summary
from bvwc_jax.heads.head import Head
from bvwc_jax.heads.novelty import Gaussian, Novelty
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.cache import Arrays
from bvwc_jax.runtime.plan import run_on
from bvwc_jax.training.folds import LEAST_SAMPLED, SAMPLE, Folds
from bvwc_jax.training.training_set import TrainingSet

_AXES, _FOLDS = 32, 5
# Of a Gaussian's whole variance, this share is added in every direction.
_RIDGE = 0.01
# For each measure the least standard deviation, so that a few similar images do not
# make all others strange.
_LEAST_DEVIATIONS = np.array([0.02, 0.005, 0.1, 0.1, 0.2, 0.02, 0.2], np.float32)

_measures = jax.jit(jax.vmap(Novelty.measures, (None, 0, 0)))
_join = jax.jit(Novelty.join)


def learn_novelty(
    training: TrainingSet,
    encoder: PureEncoder,
    head: Head,
    folds: Folds,
    sampled: np.ndarray,
    margins: np.ndarray,
) -> Novelty:
    """From what `Folds.sample` gave, and its images' margins by heads without them."""
    rng = np.random.default_rng(training.seed)
    rows = np.sort(rng.permutation(np.flatnonzero(sampled))[: 2 * SAMPLE])

    def summarize() -> Arrays:
        own = run_on(training.share_of(rows), summary, encoder, training.runtime)
        return parallel.stack(parallel.gather_lists(own), len(rows))._asdict()

    inputs = [training.content, rows, encoder.vocabulary, encoder.structure]
    sample = Summary(**training.cache.run("summaries", inputs, summarize))
    unsure = head.uncertainty(margins[np.isin(np.flatnonzero(folds.held), rows)])

    def without(left_out: Any) -> Novelty:
        return Novelty(*(_gaussian(x[~left_out]) for x in sample[:2]))

    whole = without(np.zeros(len(rows), bool))
    measures = np.array(_measures(whole, sample, unsure))
    masks = Folds.of(training.dataset.select(rows), folds.units[rows], _FOLDS, 0).masks
    for mask in masks if len(masks) > 1 else ():
        measures[mask] = np.asarray(_measures(without(mask), sample, unsure))[mask]
    deviations = np.maximum(measures.std(0), _LEAST_DEVIATIONS)
    zeros = measures.mean(0) + deviations * np.array(head.leeway, np.float32)
    whole = whole._replace(zeros=zeros, deviations=deviations)
    # As many for any seed, so that models can be stacked.
    count = min(len(rows), LEAST_SAMPLED)
    ranks = np.arange(1, count + 1) * (len(rows) + 1) / (count + 1)
    held_out = np.sort(_join(whole, measures))[np.rint(ranks).astype(int) - 1]
    return whole._replace(held_out=held_out)


def _gaussian(rows: np.ndarray) -> Gaussian:
    mean = rows.mean(0)
    _, sizes, axes = np.linalg.svd(rows - mean, full_matrices=False)
    variances = sizes**2 / len(rows)
    ridge = np.asarray(_RIDGE * variances.sum() + 1e-12)
    damped = (axes * np.sqrt(variances / (variances + ridge))[:, None])[:_AXES]
    return Gaussian(mean, parallel.padded(damped, _AXES)[0], ridge)
