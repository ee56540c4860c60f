"""Fine-tunes the words and the projection by the gradient of the classifier's loss."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.descriptors.patches import DescribedImage
from bvwc_jax.encoder.encoder import PureEncoder, describe, pool
from bvwc_jax.encoder.names import channel_key, from_named, named_arrays
from bvwc_jax.encoder.steps import Runner
from bvwc_jax.heads.classifier import Classifier
from bvwc_jax.host.progress import log, progress
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.cache import Arrays
from bvwc_jax.runtime.features import holding
from bvwc_jax.runtime.plan import encode_images, run_on
from bvwc_jax.training.classifier_fit import train_classifier
from bvwc_jax.training.folds import Folds, HeldOutQuality
from bvwc_jax.training.solvers import solver_for
from bvwc_jax.training.training_set import TrainingSet

_TUNED = ("words", "projection")
_SCORED_AT_ONCE = 256


def _with(encoder: PureEncoder, tuned: Arrays) -> PureEncoder:
    arrays = named_arrays(encoder.vocabulary) | tuned
    return dataclasses.replace(encoder, vocabulary=from_named(arrays))


def image_loss(
    tuned: Arrays,
    described: list[DescribedImage],
    targets: Array,
    encoder: PureEncoder,
    classifier: Classifier,
    hinge: bool = True,
) -> Array:
    """One image's loss, from its patches, which are not tuned."""
    from bvwc_jax.heads import primal  # optax is slow to import.

    uncounted = [image._replace(count=None) for image in described]
    feature = pool(_with(encoder, tuned), uncounted, Runner())
    scores = classifier.margins(feature[None])[0]
    return jnp.sum(primal.residuals(scores, targets, hinge) ** 2)


_gradient = jax.jit(jax.grad(image_loss))


def finetune(
    encoder: PureEncoder, training: TrainingSet, fold: Folds, recipe: Recipe
) -> tuple[PureEncoder, dict[str, Any]]:
    """Gives the encoder of the best epoch, and diagnostics.

    Each epoch fits the SVM, and then takes Adam through the images with the SVM
    fixed. The validation fold takes no part in either, and decides when to stop.
    """
    inputs = [training.content, training.dataset.targets, fold.assigned, encoder]
    descend = functools.partial(_descend, encoder, training, fold, recipe)
    sources = [inputs, recipe.finetune, recipe.classifier]
    result = training.cache.run("finetune", sources, descend)
    tuned = _with(
        encoder, {name: value for name, value in result.items() if value.ndim}
    )
    return tuned, {
        name: value.item() for name, value in result.items() if not value.ndim
    }


def _descend(
    encoder: PureEncoder, training: TrainingSet, fold: Folds, recipe: Recipe
) -> Arrays:
    import optax  # Slow to import.

    settings, arrays = recipe.finetune, named_arrays(encoder.vocabulary)
    keys = [channel_key(name, key) for name in encoder.parts for key in _TUNED]
    tuned = {key: arrays[key] for key in keys if key in arrays}
    sizes = jax.tree.map(lambda x: np.sqrt(np.mean(x * x)), tuned)
    optimizer = optax.adam(settings.learning_rate)
    rng = np.random.default_rng(training.seed)
    state = optimizer.init(tuned)

    @jax.jit
    def step(tuned: Arrays, state: Any, gradient: Arrays) -> tuple[Arrays, Any]:
        updates, state = optimizer.update(gradient, state)
        return jax.tree.map(lambda x, u, s: x + u * s, tuned, updates, sizes), state

    history: list[tuple[HeldOutQuality, Arrays]] = []
    while True:
        current = _with(encoder, tuned)
        classifier, judged = _fit_and_validate(current, training, fold, recipe)
        log.info("Fine-tuning epoch %d: %s", len(history), judged)
        history.append((judged, tuned))
        best = min(range(len(history)), key=lambda epoch: history[epoch][0].loss)
        if len(history) > min(settings.epochs, best + settings.patience):
            break
        order = rng.permutation(np.flatnonzero(~fold.held))
        batches = np.array_split(order, -(-len(order) // settings.batch_size))
        fixed = jax.device_put((encoder, classifier, recipe.classifier.hinge))
        for rows in progress(batches, "Fine-tuning"):
            gradient = _batch_gradient(tuned, training, rows, *fixed)
            tuned, state = step(tuned, state, gradient)
    return {
        **history[best][1],
        "finetune_best_epoch": best,
        "finetune_loss_before": history[0][0].loss,
        "finetune_loss": history[best][0].loss,
    }


def _fit_and_validate(
    encoder: PureEncoder, training: TrainingSet, fold: Folds, recipe: Recipe
) -> tuple[Classifier, HeldOutQuality]:
    dataset, held, runtime = training.dataset, fold.held, training.runtime
    share = parallel.host_share(len(dataset))
    rest = dataclasses.replace(dataset, targets=dataset.targets * ~held[:, None])
    stream = encode_images(training.share_of(share), encoder, runtime)
    with holding(stream, len(share), encoder.width, runtime.memory_gb) as features:
        solver = solver_for(features, dataset, recipe.classifier, runtime)
        fitted = train_classifier(solver, rest, None, recipe.classifier)[0]
        starts = range(0, max(1, len(share)), _SCORED_AT_ONCE)
        parts = [fitted.scores(features[at : at + _SCORED_AT_ONCE]) for at in starts]
    scores = parallel.gather_rows(np.concatenate(parts))[held]
    return fitted.classifier, fold.quality(scores)


def _batch_gradient(
    tuned: Arrays, training: TrainingSet, rows: np.ndarray, *fixed: Any
) -> Arrays:
    """`fixed` are the last arguments of `image_loss`."""
    dataset, runtime = training.dataset, training.runtime
    mine = [row for row in rows if row in parallel.host_share(len(dataset))]
    described = run_on(training.share_of(mine), describe, fixed[0], runtime)
    items = zip(described, dataset.targets[mine], strict=True)
    parts = parallel.thread_map(
        lambda x: jax.device_get(_gradient(tuned, *x, *fixed)), items, runtime.threads
    )
    total = jax.tree.map(np.zeros_like, tuned)
    for part in parts:
        total = jax.tree.map(np.add, total, part)
    return jax.tree.map(lambda x: parallel.gather_rows(x[None]).sum(0), total)
