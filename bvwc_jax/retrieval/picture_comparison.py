"""Compares the pictures of a collection by their keypoints, to find edited copies."""

import contextlib
from pathlib import Path

import numpy as np
from PIL import Image

from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.copies.edited_copies import likeness, may_be_pages, page_likeness
from bvwc_jax.copies.geometry import frame_to_frame
from bvwc_jax.copies.keypoint_images import keypoint_image_reader
from bvwc_jax.core.errors import InputError
from bvwc_jax.images.loading import read_picture
from bvwc_jax.retrieval.choosing_originals import Member
from bvwc_jax.retrieval.updating import Updater

_SCENE_SIDE, _PAGE_SIDE = 192, 640
# More chroma than a JPEG gives a grey picture.
_LEAST_CHROMA = 1.5 / 255


class PictureComparison:
    """Reads and compares pictures, by the numbers that `group_identical` gave them."""

    def __init__(
        self, files: dict[int, list[Member]], updater: Updater, recipe: Recipe
    ) -> None:
        self._files, self._updater, self._recipe = files, updater, recipe
        reading = recipe.preprocessing, recipe.runtime
        self._scene = keypoint_image_reader(self._source, _SCENE_SIDE, *reading)
        self._page = keypoint_image_reader(self._source, _PAGE_SIDE, *reading)

    def _source(self, number: int) -> Image.Image | np.ndarray | Path:
        return self._updater.source(self._files[number][0].key)

    def score(self, pair: tuple[int, int]) -> float:
        """The share of their detail that agrees, or 0 if they are no copies."""
        ours, other = map(self._scene, pair)
        if not (ours and other):
            return 0
        if like := likeness(ours, other):
            return like.score
        # Text is too fine to be compared at the size that serves for photos.
        files = (self._files[number][0] for number in pair)
        side = min(max(file.width, file.height) for file in files)
        if side > 2 * _SCENE_SIDE and may_be_pages(ours, other):
            ours, other = map(self._page, pair)
            return page_likeness(ours, other) if ours and other else 0
        return 0

    def is_colorful(self, number: int) -> bool:
        """Whether a picture is not grey."""
        preprocessing = self._recipe.preprocessing.resized(_SCENE_SIDE, 0, color=True)
        limit = self._recipe.runtime.max_megapixels
        with contextlib.suppress(InputError):  # It has gone meanwhile.
            chroma = read_picture(self._source(number), preprocessing, limit).chroma
            return chroma is not None and bool(np.abs(chroma).max() > _LEAST_CHROMA)
        return False

    def misfit(self, first: int, second: int) -> float:
        """Returns how badly two whole pictures match. Lower is more similar."""
        ours, other = self._scene(first), self._scene(second)
        return -frame_to_frame(ours, other)[1] if ours and other else 1
