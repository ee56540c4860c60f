"""What a channel's descriptor and codebook learn from, on the host."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from bvwc_jax.codebooks.codebook import Arrays, Codebook, cluster_count
from bvwc_jax.core.errors import require
from bvwc_jax.core.numerics import aligned_zeros
from bvwc_jax.data.inputs import read_input
from bvwc_jax.descriptors.pretrained import Pretrained
from bvwc_jax.descriptors.transforms import WHITENING, Transform, Whitening
from bvwc_jax.encoder.channel import Channel
from bvwc_jax.encoder.framing import Framing
from bvwc_jax.host.progress import log, progress
from bvwc_jax.method.vocabulary import as_arrays
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.batching import canvas
from bvwc_jax.runtime.cache import fingerprint
from bvwc_jax.storage.weights import open_weights
from bvwc_jax.training import clustering
from bvwc_jax.training.sampling import Sample, draw
from bvwc_jax.training.training_set import TrainingSet

_transformed = jax.jit(Transform.__call__, static_argnums=0)


class ChannelData:
    """The `TrainingData` of one channel. It learns all that comes before the words."""

    def __init__(
        self,
        training: TrainingSet,
        framing: Framing,
        channel: Channel,
        codebook: Codebook,
    ) -> None:
        self._training, self._codebook = training, codebook
        self._descriptor = channel.descriptor
        self._transform = channel.transform
        self._framing = framing._replace(color=self._descriptor.needs_color)
        self._threads = training.runtime.threads
        self.num_classes = len(training.dataset.classes)
        self.width = channel.point_width

        cache = training.cache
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
        shuffled = (canvas(picture, framing) for picture in read)
        arrays = as_arrays(descriptor.learn(self.key(5), shuffled), descriptor)
        descriptor.check_output(arrays or None, max(2 * descriptor.most_side, 32))
        return arrays

    def _learn_whitening(self) -> Arrays:
        ((descriptors, _),) = self._draw(self._codebook.samples)
        whitening = self._transform.learn(jax.numpy.asarray(descriptors))
        return dict(zip(WHITENING, whitening, strict=True))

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
        whitening = Whitening._make(map(self.arrays.get, WHITENING))
        arrays = descriptors, *np.hsplit(places, 2), whitening
        return np.asarray(_transformed(self._transform, *arrays))

    def key(self, purpose: int) -> Array:
        return jax.random.fold_in(jax.random.PRNGKey(self._training.seed), purpose)

    def points(self) -> np.ndarray:
        return self._points(self._draw(self._codebook.samples)[0])

    def places(self) -> np.ndarray:
        return self._draw(self._codebook.samples)[0][1]

    def points_by_class(self, count: int) -> list[np.ndarray]:
        require(
            self._codebook.needs_labels, "To read classes, set needs_labels = True."
        )
        pools = [np.flatnonzero(x > 0) for x in self._training.dataset.targets.T]
        return list(map(self._points, self._draw(count, pools)))

    def cluster(self, points: np.ndarray, size: int) -> Arrays:
        size = cluster_count(size, len(points))
        limits = size, self._codebook.iterations, self._threads
        result = clustering.cluster(self.key(0), np.asarray(points), *limits)
        log.info("k-means: %d words, objective %.4g", size, result.objective)
        return {"words": result.words, "kmeans_objective": result.objective}

    def cluster_each(
        self, key: Array, point_sets: Sequence[np.ndarray], size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        limits = size, self._codebook.iterations, self._threads
        return clustering.cluster_each(key, point_sets, *limits)

    def rows_of(self, mask: Any) -> np.ndarray:
        return np.flatnonzero(mask)

    def join(self, parts: Sequence[Any]) -> np.ndarray:
        room = aligned_zeros(sum(map(len, parts)), parts[0].shape[1])
        return np.concatenate(parts, out=room.view(parts[0].dtype))

    def chunks(self, length: int, size: int, title: str) -> Iterable[slice]:
        return (slice(at, at + size) for at in progress(range(0, length, size), title))

    def serially(self, arrays: Any) -> Any:
        """On the CPU, if JAX may use it: an accelerator pays a launch for each step."""
        try:
            return jax.device_put(arrays, jax.local_devices(backend="cpu")[0])
        except RuntimeError:
            return arrays

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        def on_host(item: Any) -> Any:
            result = function(item)
            return np.asarray(result) if isinstance(result, Array) else result

        return list(parallel.thread_map(on_host, items, self._threads))

    def remember(self, name: str, inputs: Any, compute: Callable[[], Arrays]) -> Arrays:
        codebook = self._codebook
        targets = self._training.dataset.targets if codebook.needs_labels else None
        points = [self._source, self._transform, codebook.samples, targets]
        sources = [points, codebook.iterations, codebook.source, inputs]
        return self._training.cache.run(name, sources, compute)

    def note(
        self, message: str, *, warning: bool = False, when: Any = True, **values: Any
    ) -> None:
        if when:
            text = message.format(**values) if values else message
            log.log(logging.WARNING if warning else logging.INFO, "%s", text)
