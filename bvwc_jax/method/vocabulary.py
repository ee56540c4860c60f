"""The second step of training: learns each channel's words from its sample."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bvwc_jax.codebooks.codebook import Arrays, Codebook, TrainingData, pooled
from bvwc_jax.codebooks.llc_online import learn_online
from bvwc_jax.codebooks.shortlists import fit_shortlists
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core.arguments import is_known
from bvwc_jax.core.errors import require
from bvwc_jax.core.numerics import matmul
from bvwc_jax.core.settings import values_of
from bvwc_jax.descriptors.transforms import WHITENING, Transform, Whitening
from bvwc_jax.encoder.channel import Channel
from bvwc_jax.encoder.encoder import PureEncoder
from bvwc_jax.encoder.names import MAIN, channel_key
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.method.sampling import Sample

Channels = Mapping[str, tuple[Channel, Codebook]]


class Learned(NamedTuple):
    """An encoder, the settings that were adjusted to the images, and diagnostics."""

    encoder: PureEncoder
    adjusted: dict[str, Any]
    diagnostics: dict[str, Any]


def learn_words(
    key: Array,
    sample: Callable[[], Sample],
    channel: Channel,
    codebook: Codebook,
    words: np.ndarray | None = None,
) -> Arrays:
    """Learns one channel's whitening and codebook, and returns the arrays by name.

    Scalars among them are diagnostics. If `words` is given, it replaces the clustering,
    and the sample is drawn only if another step needs it.
    """
    prepare = functools.cache(lambda: _prepared(key, sample(), channel, codebook))
    given = codebook.learn(prepare()[0]) if words is None else {"words": words}
    learned, width = (
        as_arrays(given, codebook),
        codebook.word_width(channel.point_width),
    )
    require(
        learned.keys() >= {"words", *codebook.gives}
        and learned["words"].shape[1:] == (width,),
        f"The codebook {codebook.registered_name} must give words of shape [m, {width}]"
        + "".join(f", {name}" for name in codebook.gives),
    )
    size = len(learned["words"])
    if codebook.optimize:
        points = _in_word_space(prepare()[0], learned)
        reach, start = codebook.reach(size), learned["words"]
        exact = codebook.optimize_coder.fitted(start, reach, lambda: points)
        learned |= learn_online(start, points, codebook, exact)
    if 0 < codebook.shortlist < size:
        training = prepare()[0]
        among = _in_word_space(training, learned), learned["words"]
        lists = fit_shortlists(training.key(7), *among, codebook.shortlist)
        learned |= {"centers": lists.centers, "shortlists": lists.members}
    return learned | (prepare()[1] if channel.transform.whiten_dim else {})


def assemble(
    key: Array,
    channels: Channels,
    learned: Mapping[str, Arrays],
    descriptor_arrays: Mapping[str, Any],
    sample_of: Callable[[str], Sample],
    preprocessing: Preprocessing,
) -> Learned:
    """Builds the encoder from the arrays that `learn_words` gave for each channel."""
    structure, vocabularies = [], {}
    adjusted, diagnostics = dict[str, Any](), dict[str, Any]()
    for name, (channel, codebook) in channels.items():
        channel_arrays = learned[name]

        def points(name: str = name) -> Any:
            training, _ = _prepared(key, sample_of(name), *channels[name])
            return _in_word_space(training, learned[name])

        size = len(channel_arrays["words"])
        coder = channel.coder.fitted(
            channel_arrays["words"], codebook.reach(size), points
        )
        settings = {"codebook.size": size}
        if (sigma := channel_arrays.get("optimize_sigma")) is not None:
            settings["coding.sigma"] = sigma.item() if is_known(sigma) else sigma
        asked = values_of(channel.coder)
        for setting, value in values_of(coder).items():
            before = asked[setting]
            if value is not before and (not is_known(value) or value != before):
                settings[setting] = value
        structure.append((name, dataclasses.replace(channel, coder=coder)))
        arrays = {field: value for field, value in channel_arrays.items() if value.ndim}
        vocabularies[name] = Vocabulary.of(
            arrays | {"descriptor": descriptor_arrays[name]}
        )
        adjusted |= {
            channel_key(name, field): value for field, value in settings.items()
        }
        diagnostics |= {
            channel_key(name, field): value
            for field, value in channel_arrays.items()
            if not value.ndim
        }
    main = vocabularies.pop(MAIN)._replace(channels=vocabularies or None)
    return Learned(
        PureEncoder(main, tuple(structure), preprocessing), adjusted, diagnostics
    )


def _prepared(
    key: Array, sample: Sample, channel: Channel, codebook: Codebook
) -> tuple[TrainingData, Arrays]:
    """Transforms a sample for its codebook. Also returns the whitening's arrays."""
    points, whitening, transform = sample.descriptors, {}, channel.transform
    if not transform.changes_nothing:
        static = dataclasses.replace(transform, whiten_strength=1.0)
        strength, limit = transform.whiten_strength, codebook.samples
        points, whitening = _transformed(sample, strength, static, limit)
    known = is_known(points)  # A user's codebook gets NumPy's arrays in `fit`.
    points = np.asarray(points) if known else points
    return TrainingData(points, sample.places, key, codebook), whitening


@jax.jit(static_argnames=("transform", "limit"))
def _transformed(
    sample: Sample, strength: Array, transform: Transform, limit: int
) -> tuple[Array, Arrays]:
    transform = dataclasses.replace(transform, whiten_strength=strength)  # type: ignore[arg-type]
    (pools, count, width), arrays = sample.descriptors.shape, {}
    rows, places = sample.descriptors.reshape(-1, width), sample.places.reshape(-1, 4)
    rows = transform.rooted(rows)
    if transform.whiten_dim:
        whitening = transform.learn(pooled(rows.reshape(pools, count, width), limit))
        arrays = dict(zip(WHITENING, whitening, strict=True))
    whitening = Whitening._make(map(arrays.get, WHITENING))
    points = transform.after_root(rows, places[:, :2], places[:, 2:], whitening)
    return points.reshape(pools, count, -1), arrays


def _in_word_space(training: TrainingData, learned: Arrays) -> Any:
    """Shuffled training descriptors, as the coder will get them."""
    if "embedding" in learned:
        return jax.random.permutation(training.key(6), learned["embedding"])
    if "projection" in learned:
        return matmul(training.points(), learned["projection"])
    return training.points()


def as_arrays(learned: Any, stage: Any) -> Arrays:
    """Checks the result of a stage's `learn`, and converts its floats to float32."""
    name = f"{stage.selector}={stage.registered_name}"
    require(isinstance(learned, dict), f"{name} must learn a dict of arrays by name.")
    arrays = {
        key: np.asarray(value) for key, value in learned.items() if is_known(value)
    }
    for key, array in arrays.items():
        require(
            array.dtype.kind in "biuf" and (not array.ndim or np.isfinite(array).all()),
            f"{name} learned {key}, which is not an array of finite numbers.",
        )
    floats = (
        key for key, array in arrays.items() if array.dtype.kind == "f" and array.ndim
    )
    return learned | arrays | {key: arrays[key].astype(np.float32) for key in floats}
