"""Moves the words and the projection down the gradient of the classifier's loss."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.images import ImageSource
from bvwc_jax.numerics import matmul
from bvwc_jax.pipeline import channel, parallel
from bvwc_jax.pipeline.channel import Recipe, Vocabulary
from bvwc_jax.pipeline.classifier import Classifier, train_classifier
from bvwc_jax.pipeline.describe import Described, map_described
from bvwc_jax.pipeline.encode import Encoder, encode
from bvwc_jax.pipeline.features import holding
from bvwc_jax.pipeline.held_out import Folds, Quality, quality
from bvwc_jax.pipeline.stages import Arrays
from bvwc_jax.progress import log, progress

_TUNED = ("words", "projection")
_SCORED_AT_ONCE = 256


def image_loss(
    tuned: Arrays,
    image: Described,
    targets: Array,
    fixed: tuple[Vocabulary, Classifier],
    recipe: Recipe,
) -> Array:
    """One image's squared hinge loss, through pooling and coding.

    Which words are a patch's neighbours does not change with a small step, so no
    gradient passes through the search.
    """
    vocabulary, classifier = fixed[0]._replace(**tuned), fixed[1]
    whitening = channel.whitening_of(fixed[0])
    image = channel.prepare(image, (None, whitening), recipe.transform)
    located = channel.locate(image, vocabulary, recipe.neighbors)
    feature = channel.finish((image, located), vocabulary, recipe, differentiable=True)
    scores = matmul(feature, classifier.weights) + classifier.bias
    return jnp.sum(jnp.maximum(jnp.abs(targets) - targets * scores, 0) ** 2)


_gradient = jax.jit(jax.grad(image_loss), static_argnames="recipe")


def finetune(encoder: Encoder, dataset: Dataset, fold: Folds, seed: int) -> Arrays:
    """Gives the tuned arrays of the best epoch, and diagnostics.

    Each epoch fits the SVM, and then takes Adam through the images with the SVM
    fixed. The validation fold takes no part in either, and decides when to stop.
    """
    import optax  # Slow to import.

    settings, vocabulary = encoder.config.finetune, encoder.vocabulary
    held = fold.held
    arrays = vocabulary._asdict()
    tuned = {name: arrays[name] for name in _TUNED if arrays[name] is not None}
    sizes = jax.tree.map(lambda x: np.sqrt(np.mean(x * x)), tuned)
    optimizer, rng = optax.adam(settings.learning_rate), np.random.default_rng(seed)
    state = optimizer.init(tuned)

    @jax.jit
    def step(tuned: Arrays, state: Any, gradient: Arrays) -> tuple[Arrays, Any]:
        updates, state = optimizer.update(gradient, state)
        return jax.tree.map(lambda x, u, s: x + u * s, tuned, updates, sizes), state

    history: list[tuple[Quality, Arrays]] = []
    while True:
        current = Encoder(encoder.config, vocabulary._replace(**tuned))
        classifier, found = _fit_and_validate(current, dataset, held, fold.lonely)
        log.info(
            "Fine-tuning epoch %d: %.1f%% on validation images, loss %.3f",
            len(history),
            100 * found.score,
            found.loss,
        )
        history.append((found, tuned))
        best = min(range(len(history)), key=lambda epoch: history[epoch][0].loss)
        if len(history) > min(settings.epochs, best + settings.patience):
            break
        order = rng.permutation(np.flatnonzero(~held))
        batches = np.array_split(order, -(-len(order) // settings.batch_size))
        fixed = jax.device_put((vocabulary, classifier))
        for rows in progress(batches, "Fine-tuning"):
            gradient = _batch_gradient(tuned, dataset, rows, fixed, encoder)
            tuned, state = step(tuned, state, gradient)
    return {
        **history[best][1],
        "finetune_best_epoch": best,
        "finetune_loss_before": history[0][0].loss,
        "finetune_loss": history[best][0].loss,
    }


def _fit_and_validate(
    encoder: Encoder, dataset: Dataset, held: np.ndarray, lonely: np.ndarray
) -> tuple[Classifier, Quality]:
    share = parallel.host_share(len(dataset))
    images = [dataset.images[row] for row in share]
    rest = Dataset(dataset.images, dataset.classes, dataset.targets * ~held[:, None])
    stream, budget = encode(images, encoder), encoder.config.runtime.memory_gb
    with holding(stream, len(share), encoder.width, budget) as features:
        classifier, _ = train_classifier(features, rest, None, encoder.config)
        parts = [
            classifier.scores(features[start : start + _SCORED_AT_ONCE], "linear")
            for start in range(0, max(1, len(share)), _SCORED_AT_ONCE)
        ]
    scores = parallel.gather_rows(np.concatenate(parts))
    found = quality(scores[held], dataset.targets[held], lonely, dataset.multilabel)
    return classifier, found


def _batch_gradient(
    tuned: Arrays,
    dataset: Dataset,
    rows: np.ndarray,
    fixed: tuple[Vocabulary, Classifier],
    encoder: Encoder,
) -> Arrays:
    config, share = encoder.config, parallel.host_share(len(dataset))
    mine = [row for row in rows if row in share]
    images: Sequence[ImageSource] = [dataset.images[row] for row in mine]
    gradient = functools.partial(
        _gradient, tuned, fixed=fixed, recipe=Recipe.of(config)
    )
    parts = parallel.thread_map(
        lambda item: jax.device_get(gradient(*item)),
        zip(
            map_described(lambda x: x, images, config),
            dataset.targets[mine],
            strict=True,
        ),
        config.runtime.threads,
    )
    total = jax.tree.map(np.zeros_like, tuned)
    for part in parts:
        total = jax.tree.map(np.add, total, part)
    return jax.tree.map(lambda x: parallel.gather_rows(x[None]).sum(0), total)
