"""Refuses impossible settings before any work is done."""

import math
from typing import Any

from ml_collections import ConfigDict

from bvwc_jax import pooling
from bvwc_jax.classifiers.kernels import KERNELS
from bvwc_jax.codebooks.spectral import SCALINGS
from bvwc_jax.coding import CODERS
from bvwc_jax.coding.llc import CONSTRAINTS
from bvwc_jax.configs.channels import MAIN, channel_configs, feature_width, point_width
from bvwc_jax.descriptors import DESCRIPTORS, grid, views
from bvwc_jax.errors import InputError, suggestion

MAX_SIDE = 4096
MAX_FEATURE_WIDTH = 1 << 24

_CHOICES = {
    "descriptor.kind": tuple(DESCRIPTORS),
    "codebook.method": (
        "kmeans",
        "bilevel_kmeans",
        "bilevel_spectral",
        "dictionary",
        "mixture",
    ),
    "codebook.scaling": SCALINGS,
    "projection.method": ("passive_aggressive", "regression", "first_level_search"),
    "coding.method": tuple(CODERS),
    "coding.constraint": CONSTRAINTS,
    "pooling.method": (*pooling.METHODS, "vlad", "fisher"),
    "pooling.views": tuple(views.VIEWS),
    "pooling.normalization": pooling.NORMALIZATIONS,
    "classifier.kernel": KERNELS,
    "classifier.solver": ("auto", "dual", "primal"),
}

# Every other number must be above zero.
_MAY_BE_ZERO = {
    "image.min_side",
    "descriptor.contrast_threshold",
    "transform.whiten_dim",
    "transform.whiten_strength",
    "transform.position",
    "codebook.pca_dim",
    "projection.margin",
    "projection.hard_negatives",
    "coding.theta",
    "coding.sigma",
    "coding.threshold",
    "pooling.block_power",
    "pooling.weight",
    "finetune.epochs",
    "runtime.batch_size",
    "runtime.threads",
}
_AT_MOST_ONE = {"transform.whiten_strength", "pooling.power", "pooling.block_power"}


def validate(config: ConfigDict) -> None:
    """Raises `InputError` for the first setting that cannot work."""
    channels = channel_configs(config, unused=True)
    for name, channel in channels.items():
        try:
            _check_channel(channel)
        except InputError as error:
            if name == MAIN:
                raise
            raise InputError(f"In the channel {name}: {error}") from None
    _require(config.pooling.weight, "The main channel's pooling.weight cannot be 0.")
    _require(
        feature_width(config) <= MAX_FEATURE_WIDTH,
        f"A feature has at most {MAX_FEATURE_WIDTH:,} values: lower codebook.size or "
        "pooling.grids.",
    )
    if config.finetune.epochs:
        _check_finetuning(config, len(channels))


def _check_channel(config: ConfigDict) -> None:
    for section, values in config.items():
        for name, value in values.items():
            _check_value(f"{section}.{name}", value)
    _check_lists(config)
    _check_combinations(config)
    _check_residuals(config)


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise InputError(message)


def _check_value(key: str, value: Any) -> None:
    if key in _CHOICES and value not in _CHOICES[key]:
        raise InputError(f"Unknown {key} {value}. {suggestion(value, _CHOICES[key])}")
    if type(value) in (int, float):
        _require(key not in _AT_MOST_ONE or value <= 1, f"{key} is at most 1.")
        _require(value < 2**31, f"{key} is too large: {value}.")
        if key in _MAY_BE_ZERO:
            _require(value >= 0, f"{key} must be 0 or more, not {value}.")
        else:
            _require(value > 0, f"{key} must be above 0, not {value}.")


def _all_whole(values: tuple[Any, ...], least: int) -> bool:
    return bool(values) and all(type(v) is int and v >= least for v in values)


def _all_finite(values: tuple[Any, ...]) -> bool:
    return all(not isinstance(v, tuple) and math.isfinite(v) for v in values)


