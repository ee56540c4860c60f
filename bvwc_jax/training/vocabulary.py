"""Learns the encoder that one config asks for, choosing nothing."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.codebooks.codebook import Arrays, Codebook
from bvwc_jax.codebooks.llc_online import optimize_codebook
from bvwc_jax.codebooks.shortlists import fit_shortlists
from bvwc_jax.coding.llc_exact import ExactLlc
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.configs.recipe import ChannelRecipe, Recipe, channel_values
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.errors import require
from bvwc_jax.core.settings import values_of
from bvwc_jax.encoder.channel import Channel
from bvwc_jax.encoder.encoder import PureEncoder
from bvwc_jax.encoder.names import MAIN, channel_key
from bvwc_jax.host.progress import log, progress
from bvwc_jax.training.training_set import ChannelData, TrainingSet, as_arrays

_OPTIMIZATION_CHUNK = 1024


class Learned(NamedTuple):
    """An encoder, the settings that were adjusted to the images, and diagnostics."""

    encoder: PureEncoder
    adjusted: dict[str, Any]
    diagnostics: dict[str, Any]


def learn_vocabulary(
    training: TrainingSet, config: ConfigDict, words: np.ndarray | None = None
) -> Learned:
    """Learns every channel. `words` is a ready codebook, in place of clustering."""
    recipe, structure, vocabularies = Recipe.of(config), [], {}
    adjusted, diagnostics = dict[str, Any](), dict[str, Any]()
    asked = channel_values(flatten(config))
    for name, each in recipe.used.items():
        data = ChannelData(training, each, recipe.framing)
        channel, learned, settings = _learn_channel(data, each, words)
        scalars = {key: x.item() for key, x in learned.items() if not x.ndim}
        arrays = {key: x for key, x in learned.items() if x.ndim}
        structure.append((name, channel))
        vocabularies[name] = Vocabulary.of(arrays | data.arrays)
        adjusted |= {channel_key(name, key): x for key, x in settings.items()}
        diagnostics |= {channel_key(name, key): x for key, x in scalars.items()}
    # What the main channel had to change, the others did not inherit.
    for key in [key for key in adjusted if not key.startswith("channels.")]:
        for name in recipe.used:
            adjusted.setdefault(channel_key(name, key), asked[name][key])
    main = vocabularies.pop(MAIN)._replace(channels=vocabularies or None)
    encoder = PureEncoder(main, tuple(structure), recipe.framing)
    return Learned(encoder, adjusted, diagnostics)


def _learn_channel(
    data: ChannelData, recipe: ChannelRecipe, words: np.ndarray | None
) -> tuple[Channel, Arrays, dict[str, Any]]:
    channel, codebook = recipe
    given = codebook.learn(data) if words is None else {"words": words}
    learned = as_arrays(given, codebook)
    width = codebook.word_width(channel.point_width)
    require(
        learned.keys() >= {"words", *codebook.gives}
        and learned["words"].shape[1:] == (width,),
        f"The codebook {codebook.registered_name} must give words of shape [m, {width}]"
        + "".join(f", {name}" for name in codebook.gives),
    )
    size = len(learned["words"])
    if size < codebook.size:
        message = "The images give too few descriptors for %d words: using %d."
        log.warning(message, codebook.size, size)

    def points() -> Any:
        """Shuffled training descriptors in the space of the words."""
        if "embedding" in learned:
            return np.asarray(jax.random.permutation(data.key(6), learned["embedding"]))
        drawn = data.points()
        return drawn @ learned["projection"] if "projection" in learned else drawn

    reach = codebook.reach(size)
    settings: dict[str, Any] = {"codebook.size": size}
    coder = channel.coder.fitted(learned["words"], reach, points)
    if codebook.optimize:
        exact = codebook.optimize_coder.fitted(learned["words"], reach, points)
        settings["coding.sigma"] = exact.sigma
        inputs = [codebook, exact, start := learned["words"]]
        optimized = functools.partial(_optimized, start, points, codebook, exact)
        learned |= data.remember("optimized", inputs, optimized)
    if 0 < codebook.shortlist < size:

        def listed() -> Arrays:
            among = points(), learned["words"]
            lists = fit_shortlists(data.key(7), *among, codebook.shortlist)
            return {"centers": lists.centers, "shortlists": lists.members}

        learned |= data.remember("shortlists", [codebook, learned], listed)
    asked = values_of(channel.coder)
    settings |= {key: x for key, x in values_of(coder).items() if x != asked[key]}
    return dataclasses.replace(channel, coder=coder), learned, settings


def _optimized(
    words: Any, draw: Callable[[], Any], codebook: Codebook, exact: ExactLlc
) -> Arrays:
    points = draw()[: codebook.optimize_steps]
    batch = min(codebook.optimize_batch, len(points))
    chunk, supports = -(-_OPTIMIZATION_CHUNK // batch) * batch, []
    for start in progress(range(0, len(points), chunk), "Algorithm 4.1"):
        own = exact.without("support", "max_words") | {"batch_size": batch}
        part = points[start : start + chunk]
        words, support = optimize_codebook(part, words, steps_before=start, **own)
        supports.append(np.asarray(support))
    low, median, high = np.percentile(np.concatenate(supports), [5, 50, 95])
    log.info(
        "Algorithm 4.1, σ = %.3g: %d to %d words a descriptor", exact.sigma, low, high
    )
    if not high:
        log.warning("Algorithm 4.1 changed almost nothing: lower coding.sigma.")
    return {
        "words": words,
        "support_5th_percentile": low,
        "support_median": median,
        "support_95th_percentile": high,
    }
