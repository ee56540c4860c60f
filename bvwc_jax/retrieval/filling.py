"""Fills an index's catalogue, after learning its encoder if it has none yet."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.sections import Runtime
from bvwc_jax.copies.signatures import SignatureEncoder
from bvwc_jax.copies.simhash import SimHash
from bvwc_jax.core.errors import plural, require
from bvwc_jax.core.settings import values_of
from bvwc_jax.datasets.synthetic import dead_leaves
from bvwc_jax.host.progress import log, quietly
from bvwc_jax.images.loading import ImageSource
from bvwc_jax.model.encoder import Encoder
from bvwc_jax.retrieval.index import read_signature_encoder
from bvwc_jax.retrieval.updating import Update, Updater
from bvwc_jax.runtime import memory, parallel
from bvwc_jax.runtime.cache import Cache
from bvwc_jax.runtime.features import collect
from bvwc_jax.runtime.image_validation import ImageValidator
from bvwc_jax.runtime.parallel import from_first_host
from bvwc_jax.runtime.plan import encode_images
from bvwc_jax.training import input_checks
from bvwc_jax.training.encoder_fit import learn_encoder
from bvwc_jax.training.image_signatures import LEAST_IMAGES, MEAN_IMAGES
from bvwc_jax.training.input_checks import config_for
from bvwc_jax.training.training_set import prepare

BITS = 20_480
APPROXIMATE_FROM = 100_000
_SAMPLE = 400


class IndexSpec(NamedTuple):
    """The encoder that an index is to have, and how to run it.

    With neither `config` nor `encoder`, it is the default with `changes`.
    """

    config: ConfigDict | None
    encoder: Encoder | None
    runtime: Runtime
    seed: int
    bits: int = BITS
    damped: int = 0
    changes: dict[str, Any] | None = None


def fill(updater: Updater, spec: IndexSpec, prune: bool = False) -> Update:
    """Updates a catalogue, first learning its encoder if it has none."""
    catalogue, count = updater.catalogue, updater.count
    if about := from_first_host(lambda: catalogue.about):
        signature_encoder = from_first_host(lambda: read_signature_encoder(catalogue))
    else:
        require(count, "There are no images to index.")
        keys = from_first_host(lambda: updater.sample(_SAMPLE, spec.seed))
        signature_encoder = _learn(list(map(updater.source, keys)), spec)
    if catalogue:
        with catalogue.transaction(writes=True):
            if not about:
                digest = hashlib.sha256(
                    b"".join((parts := signature_encoder.parts()).values())
                )
                learned_at = 0 if spec.encoder else count
                catalogue.note(vocabulary=digest.hexdigest(), learned_at=learned_at)
                catalogue.note(images=0)
                for name, content in parts.items():
                    catalogue.set_part(name, content)
            note_roots(updater)
    return updater.run(signature_encoder, spec.runtime, prune)


def note_roots(updater: Updater) -> None:
    """Stores in the catalogue which folders it covers."""
    catalogue, roots = updater.catalogue, updater.roots
    if "settled" not in catalogue.about:  # Images with higher ids were added since.
        catalogue.note(settled=catalogue.value("SELECT max(id) FROM images") or 0)
    catalogue.note(roots=roots.globs, base=str(roots.base))
    catalogue.note(include_masks=updater.given.include_masks)


def _learn(sample: list[ImageSource], spec: IndexSpec) -> SignatureEncoder:
    """Learns the signature encoder from sample images, skipping unreadable ones."""
    config = config_for(sample, spec.config or get_config("search", spec.changes))
    config.update_from_flattened_dict(values_of(runtime := spec.runtime))
    if not spec.encoder:
        log.info("Learning a vocabulary from %s", plural(len(sample), "image"))
    preprocessing, rows = (
        (spec.encoder or Recipe.of(config)).preprocessing,
        range(len(sample)),
    )
    validator = ImageValidator(sample, preprocessing, runtime)
    read = parallel.thread_map(validator.__getitem__, rows, runtime.threads)
    images = [x for row, x in enumerate(read) if not validator.results[row].fault]
    if not images:
        validator.finish(skip_unreadable=True)  # Names them all, and fails.
    settings = spec.seed, spec.bits, spec.damped
    return _from_readable(images, config, *settings, spec.encoder)


def _from_readable(
    sample: Sequence[Any],
    config: ConfigDict,
    seed: int,
    bits: int,
    damped: int,
    encoder: Encoder | None = None,
) -> SignatureEncoder:
    """Learns a SimHash from shuffled images, and an encoder unless one is given."""
    recipe, rng, images = Recipe.of(config), np.random.default_rng(seed), list(sample)
    if not (encoder or recipe).preprocessing.precomputed:
        # A collection has many sources, so each image keeps its own value range.
        images = [image._replace(extent=None) for image in images]
        images += [dead_leaves(rng) for _ in range(LEAST_IMAGES - len(images))]
    if encoder is None:
        require(not recipe.needs_labels, input_checks.NEEDS_LABELS)
        memory.check_training(recipe, len(images), 0, dual=True)
        with quietly():  # The same warnings are given later, for all images.
            training = prepare(
                input_checks.as_unlabelled(images), recipe, seed, Cache()
            )
            encoder = learn_encoder(training, config).encoder
    # Take the last ones, which include any synthetic images. Those keep the mean
    # general.
    images = images[-max(MEAN_IMAGES, 6 * damped) :]
    stream = encode_images(images, encoder, recipe.runtime)
    features = collect(stream, len(images), encoder.width)
    return SignatureEncoder(encoder, SimHash.of(features, bits, damped, seed))
