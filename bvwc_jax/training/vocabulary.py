"""Samples descriptors and learns each channel's words, with caching and logging."""

import functools
import logging
import threading
from typing import Any, cast

import jax
import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.codebooks.codebook import Arrays
from bvwc_jax.configs.recipe import Recipe, uninherited
from bvwc_jax.configs.values import flatten
from bvwc_jax.core import loops
from bvwc_jax.core.definitions import notice_replacements
from bvwc_jax.descriptors.descriptor import Descriptor
from bvwc_jax.descriptors.pretrained import Pretrained
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.host.progress import log
from bvwc_jax.images.encoder_input import read_input
from bvwc_jax.method.sampling import Request, Sample
from bvwc_jax.method.vocabulary import Learned, as_arrays, assemble, learn_words
from bvwc_jax.model.pretrained_weights import open_weights
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.batching import canvas
from bvwc_jax.runtime.cache import fingerprint
from bvwc_jax.runtime.executor import ParallelExecutor
from bvwc_jax.training import sampling
from bvwc_jax.training.training_set import TrainingSet


def learn_vocabulary(
    training: TrainingSet, config: ConfigDict, words: np.ndarray | None = None
) -> Learned:
    """Learns every channel, choosing nothing. `words` is a ready codebook."""
    notice_replacements()
    recipe, dataset, key = Recipe.of(config), training.dataset, training.key
    channels, preprocessing = recipe.used, recipe.preprocessing
    wanted, sources = dict[str, sampling.SampleRequest](), dict[str, str]()
    for name, (channel, codebook) in channels.items():
        arrays = _descriptor_arrays(training, channel.descriptor, preprocessing)
        request = Request.of(codebook, len(dataset.classes))
        wanted[name] = sampling.SampleRequest(channel.descriptor, arrays, request)
        labels = dataset.targets if request.by_class else None
        sources[name] = fingerprint(
            training.content, preprocessing, wanted[name], labels
        )

    def stage(name: str) -> tuple[str, Any]:
        channel, codebook = channels[name]
        inputs = [sources[name], channel.transform, codebook, words]
        return codebook.registered_name, inputs

    def sample_of(name: str) -> Sample:
        """Returns a channel's sample, and draws the others' in the same pass."""
        with drawing:
            return drawn_for(name)

    def drawn_for(name: str) -> Sample:
        if sources[name] not in training.samples:
            names = [
                name,
                *(channel for channel in channels if channel not in finished),
            ]
            new = {sources[name]: wanted[name] for name in names}
            new = {
                key: value for key, value in new.items() if key not in training.samples
            }
            drawn = sampling.draw(
                key, dataset, [*new.values()], preprocessing, training.runtime
            )
            training.samples.update(zip(new, drawn, strict=True))
        return training.samples[sources[name]]

    def learn(name: str) -> Arrays:
        sample = functools.partial(sample_of, name)
        with loops.run_by(ParallelExecutor(training.runtime.threads)):
            return learn_words(key, sample, *channels[name], words)

    def cached(name: str) -> Arrays:
        return training.cache.run(*stage(name), functools.partial(learn, name))

    drawing = threading.Lock()
    finished = {name for name in channels if training.cache.has(*stage(name))}
    # Of channels with the same words, the first learns them.
    firsts = {fingerprint(stage(name)): name for name in reversed(channels)}
    new = [name for name in channels if name in {*firsts.values()} - finished]
    # In threads, one channel compiles while another computes. With several hosts they
    # run in order, since all hosts must take the same steps.
    threads = training.runtime.threads if jax.process_count() == 1 else 1
    results = (
        parallel.thread_map(cached, new, threads) if len(new) > 1 else map(cached, new)
    )
    for name, arrays in zip(new, results, strict=True):
        for text, is_warning in channels[name].codebook.notes(arrays):
            log.log(logging.WARNING if is_warning else logging.INFO, "%s", text)
    learned = {name: cached(name) for name in channels}
    descriptors = {name: value.arrays for name, value in wanted.items()}
    encoder, adjusted, diagnostics = assemble(
        key, channels, learned, descriptors, sample_of, preprocessing
    )
    adjusted = uninherited(adjusted, flatten(config), channels)
    return Learned(
        encoder, adjusted, {name: value.item() for name, value in diagnostics.items()}
    )


def _descriptor_arrays(
    training: TrainingSet, descriptor: Descriptor, preprocessing: Preprocessing
) -> Any:
    """Returns a descriptor's pretrained weights or learned arrays, or None."""
    if descriptor.is_pretrained:
        return open_weights(cast(Pretrained, descriptor))
    preprocessing = preprocessing._replace(color=descriptor.needs_color)

    def learn() -> Arrays:
        images = training.dataset.images
        order = np.random.default_rng(training.seed).permutation(len(images))
        read = (
            read_input(images[row], preprocessing, training.runtime) for row in order
        )
        shuffled = (canvas(picture, preprocessing) for picture in read)
        key = jax.random.fold_in(training.key, 5)
        arrays = as_arrays(descriptor.learn(key, shuffled), descriptor)
        descriptor.check_output(arrays or None, max(2 * descriptor.most_side, 32))
        return arrays

    inputs = [training.content, preprocessing, descriptor]
    return training.cache.run("descriptor", inputs, learn) or None
