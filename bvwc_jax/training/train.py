"""`train`: from a config to the pure function of the whole method."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.configs.loading import ConfigLike, get_config
from bvwc_jax.configs.recipe import Recipe, uninherited
from bvwc_jax.configs.sections import defaults, dial_keys, is_dial
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.arguments import is_known
from bvwc_jax.core.errors import InputError, require, some
from bvwc_jax.encoder.dials import dials_of
from bvwc_jax.encoder.framing import as_input
from bvwc_jax.encoder.names import channel_key
from bvwc_jax.method.train import train_on_arrays
from bvwc_jax.runtime.batching import device_batch
from bvwc_jax.storage.encoder import Encoder
from bvwc_jax.storage.model import Model
from bvwc_jax.storage.record import Record
from bvwc_jax.training.solvers import uses_dual

_KEEP = {"keep.novelty": False, "keep.signatures": False}
# These need folds, classes' names or float64, unless they have their default.
_OF_THE_HOST = "loss c_grid calibrate class_weights recall precision"
_OF_THE_HOST += " false_alarms positive negative"
_HOST_KEYS = [f"classifier.{name}" for name in _OF_THE_HOST.split()]
_HOST_KEYS += [
    "choose.positions",
    "choose.views",
    "choose.weights",
    "choose.scale",
    "finetune.epochs",
]


def train(
    key: Array,
    images: Any,
    labels: Any,
    *,
    num_classes: int,
    config: ConfigLike = "bvwc",
    overrides: Mapping[str, Any] | None = None,
) -> Model:
    """The whole of training as a pure function, for `jit`, `vmap` and `grad`.

    It runs the learners of `fit` on arrays. A setting that needs folds, files or the
    host is refused by name.

    Args:
      key: Random key.
      images: [n, height, width] or [n, height, width, 3], in [0, 1] or as uint8.
      labels: [n] integers below `num_classes`. -1 leaves an image out.
      num_classes: Static.
      config: What `get_config` takes. Static.
      overrides: Values by dotted key. Those of step sizes and regularisers, such as
        `coding.theta` and `classifier.c`, can be traced.

    Returns:
      A `Model` whose classes are 0, 1 and so on.
    """
    changes, usual = flatten(overrides or {}), defaults()
    traced = {name: x for name, x in changes.items() if not is_known(x)}
    for name, value in traced.items():
        require(
            is_dial(name),
            f"{name} cannot be traced. These can: {', '.join(sorted(dial_keys()))}.",
        )
        require(not jnp.ndim(value), f"{name} must be one number. For more, use vmap.")
    given = _KEEP | {k: x.item() if _is_scalar(x) else x for k, x in changes.items()}
    values = flatten(get_config(config, given | dict.fromkeys(traced, 1.0)))
    # As arguments, so that other values compile nothing. But 0 can mean "choose it".
    dials = {k: values[k] for k in changes if is_dial(k) and values[k]} | traced
    values |= dict.fromkeys(dials, 1.0)
    recipe = Recipe.of(values)
    refused = [name for name in _HOST_KEYS if values[name] != usual[name]]
    refused += [name for name in _KEEP if values[name]]
    for name, (channel, codebook) in recipe.used.items():
        stages = channel.descriptor, codebook
        refused += [channel_key(name, x.needs_host) for x in stages if x.needs_host]
    require(
        not refused,
        f"train cannot take this {some(refused, 10)}, which needs the host. Use fit.",
    )
    _check_arrays(images, labels, num_classes, recipe)
    arrays = jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), dials)
    # The stages too, so that one that is registered anew is traced anew.
    static = tuple(values.items()), tuple(recipe.used.values()), int(num_classes)
    return _train(key, images, jnp.asarray(labels), arrays, *static)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Array) and not value.shape and is_known(value)


def _check_arrays(images: Any, labels: Any, num_classes: int, recipe: Recipe) -> None:
    if not (isinstance(images, np.ndarray | Array) and images.ndim > 2 and len(images)):
        raise InputError(
            "train takes one array of images, [n, height, width] or [n, height, width, "
            "3]. For files, or images of several sizes, use fit."
        )
    as_input(images.max(0) if is_known(images) else images[0], recipe.framing)
    counted = isinstance(num_classes, int | np.integer) and num_classes > 1
    require(counted, f"num_classes must be a static 2 or more, not {num_classes}.")
    labels = np.asarray(labels) if is_known(labels) else jnp.asarray(labels)
    require(
        labels.shape == images.shape[:1] and labels.dtype.kind in "iu",
        f"The labels must be {len(images)} integers, one for each image.",
    )
    if is_known(labels):
        found, wanted = set(labels.tolist()) - {-1}, set(range(num_classes))
        require(
            found == wanted,
            f"The labels must be each of 0 to {num_classes - 1}, or -1 to leave an "
            f"image out. Wrong or missing: {some(sorted(found ^ wanted))}.",
        )


@jax.jit(static_argnums=(4, 5, 6))
def _train(
    key: Array,
    images: Array,
    labels: Array,
    dials: dict[str, Array],
    config: tuple[tuple[str, Any], ...],
    stages: Any,
    num_classes: int,
) -> Model:
    recipe = Recipe.of(values := dict(config) | dials)
    settings, count = recipe.classifier, len(images)
    (encoder, adjusted, _), head = train_on_arrays(
        key,
        images,
        labels[:, None] == jnp.arange(num_classes),
        recipe.used,
        recipe.framing,
        batch_size=device_batch(recipe.runtime),
        in_dual=uses_dual(settings, recipe.runtime, count, recipe.width),
        kernel=settings.kernel,
        balance=settings.balance,
        c=settings.c,
        tolerance=settings.tolerance,
        max_iterations=settings.max_iterations,
    )
    adjusted = uninherited(adjusted, values, recipe.used)
    settled = {name: x for name, x in adjusted.items() if is_known(x)}
    record = Record.of(dict(config), settled, diagnostics={"images": count})
    traced = dials | {name: x for name, x in adjusted.items() if name not in settled}
    moving = {
        name for name, x in dials_of(encoder.structure).items() if not is_known(x)
    }
    trained = Encoder(encoder.vocabulary, encoder.structure, encoder.framing, record)
    trained = dataclasses.replace(
        trained, varied=tuple(sorted({*moving, *traced})), dials=traced
    )
    return Model(trained, head, None, record)
