"""What descriptors and codebooks learn from."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from bvwc_jax.codebooks.codebook import POINTS_PER_WORD, Arrays
from bvwc_jax.configs.recipe import ChannelRecipe, Recipe
from bvwc_jax.configs.sections import Runtime
from bvwc_jax.copies.relatives import Finder, Relatives
from bvwc_jax.core.errors import require
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.inputs import read_input
from bvwc_jax.descriptors.pretrained import Pretrained
from bvwc_jax.descriptors.transforms import Transform, Whitening
from bvwc_jax.encoder.framing import Framing
from bvwc_jax.host.progress import log
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.batching import canvas
from bvwc_jax.runtime.cache import Cache, fingerprint
from bvwc_jax.runtime.scan import Inspection, Scan
from bvwc_jax.storage.record import Record
from bvwc_jax.storage.weights import open_weights
from bvwc_jax.training import clustering, inputs
from bvwc_jax.training.sampling import Sample, draw

_WHITENING = ("whitening_mean", "whitening")
_transformed = jax.jit(Transform.__call__, static_argnums=0)


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingSet:
    """Readable images and a seed, with the samples and results that configs share.

    Attributes:
      near: Finds near-duplicates among them, if they are looked for.
      signatures: Gives what a model keeps, to do so later.
    """

    dataset: Dataset
    scan: Scan
    framing: Framing
    seed: int
    cache: Cache
    runtime: Runtime
    near: Finder | None = None
    signatures: Callable[[], bytes] | None = None
    samples: dict[str, list[Sample]] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def content(self) -> str:
        """Tells its images and seed from others."""
        return fingerprint(self.scan.hashes, self.seed)

    @functools.cached_property
    def relatives(self) -> Relatives:
        """Which of its images belong together."""
        scan = self.scan
        return Relatives(self.dataset, scan.identities, scan.thumbnails, self.near)

    def share_of(self, rows: Iterable[int]) -> list[Any]:
        """Those images of these rising rows that are this host's to read."""
        share = parallel.host_share(len(self.dataset))
        return [self.dataset.images[row] for row in map(int, rows) if row in share]

    def select(self, rows: np.ndarray) -> "TrainingSet":
        """The images at these indices. Their results and signatures are not kept."""
        dataset, scan = self.dataset.select(rows), self.scan.select(rows)
        near = functools.partial(self.relatives.among, rows) if self.near else None
        return TrainingSet(
            dataset, scan, self.framing, self.seed, Cache(), self.runtime, near
        )

    def record(
        self, asked: Any, settled: Any, noted: Any, provenance: Any = ()
    ) -> Record:
        """Of what was trained on it. `noted` are further diagnostics."""
        noted = noted | {"seed": int(self.seed), "images": len(self.dataset)}
        noted["skipped"], hashes = self.scan.skipped, frozenset(self.scan.hashes)
        seen = {"training_hashes": hashes, "provenance": dict(provenance)}
        return Record.of(asked, settled, diagnostics=noted, **seen).as_kept()


def prepare(
    listed: Dataset,
    recipe: Recipe,
    seed: int,
    cache: Cache,
    skip_unreadable: bool = False,
    framing: Framing | None = None,
) -> TrainingSet:
    """Reads and checks the images. `framing` is that of an encoder that is ready."""
    framing, runtime = framing or recipe.framing, recipe.runtime
    # What the features leave of the budget saves decoding each image twice more.
    budget = 1e9 * runtime.memory_gb
    spare = min(budget - 4 * len(listed) * recipe.width, budget / 2)
    inspection = Inspection(listed.images, framing, runtime, hashed=True)
    scan = inspection.finish(skip_unreadable, across_hosts=True, spare_bytes=spare)
    readable = listed.select(scan.rows)
    inputs.warn_of_lone_groups(readable)
    inputs.warn_of_conflicts(readable, scan.hashes)
    dataset = dataclasses.replace(readable, images=scan.images)
    return TrainingSet(dataset, scan, framing, seed, cache, runtime)


