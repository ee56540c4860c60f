"""Draws training descriptors without holding them all."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.data.images import ImageSource
from bvwc_jax.descriptors import DESCRIPTORS, transforms
from bvwc_jax.pipeline import parallel
from bvwc_jax.pipeline.channel import Transform, transformed
from bvwc_jax.pipeline.describe import map_described
from bvwc_jax.pipeline.stages import Arrays, Stages, fingerprint
from bvwc_jax.progress import progress

# Descriptors [n, d], and [n, 4]: each one's position, and its image's size.
Sample = tuple[np.ndarray, np.ndarray]

_transformed = jax.jit(transformed, static_argnames="transform")


class Sampler:
    """Transformed descriptors of one training set. Configs share their draws."""

    def __init__(
        self, images: Sequence[ImageSource], content: str, seed: int, stages: Stages
    ) -> None:
        self._images, self._content = images, content
        self._seed, self._stages = seed, stages
        self._drawn: dict[str, list[Sample]] = {}
        self._everything = [np.arange(len(images))]

    def inputs(self, config: ConfigDict) -> list[Any]:
        """What the points depend on."""
        samples = config.codebook.samples if config.transform.whiten_dim else 0
        return [*self._raw_inputs(config), config.transform, samples]

    def _raw_inputs(self, config: ConfigDict) -> list[Any]:
        least = config.codebook.samples_per_image
        return [self._content, config.image, config.descriptor, least]

    def _draw(
        self, config: ConfigDict, pools: list[np.ndarray], size: int
    ) -> list[Sample]:
        key = fingerprint(self._raw_inputs(config), pools, size)
        if key not in self._drawn:
            self._drawn[key] = draw(self._images, pools, size, config, self._seed)
        return self._drawn[key]

    def whitening(self, config: ConfigDict) -> Arrays:
        """The vocabulary's two arrays of whitening, if the config asks for it."""
        settings, size = config.transform, config.codebook.samples
        if not settings.whiten_dim:
            return {}

        def compute() -> Arrays:
            points: Any = self._draw(config, self._everything, size)[0][0]
            mean, matrix = transforms.fit_whitening(
                transforms.root_sift(points) if settings.root else points,
                settings.whiten_dim,
                strength=settings.whiten_strength,
            )
            return {"whitening_mean": mean, "whitening": matrix}

        used = [size, settings.root, settings.whiten_dim, settings.whiten_strength]
        return self._stages.run("whitening", [self._raw_inputs(config), used], compute)

    def of_pools(
        self, config: ConfigDict, pools: list[np.ndarray], size: int
    ) -> list[np.ndarray]:
        """Up to `size` shuffled points from each pool of image indices."""
        samples, transform = self._draw(config, pools, size), Transform.of(config)
        found = self.whitening(config)
        if not (found or transform.root or transform.position):
            return [descriptors for descriptors, _ in samples]
        whitening = transforms.Whitening(
            *map(found.get, ("whitening_mean", "whitening"))  # type: ignore[arg-type]
        )
        return [
            np.asarray(_transformed(x, at[:, :2], at[:, 2:], whitening, transform))
            for x, at in samples
        ]

    def of_all(self, config: ConfigDict) -> np.ndarray:
        """Up to `codebook.samples` points of all the images."""
        return self.of_pools(config, self._everything, config.codebook.samples)[0]


def draw(
    images: Sequence[ImageSource],
    pools: Sequence[np.ndarray],
    size: int,
    config: ConfigDict,
    seed: int,
) -> list[Sample]:
    """Draws up to `size` shuffled descriptors from each pool of image indices.

    Every image that is drawn from gives an equal share, or all that it has.
    """
    rng = np.random.default_rng(seed)
    visits = []
    for pool, rows in enumerate(pools):
        chosen = rng.permutation(rows)[: -(-size // config.codebook.samples_per_image)]
        visits += [(pool, int(row), -(-size // len(chosen))) for row in np.sort(chosen)]
    share = parallel.host_share(len(images))
    mine = [visit for visit in visits if visit[1] in share]

    described = map_described(
        lambda batch: batch, [images[row] for _, row, _ in mine], config
    )
    width = DESCRIPTORS[config.descriptor.kind].width
    drawn = [[np.empty((0, width + 4), np.float32)] for _ in pools]
    for (pool, row, quota), (patches, shape) in zip(
        mine, progress(described, "Sampling descriptors", len(mine)), strict=True
    ):
        # Seeded by the image, so that batches and hosts change nothing.
        order = np.random.default_rng([seed, pool, row]).permutation(patches.mask.sum())
        columns = [x[order[:quota]] for x in patches[:2]]
        columns.append(np.tile(shape, (len(columns[0]), 1)))
        drawn[pool].append(np.hstack(columns, dtype=np.float32))

    samples = []
    for parts in drawn:
        joined = parallel.gather_rows(np.concatenate(parts))
        parts.clear()
        order = rng.permutation(len(joined))[:size]
        samples.append((joined[order, :width], joined[order, width:]))
    return samples
