"""Refuses impossible settings before any work is done."""

from collections.abc import Mapping
from typing import Any

from bvwc_jax.configs.recipe import ChannelRecipe, Recipe, channel_values
from bvwc_jax.configs.sections import KINDS, known_fields
from bvwc_jax.core.errors import InputError, require
from bvwc_jax.core.settings import check_value, fields_of
from bvwc_jax.core.stages import read_stage
from bvwc_jax.core.types import ConfigValues
from bvwc_jax.encoder.names import MAIN
from bvwc_jax.heads.kernels import LINEAR

MAX_FEATURE_WIDTH = 1 << 24


def validate(values: ConfigValues) -> None:
    """Raises `InputError` for the first setting that cannot work."""
    for name, of_channel in channel_values(values).items():
        try:
            _check_values(of_channel)
            _check_channel(ChannelRecipe.read(of_channel), of_channel)
        except InputError as error:
            if name == MAIN:
                raise
            raise InputError(f"In the channel {name}: {error}") from None
    recipe = Recipe.of(values)
    recipe.image.check()
    recipe.classifier.check()
    require(MAIN in recipe.used, "The main channel's pooling.weight cannot be 0.")
    require(
        recipe.width <= MAX_FEATURE_WIDTH,
        f"A feature has at most {MAX_FEATURE_WIDTH:,} values: lower codebook.size or "
        "pooling.grids.",
    )
    descriptors = [channel.channel.descriptor for channel in recipe.channels.values()]
    require(
        len({descriptor.needs_pixels or descriptor for descriptor in descriptors}) == 1,
        "With precomputed descriptors, every channel must take those.",
    )
    require(
        not recipe.choose.views or descriptors[0].symmetry,
        "choose.views needs a descriptor that has a symmetry: set it to false.",
    )
    maps = [x.channel.pooling.gives_map for x in recipe.used.values()]
    require(
        not recipe.image.tiles or (all(maps) and descriptors[0].needs_pixels),
        "image.tiles is for a detector of pixels. Train with --normal_only.",
    )
    if recipe.finetune.epochs:
        require(
            all(used.channel.coder.differentiable for used in recipe.used.values()),
            "Fine-tuning needs a coder with gradients, such as soft or llc.",
        )
        linear = recipe.classifier.kernel == LINEAR
        require(linear, "Fine-tuning needs classifier.kernel=linear.")


def _check_values(values: Mapping[str, Any]) -> None:
    in_use = dict[str, Any]()
    for kind in KINDS:
        in_use |= fields_of(type(read_stage(kind, values)))
    for key, field in (known_fields() | in_use).items():
        check_value(key, values[key], field)
        if field.metadata.get("strict") and key not in in_use:
            owners = [
                f"{kind.selector}={name}"
                for kind in KINDS
                for name, stage in kind.registry.items()
                if key in fields_of(stage)
            ]
            require(values[key] == field.default, f"{key} needs {' or '.join(owners)}.")


def _check_channel(recipe: ChannelRecipe, values: ConfigValues) -> None:
    channel, codebook = recipe
    descriptor, coder, pooling = channel.descriptor, channel.coder, channel.pooling
    for stage in (descriptor, codebook, coder, pooling):
        stage.check()
    side, kernel = values["image.max_side"], values["classifier.kernel"]
    require(
        max(values["image.min_side"], descriptor.most_side) <= side,
        "image.min_side and the descriptor's patches cannot exceed "
        f"image.max_side ({side}).",
    )
    codebook.word_width(channel.point_width)
    coder.check_reach(codebook.reach(codebook.size))
    if codebook.shortlist:
        require(
            coder.nearest,
            f"coding.method={coder.registered_name} looks at every word, so it needs "
            "codebook.shortlist=0.",
        )
        enough = codebook.shortlist >= coder.nearest
        require(enough, f"codebook.shortlist must be 0, or at least {coder.nearest}.")
    for user in (coder, pooling):
        if not set(user.needs) <= set(codebook.gives):
            providers = [
                f"codebook.method={name}"
                for name, other in codebook.registry.items()
                if set(user.needs) <= set(other().gives)
            ]
            raise InputError(
                f"{user.selector}={user.registered_name} needs "
                f"{' or '.join(providers) or 'a codebook'}, "
                f"for {', '.join(user.needs)}."
            )
    require(
        len(channel.moves) == 1 or descriptor.symmetry,
        f"The descriptor {descriptor.registered_name} has no symmetry, so it needs "
        "pooling.views=one.",
    )
    unsigned: Any = [(pooling, "pooling.method max or sum"), (coder, "another coder")]
    for part, advice in unsigned:
        require(
            kernel == LINEAR or not part.signed,
            f"The {kernel} kernel needs values that are never negative, and those of "
            f"{part.registered_name} can be. Take {advice}.",
        )