class ChannelData:
    """The `TrainingData` of one channel. It learns all that comes before the words.

    Attributes:
      arrays: The descriptor's arrays and the whitening, as a `Vocabulary` has them.
    """

    def __init__(
        self, training: TrainingSet, recipe: ChannelRecipe, framing: Framing
    ) -> None:
        self._training, self._codebook = training, recipe.codebook
        self._descriptor = recipe.channel.descriptor
        self._transform = recipe.channel.transform
        self._framing = framing._replace(color=self._descriptor.needs_color)
        self._threads = training.runtime.threads
        self.num_classes = len(training.dataset.classes)
        self.width = recipe.channel.point_width

        cache, codebook = training.cache, recipe.codebook
        source = [training.content, self._framing, self._descriptor]
        learned: Any
        if isinstance(self._descriptor, Pretrained):
            learned = open_weights(self._descriptor)
        else:
            learned = cache.run("descriptor", source, self._learn_descriptor)
        self.arrays: Arrays = {"descriptor": learned or None}
        self._source = fingerprint(source, learned, codebook.samples_per_image)
        if self._transform.whiten_dim:
            placeless = dataclasses.replace(self._transform, position=0.0)
            source = [self._source, codebook.samples, placeless]
            self.arrays |= cache.run("whitening", source, self._learn_whitening)

    def _learn_descriptor(self) -> Arrays:
        images, framing = self._training.dataset.images, self._framing
        order = np.random.default_rng(self._training.seed).permutation(len(images))
        descriptor, runtime = self._descriptor, self._training.runtime
        read = (read_input(images[row], framing, runtime) for row in order)
        shuffled = (canvas(picture, framing, None) for picture in read)
        arrays = as_arrays(descriptor.learn(self.key(5), shuffled), descriptor)
        descriptor.check_output(arrays or None, max(2 * descriptor.most_side, 32))
        return arrays

    def _learn_whitening(self) -> Arrays:
        ((descriptors, _),) = self._draw(self._codebook.samples)
        whitening = self._transform.learn(jax.numpy.asarray(descriptors))
        return dict(zip(_WHITENING, whitening, strict=True))

    def _draw(self, size: int, pools: list[np.ndarray] | None = None) -> list[Sample]:
        training = self._training
        pools = pools or [np.arange(len(training.dataset))]
        key = fingerprint(self._source, pools, size)
        if key not in training.samples:
            how = self._descriptor, self.arrays["descriptor"]
            reading: Any = self._framing, training.runtime, training.seed
            sizes, images = (
                (size, self._codebook.samples_per_image),
                training.dataset.images,
            )
            training.samples[key] = draw(images, pools, *sizes, how, *reading)
        return training.samples[key]

    def _points(self, sample: Sample) -> np.ndarray:
        descriptors, places = sample
        if self._transform.changes_nothing:
            return descriptors
        whitening = Whitening._make(map(self.arrays.get, _WHITENING))
        arrays = descriptors, *np.hsplit(places, 2), whitening
        return np.asarray(_transformed(self._transform, *arrays))

    def key(self, purpose: int) -> Array:
        return jax.random.fold_in(jax.random.PRNGKey(self._training.seed), purpose)

    def points(self) -> np.ndarray:
        return self._points(self._draw(self._codebook.samples)[0])

    def points_by_class(self, count: int) -> list[np.ndarray]:
        require(
            self._codebook.needs_labels, "To read classes, set needs_labels = True."
        )
        pools = [np.flatnonzero(x > 0) for x in self._training.dataset.targets.T]
        return list(map(self._points, self._draw(count, pools)))

    def cluster(self, points: np.ndarray, size: int) -> Arrays:
        size = max(1, min(size, len(points) // POINTS_PER_WORD))
        limits = size, self._codebook.iterations, self._threads
        result = clustering.cluster(self.key(0), np.asarray(points), *limits)
        log.info("k-means: %d words, objective %.4g", size, result.objective)
        return {"words": result.words, "kmeans_objective": result.objective}

    def cluster_each(
        self, key: Array, point_sets: Sequence[np.ndarray], size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        limits = size, self._codebook.iterations, self._threads
        return clustering.cluster_each(key, point_sets, *limits)

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return list(parallel.thread_map(function, items, self._threads))

    def remember(self, name: str, inputs: Any, compute: Callable[[], Arrays]) -> Arrays:
        codebook = self._codebook
        targets = self._training.dataset.targets if codebook.needs_labels else None
        points = [self._source, self._transform, codebook.samples, targets]
        sources = [points, codebook.iterations, codebook.source, inputs]
        return self._training.cache.run(name, sources, compute)

    def note(self, message: str, *, warning: bool = False) -> None:
        log.log(logging.WARNING if warning else logging.INFO, "%s", message)


def as_arrays(learned: Any, stage: Any) -> Arrays:
    """What a stage's `learn` gave, checked, with floats as float32."""
    name = f"{stage.selector}={stage.registered_name}"
    require(isinstance(learned, dict), f"{name} must learn a dict of arrays by name.")
    arrays = {key: np.asarray(value) for key, value in learned.items()}
    for key, array in arrays.items():
        require(
            array.dtype.kind in "biuf" and (not array.ndim or np.isfinite(array).all()),
            f"{name} learned {key}, which is not an array of finite numbers.",
        )
    floats = (k for k, x in arrays.items() if x.dtype.kind == "f" and x.ndim)
    return arrays | {key: arrays[key].astype(np.float32) for key in floats}
