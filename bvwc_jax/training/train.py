"""`train`: reads a config, checks the arrays, and calls the pure method under `jit`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict

from bvwc_jax.configs.loading import ConfigLike, get_config
from bvwc_jax.configs.recipe import Recipe, uninherited
from bvwc_jax.configs.sections import (
    defaults,
    hyperparameter_keys,
    hyperparameters_in,
)
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.arguments import is_known, nan_unless
from bvwc_jax.core.definitions import class_digest, notice_replacements
from bvwc_jax.core.errors import InputError, require, some
from bvwc_jax.core.numerics import as_float
from bvwc_jax.core.stages import stage_values
from bvwc_jax.core.types import AnyArray, ConfigValues, JsonObject
from bvwc_jax.descriptors.precomputed import LocalFeatures, Precomputed
from bvwc_jax.encoder.encoder import PureEncoder
from bvwc_jax.encoder.names import channel_key
from bvwc_jax.encoder.preprocessing import Padded
from bvwc_jax.heads.classifier import Classifier
from bvwc_jax.method.train import HeadSettings, train_on_arrays
from bvwc_jax.model.encoder import stackable, with_record
from bvwc_jax.model.model import Model
from bvwc_jax.model.pretrained_weights import named_weights, with_weights
from bvwc_jax.model.record import PLACEHOLDER, Record
from bvwc_jax.runtime.batching import device_batch
from bvwc_jax.runtime.image_validation import ImageStatistics
from bvwc_jax.training import stack_checks
from bvwc_jax.training.automatic_settings import automatic_settings, idle_channels
from bvwc_jax.training.model_selection import compared_images
from bvwc_jax.training.solvers import uses_dual

_KEEP = {"keep.novelty": False, "keep.signatures": False}
# Only `fit` can use these, since they need folds, class names or repeated encoding.
# `train` accepts only their defaults.
_FIT_ONLY_KEYS = """
    classifier.c_grid classifier.calibrate classifier.class_weights classifier.recall
    classifier.precision classifier.false_alarms classifier.positive classifier.negative
    choose.positions choose.views finetune.epochs image.tiles
"""
# The error suggests these in place of a stage that cannot run under `jit`.
_PLAIN_STAGES = {"descriptor.kind": "hog", "codebook.method": "kmeans"}
_PLAIN_CODING = {"coding.method": "soft", "pooling.method": "max"}


def train(
    key: Array,
    images: AnyArray | LocalFeatures,
    labels: AnyArray,
    *,
    num_classes: int,
    config: ConfigLike = "bvwc",
    overrides: ConfigValues | None = None,
    sizes: AnyArray | None = None,
) -> Model:
    """The whole of training as a pure function, for `jit`, `vmap` and `grad`.

    It runs the sampler and the learners of `fit` on arrays. A setting that cannot run
    under `jit` raises an error, which lists the overrides to use. Pixels, labels or
    sizes that are out of range raise an error too, or give a model of NaN if they are
    traced.

    Args:
      key: Random key. `jax.random.key(seed)` draws as `fit` does with that seed.
      images: [n, height, width] or [n, height, width, 3], in [0, 1] or as uint8. Or
        `LocalFeatures`, whose arrays each have a first axis of n.
      labels: [n] integers, among them each of 0 to `num_classes` - 1. -1 leaves an
        image out.
      num_classes: Static.
      config: What `get_config` takes. Static.
      overrides: Values by dotted key. Those of step sizes and regularisers, such as
        `coding.theta` and `classifier.c`, can be traced.
      sizes: [n, 2] the images' own heights and widths, if they are padded below and to
        the right.

    Returns:
      A `Model` whose classes are 0, 1 and so on, and whose `diagnostics` are arrays.

    Examples:
      >>> images = jax.random.uniform(jax.random.key(0), (4, 32, 32))
      >>> key, labels = jax.random.key(1), np.array([0, 1, 0, 1])
      >>> model = bv.train(key, images, labels, num_classes=2, config="vq")
      >>> jax.vmap(model)(images).shape
      (4, 2)
    """
    notice_replacements()
    changes = flatten(overrides or {})
    traced = {name: change for name, change in changes.items() if not is_known(change)}
    for name, value in traced.items():
        require(
            hyperparameters_in({name: value}),
            f"{name} cannot be traced. These can: "
            f"{', '.join(sorted(hyperparameter_keys()))}.",
        )
        require(not jnp.ndim(value), f"{name} must be one number. For more, use vmap.")
    given = _KEEP | {
        key: change.item() if _is_scalar(change) else change
        for key, change in changes.items()
    }
    given |= dict.fromkeys(traced, PLACEHOLDER)
    stack = stack_checks.checked(images, labels, sizes, num_classes)
    if isinstance(images, LocalFeatures):
        given |= stage_values(Precomputed(width=images.descriptors.shape[2]))
    _refuse_fit_only_settings(get_config(config, given))
    asked = with_weights(get_config(config, given))
    automatic = _automatic_settings_of_stack(asked, images)
    if sizes is not None and "image.max_side" not in automatic:
        automatic.pop("image.min_side", None)  # The stack's shape is not the images'.
    recipe = Recipe.of(values := flatten(asked) | automatic)
    # Pass these as arrays, so that a new value needs no recompiling. A 0 stays static,
    # since it can mean "choose it".
    leaves = {k: as_float(values[k]) for k in hyperparameters_in(changes) if values[k]}
    leaves |= {
        name: as_float(value) for name, value in traced.items() if name not in automatic
    }
    weights = named_weights((name, x.channel) for name, x in recipe.used.items())
    static = _Static(
        tuple((flatten(asked) | dict.fromkeys(leaves, PLACEHOLDER)).items()),
        tuple(automatic.items()),
        _code_of(recipe),
        int(num_classes),
    )
    return _train(key, stack, jnp.asarray(labels), leaves, weights, static)


@dataclasses.dataclass(frozen=True)
class _Static:
    """The static arguments of training. A change of any of them compiles it again."""

    asked: tuple[tuple[str, Any], ...]
    automatic: tuple[tuple[str, Any], ...]
    code: tuple[Any, ...]
    num_classes: int


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Array) and not value.shape and is_known(value)


def _code_of(recipe: Recipe) -> tuple[Any, ...]:
    """Returns digests of the stages' code, so that an edited stage is traced again."""
    used = recipe.used.values()
    kinds = [
        type(x)
        for channel_recipe in used
        for x in (*vars(channel_recipe.channel).values(), channel_recipe.codebook)
    ]
    return tuple((kind, class_digest(kind)) for kind in dict.fromkeys(kinds))


