"""Learns every channel's arrays, from any `TrainingData`."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from bvwc_jax.codebooks.codebook import Arrays, Codebook, TrainingData
from bvwc_jax.codebooks.llc_online import learn_online
from bvwc_jax.codebooks.shortlists import fit_shortlists
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core.arguments import is_known
from bvwc_jax.core.errors import require
from bvwc_jax.core.numerics import matmul
from bvwc_jax.core.settings import values_of
from bvwc_jax.encoder.channel import Channel
from bvwc_jax.encoder.encoder import PureEncoder
from bvwc_jax.encoder.framing import Framing
from bvwc_jax.encoder.names import MAIN, channel_key

Channels = Mapping[str, tuple[Channel, Codebook]]


class Learned(NamedTuple):
    """An encoder, the settings that were adjusted to the images, and diagnostics."""

    encoder: PureEncoder
    adjusted: dict[str, Any]
    diagnostics: dict[str, Any]


def learn_channels(
    channels: Channels,
    data_for: Callable[[Channel, Codebook], TrainingData],
    framing: Framing,
    words: np.ndarray | None = None,
) -> Learned:
    """`words` is a ready codebook, in place of clustering."""
    structure, vocabularies = [], {}
    adjusted, diagnostics = dict[str, Any](), dict[str, Any]()
    for name, (asked, codebook) in channels.items():
        data = data_for(asked, codebook)
        channel, learned, settings = _learn_channel(data, asked, codebook, words)
        scalars = {key: x for key, x in learned.items() if not x.ndim}
        arrays = {key: x for key, x in learned.items() if x.ndim}
        structure.append((name, channel))
        vocabularies[name] = Vocabulary.of(arrays | data.arrays)
        adjusted |= {channel_key(name, key): x for key, x in settings.items()}
        diagnostics |= {channel_key(name, key): x for key, x in scalars.items()}
    main = vocabularies.pop(MAIN)._replace(channels=vocabularies or None)
    return Learned(PureEncoder(main, tuple(structure), framing), adjusted, diagnostics)


def _learn_channel(
    data: TrainingData, channel: Channel, codebook: Codebook, words: np.ndarray | None
) -> tuple[Channel, Arrays, dict[str, Any]]:
    given = codebook.learn(data) if words is None else {"words": words}
    learned = as_arrays(given, codebook)
    width = codebook.word_width(channel.point_width)
    require(
        learned.keys() >= {"words", *codebook.gives}
        and learned["words"].shape[1:] == (width,),
        f"The codebook {codebook.registered_name} must give words of shape [m, {width}]"
        + "".join(f", {name}" for name in codebook.gives),
    )
    if (size := len(learned["words"])) < codebook.size:
        few = f"The images give too few descriptors for {codebook.size} words"
        data.note(f"{few}: using {size}.", warning=True)

    def points() -> Any:
        """Shuffled training descriptors in the space of the words."""
        if "embedding" in learned:
            return jax.random.permutation(data.key(6), learned["embedding"])
        projection = learned.get("projection")
        return (
            data.points() if projection is None else matmul(data.points(), projection)
        )

    reach = codebook.reach(size)
    settings: dict[str, Any] = {"codebook.size": size}
    coder = channel.coder.fitted(learned["words"], reach, points)
    if codebook.optimize:
        exact = codebook.optimize_coder.fitted(learned["words"], reach, points)
        settings["coding.sigma"] = exact.sigma
        inputs = [codebook, exact, start := learned["words"]]
        learn = functools.partial(learn_online, data, start, points, codebook, exact)
        learned |= data.remember("optimized", inputs, learn)
    if 0 < codebook.shortlist < size:

        def listed() -> Arrays:
            among = points(), learned["words"]
            lists = fit_shortlists(data.key(7), *among, codebook.shortlist)
            return {"centers": lists.centers, "shortlists": lists.members}

        learned |= data.remember("shortlists", [codebook, learned], listed)
    asked = values_of(channel.coder)
    for key, value in values_of(coder).items():
        if value is not asked[key] and (not is_known(value) or value != asked[key]):
            settings[key] = value
    return dataclasses.replace(channel, coder=coder), learned, settings


def as_arrays(learned: Any, stage: Any) -> Arrays:
    """What a stage's `learn` gave, checked, with floats as float32."""
    name = f"{stage.selector}={stage.registered_name}"
    require(isinstance(learned, dict), f"{name} must learn a dict of arrays by name.")
    arrays = {key: np.asarray(x) for key, x in learned.items() if is_known(x)}
    for key, array in arrays.items():
        require(
            array.dtype.kind in "biuf" and (not array.ndim or np.isfinite(array).all()),
            f"{name} learned {key}, which is not an array of finite numbers.",
        )
    floats = (k for k, x in arrays.items() if x.dtype.kind == "f" and x.ndim)
    return learned | arrays | {key: arrays[key].astype(np.float32) for key in floats}
