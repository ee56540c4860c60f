"""A trained encoder."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.configs.loading import ConfigLike, get_config
from bvwc_jax.configs.recipe import Recipe, channel_values
from bvwc_jax.data.walk import Images, list_images
from bvwc_jax.encoder.encoder import PureEncoder
from bvwc_jax.encoder.names import MAIN
from bvwc_jax.errors import InputError
from bvwc_jax.files import PathLike
from bvwc_jax.models import model_file
from bvwc_jax.models.ready_codebook import with_codebook
from bvwc_jax.models.record import Record
from bvwc_jax.models.weights import named_weights, with_weights
from bvwc_jax.progress import some
from bvwc_jax.runtime import plan
from bvwc_jax.runtime.features import collect
from bvwc_jax.runtime.scan import Scan, scan
from bvwc_jax.settings import require, values_of


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Encoder(PureEncoder):
    """Turns an image into a feature. `fit_encoder`, `load` or a `Model` gives one.

    It is a pytree that can be called: `encoder(pixels)` works under `jit`, `vmap`,
    `grad` and `jax.export`. Its leaves are the arrays of its `vocabulary`.
    """

    record: Record = dataclasses.field(metadata={"static": True})

    def __repr__(self) -> str:
        return f"Encoder({self.summary})"

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds the file format, and so outlives this class's fields.
        return unpickle_encoder, (model_file.to_bytes(self, self.record),)

    @property
    def config(self) -> ConfigDict:
        """The settings, with what training adjusted or chose. Only `runtime` acts."""
        return self.record.config

    @property
    def diagnostics(self) -> dict[str, Any]:
        """Objectives, convergence, choices and skipped images."""
        return self.record.diagnostics

    @property
    def summary(self) -> str:
        """Each channel in a few words."""
        asked = channel_values(self.record.asked)
        return "; ".join(
            f"{channel.descriptor.registered_name}, {_count(arrays.words)}"
            f"{asked[name]['codebook.method']} words, {channel.coder.registered_name} "
            f"coding, {channel.pooling.registered_name} pooling"
            for name, (channel, arrays) in self.parts.items()
        )

    def replace(self, **arrays: Any) -> "Encoder":
        """Returns a copy with other arrays, such as `words` or `projection`."""
        return dataclasses.replace(self, vocabulary=self.vocabulary._replace(**arrays))

    def encode(self, images: Images) -> np.ndarray:
        """Returns the [n, width] features of files, folders or arrays of any size."""
        readable = scan_for(self, list_images(images)).images
        features = plan.encode_images(readable, self, self.record.runtime)
        return collect(features, len(readable), self.width)

    def save(self, path: PathLike) -> None:
        """Writes one .npz file, whole or not at all."""
        model_file.write(path, self, self.record)


def _count(words: Any) -> str:
    # After `jax.tree.map`, a leaf can be anything.
    return f"{words.shape[0]:,} " if getattr(words, "ndim", 0) else ""


def with_record(encoder: PureEncoder, record: Record) -> Encoder:
    """The encoder that users hold."""
    return Encoder(encoder.vocabulary, encoder.structure, encoder.framing, record)


def from_config(config: Any, vocabulary: Vocabulary) -> Encoder:
    """The encoder of ready arrays, and of the config that they fit."""
    recipe = Recipe.of(config)
    structure = tuple((name, each.channel) for name, each in recipe.used.items())
    record = Record.of(config, config, {}, ())
    return Encoder(vocabulary, structure, recipe.framing, record)


def unpickle_encoder(data: bytes) -> Encoder:
    """Pickles name this function, so it must stay."""
    return with_record(*model_file.from_bytes(data)[:2])


def scan_for(
    encoder: Encoder, images: Sequence[Any], skip_unreadable: bool = False
) -> Scan:
    """Checks images as this encoder will read them."""
    runtime = encoder.record.runtime
    return scan(images, encoder.framing, runtime, skip_unreadable=skip_unreadable)


def stream_features(
    images: Images, encoders: Sequence[Encoder]
) -> Iterator[list[np.ndarray]]:
    """Encodes any number of images with several encoders, in bounded memory.

    The encoders share whatever steps they have in common, and the first's runtime.

    Returns:
      An iterator with, for each image, a list of one feature for each encoder.
    """
    require(
        isinstance(encoders, Sequence)
        and encoders
        and all(isinstance(each, Encoder) for each in encoders),
        "Give a list of one or more encoders, such as [model.encoder].",
    )
    return plan.encode_with_each(
        list_images(images), encoders, encoders[0].record.runtime
    )


def encode(
    images: Images, codebook: PathLike | np.ndarray, *, config: ConfigLike = "llc"
) -> np.ndarray:
    """Returns the [n, width] features under a ready codebook, without training.

    Args:
      images: What `Model.encode` takes.
      codebook: [words, 128] words, or their .npy or .mat file.
      config: What `get_config` takes.
    """
    return codebook_encoder(codebook, config).encode(images)


def codebook_encoder(codebook: PathLike | np.ndarray, config: ConfigLike) -> Encoder:
    """The encoder of a ready codebook."""
    resolved, words = with_codebook(with_weights(get_config(config)), codebook)
    structure = [(MAIN, Recipe.of(resolved).channels[MAIN].channel)]
    arrays = {"words": words, **named_weights(structure)}
    encoder = from_config(resolved, Vocabulary.of(arrays))
    coder = encoder.parts[MAIN][0].coder

    def no_points() -> Any:
        unset = [key for key, value in values_of(coder).items() if value == 0]
        raise InputError(
            f"Without training, {coder.registered_name} needs a value for "
            f"{some(unset) or 'all its settings'}."
        )

    coder.fitted(encoder.vocabulary.words, resolved.codebook.size, no_points)
    return encoder
