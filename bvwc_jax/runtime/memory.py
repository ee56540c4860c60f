"""Estimates the memory that work needs, and refuses it before it would crash."""

import contextlib
import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import jax

from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.core.errors import InputError
from bvwc_jax.descriptors.descriptor import Descriptor
from bvwc_jax.neighbors.exact import ACCELERATOR_TILE
from bvwc_jax.runtime import parallel

# Any machine that runs JAX has this much memory, so smaller needs are not checked.
_CERTAIN_BYTES = 1e9
_CONTAINER_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")
# The descriptors, their transformed copy, and one more for intermediate results.
_PATCH_COPIES = 3
_SAMPLE_COPIES = 3
# Weights, gradient and direction, and in the primal the history of L-BFGS.
_DUAL_WEIGHT_COPIES, _PRIMAL_WEIGHT_COPIES = 3, 26
# The residuals and one-hot rows of pooling take as much as this many more words.
_OTHER_COLUMNS = 512
SCORED_AT_ONCE = 32


@functools.cache
def host_bytes() -> int:
    """The machine's memory, or a container's share of it."""
    import psutil  # Slow to import, and seldom needed.

    limits = [psutil.virtual_memory().total]
    for name in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


def _check(needs: Mapping[str, float], on_device: bool = False) -> None:
    """Raises `InputError` if the `needs` exceed the memory. Keys are the advice."""
    if (total := sum(needs.values())) <= _CERTAIN_BYTES:
        return
    stats = jax.local_devices()[0].memory_stats() if on_device else None
    if total > (limit := (stats or {}).get("bytes_limit") or host_bytes()):
        raise InputError(
            f"This needs about {total / 1e9:,.0f} GB of memory, and there are "
            f"{limit / 1e9:,.1f}. Most is for {max(needs, key=needs.__getitem__)}."
        )


def check_patches(
    descriptors: Iterable[Descriptor],
    shape: Sequence[int],
    at_once: int,
    searched: float = 0,
) -> None:
    """Fails if so many canvases of this shape cannot be described at once.

    `searched` is from `search_bytes`.
    """
    values = sum(
        descriptor.count(shape) * descriptor.width for descriptor in descriptors
    )
    advice = "raise descriptor.stride, or lower image.max_side or runtime.threads"
    size = 4 * _PATCH_COPIES * values * at_once
    search = "the search of a batch: lower runtime.batch_size or codebook.size"
    _check({f"the images' patches: {advice}": size, search: searched}, on_device=True)


def search_bytes(words: int, batch_size: int) -> float:
    """Returns the bytes that an accelerator needs for the search's scores."""
    return 5 * ACCELERATOR_TILE * (words + _OTHER_COLUMNS) * batch_size


def check_training(recipe: Recipe, images: int, classes: int, dual: bool) -> None:
    """Fails if training cannot fit, counting what `runtime.memory_gb` does not."""
    runtime, side = recipe.runtime, recipe.image.max_side
    copies = _DUAL_WEIGHT_COPIES if dual else _PRIMAL_WEIGHT_COPIES
    waiting = SCORED_AT_ONCE + 4 * parallel.thread_count(runtime.threads)
    samples = cells = 0
    for channel, codebook in recipe.used.values():
        patches = channel.descriptor.count((side, side))
        drawn = min(codebook.samples, images * patches or codebook.samples)
        samples += 4 * _SAMPLE_COPIES * drawn * channel.descriptor.width
        cells = max(cells, channel.pooling.cells * patches)
    head = 4 * recipe.width * (copies * classes + waiting)
    features = min(1e9 * runtime.memory_gb, 4 * images * recipe.width)
    needs = {
        "the classifier and its features: lower pooling.grids or codebook.size": head,
        "the pyramid's cells: lower pooling.grids": cells,
        "sampled descriptors: lower codebook.samples": samples,
        "the features: lower runtime.memory_gb": features,
    }
    _check(needs)
