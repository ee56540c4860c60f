"""Checks that training fits the memory and the disk, and then reads its images."""

from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.model.encoder import Encoder
from bvwc_jax.runtime import memory, parallel
from bvwc_jax.runtime.cache import Cache
from bvwc_jax.runtime.features import check_spill
from bvwc_jax.training.image_signatures import signed
from bvwc_jax.training.solvers import uses_dual
from bvwc_jax.training.training_set import TrainingSet, prepare


def checked_set(
    listed: Dataset,
    recipe: Recipe,
    seed: int,
    cache: Cache,
    skip_unreadable: bool,
    ready: Encoder | None = None,
) -> TrainingSet:
    """Returns the training set, if the memory and the disk have room for the work."""
    check_room_for(listed, recipe, cache, ready)
    preprocessing = ready.preprocessing if ready else None
    training = prepare(listed, recipe, seed, cache, skip_unreadable, preprocessing)
    return signed(training, recipe)


def check_room_for(
    listed: Dataset, recipe: Recipe, cache: Cache, ready: Encoder | None = None
) -> None:
    """Fails now if a model's training would not fit."""
    width, share = (ready or recipe).width, len(parallel.host_share(len(listed)))
    dual = uses_dual(recipe.classifier, recipe.runtime, len(listed), width)
    memory.check_training(recipe, share, len(listed.classes), dual)
    if cache.folder:
        cache.check_room(4 * share * width)
    else:
        check_spill(share, width, recipe.runtime.memory_gb)
