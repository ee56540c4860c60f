"""Reads the mask of `--ignore`, whose white regions a model never looks at."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bvwc_jax.core.errors import InputError, require, some
from bvwc_jax.datasets.ground_truth import marked_pixels, read_mask
from bvwc_jax.encoder.regions import boxes_of
from bvwc_jax.host.files import as_path
from bvwc_jax.images.loading import ImageSource, name_of

_MOST_CELLS, _MOST_BOXES, _SAME_PROPORTIONS = 512, 2000, 0.02


class IgnoredRegions(NamedTuple):
    """The `boxes` of `image.ignore`, and the `shape` of their mask."""

    boxes: tuple[float, ...]
    shape: tuple[int, ...]

    def check_fits(self, sizes: Sequence[Sequence[int]], names: Sequence[str]) -> None:
        """Fails if an image has other proportions than the mask."""
        stretches = np.divide(*np.divide(sizes, self.shape).T)
        wrong = [
            names[int(i)]
            for i in np.flatnonzero(abs(stretches - 1) > _SAME_PROPORTIONS)
        ]
        require(
            not wrong,
            f"The mask to ignore is {self.shape[1]} × {self.shape[0]}, and these "
            f"images have other proportions: {some(wrong)}.",
        )


def read_ignored(source: ImageSource) -> IgnoredRegions:
    """Reads a mask as boxes. Every pixel that is not black is to be ignored.

    A large mask is made coarser, in a way that never shrinks its regions.
    """
    try:
        if isinstance(source, str | os.PathLike):
            mask = read_mask(as_path(source))
        else:
            mask = marked_pixels(np.asarray(source))
    except InputError as error:
        raise InputError(f"The mask to ignore, {name_of(source)}: {error}") from error
    require(mask.any(), "The mask to ignore is all black. Paint white what to ignore.")
    cells = mask
    for axis, side in enumerate(mask.shape):
        edges = np.linspace(0, side, min(side, _MOST_CELLS) + 1)
        # A pixel on the edge between two cells belongs to both.
        last = cells.take(np.ceil(edges[1:]).astype(int) - 1, axis)
        cells = np.logical_or.reduceat(cells, edges[:-1].astype(int), axis) | last
    require(
        not cells.all(), "The mask to ignore is all white. Paint black what counts."
    )
    require(
        len(boxes := boxes_of(cells)) <= 4 * _MOST_BOXES,
        "The mask to ignore is too intricate. Paint a few white regions on black.",
    )
    return IgnoredRegions(boxes, mask.shape)