def _automatic_settings_of_stack(
    config: ConfigDict, images: AnyArray | LocalFeatures
) -> dict[str, Any]:
    """Returns the automatic settings that follow from the shape of the stack."""
    if isinstance(images, LocalFeatures):
        return {}
    recipe, colored = Recipe.of(config), images.shape[3:] == (3,)
    facts = ImageStatistics(
        [images.shape[1:3]], float(colored and recipe.preprocessing.color)
    )
    automatic = automatic_settings(recipe, facts) | idle_channels(recipe, facts)
    return {
        key: value
        for key, value in automatic.items()
        if not key.startswith("image.range")
    }


def _refuse_fit_only_settings(config: ConfigDict) -> None:
    values, usual = flatten(config), defaults()
    needed = {key: usual[key] for key in _FIT_ONLY_KEYS.split()} | _KEEP
    needed = {key: value for key, value in needed.items() if values[key] != value}
    for name, (channel, codebook) in Recipe.of(config).used.items():
        for stage in (channel.descriptor, codebook):
            if key := stage.needs_host:
                needed[channel_key(name, key)] = (usual | _PLAIN_STAGES)[key]
        if codebook.needs_host and (channel.coder.needs or channel.pooling.needs):
            needed |= {
                channel_key(name, key): value for key, value in _PLAIN_CODING.items()
            }
    if needed:
        raise InputError(
            f"train does not support the given {some(needed, 10)}, which cannot run "
            f"under jit. Use fit, or add overrides={needed}."
        )


@jax.jit(static_argnames="static")
def _train(
    key: Array,
    images: Array | LocalFeatures | Padded,
    labels: Array,
    leaves: dict[str, Array],
    weights: dict[str, Any],
    static: _Static,
) -> Model:
    fixed = dict(static.asked) | dict(static.automatic)
    used = Recipe.of(fixed).used
    recipe = Recipe.of(values := fixed | leaves)
    settings, choose = recipe.classifier, recipe.choose
    width = sum(recipe.width for recipe in used.values())
    (encoder, adjusted, diagnostics), head = train_on_arrays(
        key,
        images,
        present := labels[:, None] == jnp.arange(static.num_classes),
        {name: recipe.channels[name] for name in used},
        {name: weights.get(channel_key(name, "descriptor")) for name in used},
        recipe.preprocessing,
        HeadSettings(
            hinge=settings.hinge,
            kernel=settings.kernel,
            c=settings.c,
            tolerance=settings.tolerance,
            max_iterations=settings.max_iterations,
            balance=settings.balance,
            in_dual=uses_dual(settings, recipe.runtime, len(labels), width),
            weight_grid=choose.weights,
            weight_penalty=choose.caution,
            compared_images=compared_images(Recipe.of(fixed)),
        ),
        device_batch(recipe.runtime),
    )
    valid = stack_checks.is_valid(images, labels, present)
    diagnostics["svm_converged"] &= valid
    vocabulary = encoder.vocabulary
    words, head = nan_unless(valid, (vocabulary.words, head))
    encoder = dataclasses.replace(encoder, vocabulary=vocabulary._replace(words=words))
    adjusted = uninherited(adjusted, values, used)
    return _as_model(encoder, head, static, leaves | adjusted, diagnostics, len(labels))


def _as_model(
    encoder: PureEncoder,
    head: Classifier,
    static: _Static,
    settings: dict[str, Any],
    diagnostics: JsonObject,
    count: int,
) -> Model:
    """Builds the `Model`. `settings` are those that were traced or adjusted."""
    traced = {key: value for key, value in settings.items() if not is_known(value)}
    resolved = dict(static.automatic) | settings | dict.fromkeys(traced, PLACEHOLDER)
    record = Record.of(dict(static.asked), resolved, diagnostics={"images": count})
    record = dataclasses.replace(record, hyperparameters=traced)
    # As floats, so that `grad` takes the whole model.
    arrays = {name: as_float(value) for name, value in diagnostics.items()}
    trained = stackable(with_record(encoder, record), arrays)
    return Model(trained, head, None, trained.record)