def _check_lists(config: ConfigDict) -> None:
    sizes, grids = config.descriptor.patch_sizes, config.pooling.grids
    limits, c_grid = config.image.range, config.classifier.c_grid
    _require(
        _all_whole(sizes, grid.CELLS),
        f"descriptor.patch_sizes must be whole numbers of at least 4, not {sizes}.",
    )
    pairs = [each if isinstance(each, tuple) else (each, each) for each in grids]
    _require(
        pairs and all(len(pair) == 2 and _all_whole(pair, 1) for pair in pairs),
        f"pooling.grids must be like 1,2,4 or 1,2,3x1, not {grids}.",
    )
    _require(
        not limits
        or (len(limits) == 2 and _all_finite(limits) and limits[0] < limits[1]),
        f"image.range must be black,white, such as 0,4095, not {limits}.",
    )
    _require(
        _all_finite(c_grid) and all(0 < c < 2**31 for c in c_grid),
        f"classifier.c_grid must be numbers above 0 and below 2³¹, not {c_grid}.",
    )
    for key in ("choose.positions", "choose.weights"):
        _require(
            _all_finite(config[key]) and all(0 <= x < 2**31 for x in config[key]),
            f"{key} must be numbers of 0 or more, not {config[key]}.",
        )


def _check_combinations(config: ConfigDict) -> None:
    image, codebook, coding = config.image, config.codebook, config.coding
    _require(
        max(image.min_side, *config.descriptor.patch_sizes) <= image.max_side,
        "image.min_side and descriptor.patch_sizes cannot exceed image.max_side "
        f"({image.max_side}).",
    )
    _require(image.max_side <= MAX_SIDE, f"image.max_side is at most {MAX_SIDE}.")
    described = DESCRIPTORS[config.descriptor.kind].width
    _require(
        config.transform.whiten_dim <= described,
        f"transform.whiten_dim is at most the descriptor's width, {described}.",
    )
    embedded = codebook.embedding_dim * (codebook.method == "bilevel_spectral")
    _require(
        max(embedded, codebook.pca_dim) <= point_width(config),
        "codebook.embedding_dim and codebook.pca_dim are at most the descriptor's "
        f"width, {point_width(config)}.",
    )
    _require(
        codebook.method == "kmeans" or (codebook.subspaces, codebook.pca_dim) == (1, 0),
        "codebook.subspaces and codebook.pca_dim need codebook.method=kmeans.",
    )
    _require(
        codebook.size % codebook.subspaces == 0,
        "codebook.size counts all words, so codebook.subspaces must divide it.",
    )
    _require(
        coding.method == "vq"
        or coding.neighbors <= codebook.size // codebook.subspaces,
        f"coding.neighbors ({coding.neighbors}) exceeds the words to choose from "
        f"(codebook.size: {codebook.size}).",
    )
    _require(
        codebook.method.startswith("bilevel") or codebook.samples >= codebook.size,
        "codebook.samples must be at least codebook.size.",
    )
    _require(
        not (codebook.optimize and codebook.method == "bilevel_spectral"),
        "codebook.optimize needs words in the descriptors' space: try --config=llc.",
    )
    classifier = config.classifier
    _require(classifier.folds >= 2, "classifier.folds must be at least 2.")
    if classifier.kernel != "linear":
        signed = coding.method == "llc_exact" or (
            coding.method == "llc" and not coding.constraint.startswith("nonnegative")
        )
        _require(
            config.pooling.method in pooling.METHODS,
            f"The {classifier.kernel} kernel needs pooling.method max or sum.",
        )
        _require(
            not signed,
            f"The {classifier.kernel} kernel needs codes that are never negative, "
            f"and those of {coding.method} can be.",
        )
        _require(
            classifier.solver != "primal",
            "classifier.solver=primal needs classifier.kernel=linear.",
        )


def _check_residuals(config: ConfigDict) -> None:
    mixture = config.codebook.method == "mixture"
    _require(
        mixture or config.pooling.method != "fisher",
        "pooling.method=fisher needs codebook.method=mixture: try --config=fisher.",
    )
    _require(
        not (mixture and config.codebook.optimize),
        "codebook.optimize would move the words away from their mixture.",
    )
    _require(
        config.pooling.method in pooling.METHODS
        or config.pooling.normalization != "sum",
        "Residuals have signs, so they need pooling.normalization l2 or none.",
    )


def _check_finetuning(config: ConfigDict, channels: int) -> None:
    coding = config.coding
    _require(
        channels == 1 and config.pooling.views == "one" and not config.choose.views,
        "Fine-tuning needs one channel and one view: try --config=bvwc or vlad.",
    )
    _require(
        coding.method in ("soft", "posterior")
        or (coding.method == "llc" and not coding.constraint.startswith("nonnegative")),
        "Fine-tuning needs a coder with gradients: soft, posterior, or llc with signs.",
    )
    _require(
        config.classifier.kernel == "linear",
        "Fine-tuning needs classifier.kernel=linear.",
    )
