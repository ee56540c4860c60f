"""Encodes with a codebook from elsewhere: a NumPy file, or the LLC authors' .mat."""

import os
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.configs.loading import ConfigLike, get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.core.errors import InputError, require, some
from bvwc_jax.core.settings import values_of
from bvwc_jax.datasets.listing import Images
from bvwc_jax.encoder.names import MAIN
from bvwc_jax.host.files import PathLike, as_path
from bvwc_jax.model.encoder import Encoder, from_record
from bvwc_jax.model.pretrained_weights import named_weights, with_weights
from bvwc_jax.model.record import Record


def read_codebook(path: PathLike, width: int) -> np.ndarray:
    """Reads [words, width] words from .npy (one a row) or .mat (`B`, one a column)."""
    path = as_path(path)
    if path.suffix.lower() not in (".npy", ".mat"):
        raise InputError(f"A codebook must be a .npy or .mat file: {path}")
    require(path.is_file(), f"The codebook {path} does not exist.")
    try:
        if path.suffix.lower() == ".npy":
            words = np.load(path)
        else:
            import scipy.io  # Slow to import, and seldom needed.

            words = scipy.io.loadmat(path)["B"].T
    except KeyError:
        raise InputError(f"The codebook {path} has no variable B.") from None
    except Exception as error:  # Both readers raise many kinds for a bad file.
        raise InputError(f"Cannot read the codebook {path}: {error}") from error
    return _checked(words, str(path), width)


def _checked(words: np.ndarray, name: str, width: int) -> np.ndarray:
    words = np.asarray(words)
    if words.ndim != 2 or width not in words.shape or not words.size:
        raise InputError(f"{name} must have shape [words, {width}], not {words.shape}.")
    if words.dtype.kind not in "iuf" or not np.isfinite(words).all():
        raise InputError(f"{name} must hold finite numbers.")
    return np.ascontiguousarray(words if words.shape[1] == width else words.T, "f4")


def with_codebook(
    config: ConfigDict, codebook: PathLike | np.ndarray | None
) -> tuple[ConfigDict, np.ndarray | None]:
    """The words of a ready codebook, if any, and the config that fits them."""
    if codebook is None:
        return config, None
    recipe = Recipe.of(config)
    channel, learner = recipe.channels[MAIN]
    plain = len(recipe.channels) == 1 and not recipe.choose.positions
    require(
        plain and not (learner.gives or channel.transform.whiten_dim),
        "A ready codebook is plain words, with no projection, whitening, subspaces or "
        "channels. Use a preset such as llc, llc2010, lsac or vq.",
    )
    if isinstance(codebook, str | os.PathLike):
        words = read_codebook(codebook, channel.point_width)
    else:
        words = _checked(codebook, "The codebook", channel.point_width)
    return get_config(config, {"codebook.size": len(words)}), words


def encode(
    images: Images, codebook: PathLike | np.ndarray, *, config: ConfigLike = "llc"
) -> np.ndarray:
    """Encodes images with a ready codebook, without any training.

    Args:
      images: What `Model.encode` takes.
      codebook: [words, 128] words, or their .npy or .mat file.
      config: What `get_config` takes.

    Returns:
      The [n, width] features.

    Examples:
      >>> words = np.random.default_rng(0).random((10, 128))
      >>> bv.encode("new/leaf.jpg", words).shape  # 21 cells of 10 words.
      (1, 210)
    """
    return codebook_encoder(codebook, config).encode(images)


def codebook_encoder(codebook: PathLike | np.ndarray, config: ConfigLike) -> Encoder:
    """The encoder of a ready codebook."""
    resolved, words = with_codebook(with_weights(get_config(config)), codebook)
    channel = Recipe.of(resolved).channels[MAIN].channel

    def no_points() -> Any:
        unset = [key for key, value in values_of(channel.coder).items() if value == 0]
        raise InputError(
            f"Without training, {channel.coder.registered_name} needs a value for "
            f"{some(unset) or 'all its settings'}."
        )

    arrays = Vocabulary.of({"words": words, **named_weights([(MAIN, channel)])})
    channel.coder.fitted(arrays.words, resolved.codebook.size, no_points)
    return from_record(arrays, Record.of(resolved))
