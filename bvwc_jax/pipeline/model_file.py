"""The model file: one .npz of arrays and a JSON header, read without pickle."""

import functools
import json
import zipfile
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.channels import (
    MAIN,
    channel_configs,
    channel_key,
    feature_width,
    point_width,
    word_width,
)
from bvwc_jax.configs.loading import get_config
from bvwc_jax.descriptors import DESCRIPTORS
from bvwc_jax.errors import InputError
from bvwc_jax.files import PathLike, as_path, replacing
from bvwc_jax.pipeline.channel import Vocabulary
from bvwc_jax.pipeline.classifier import Classifier

FORMAT = "bvwc_jax model"
VERSION = 1
_ARRAYS = [name for name in Vocabulary._fields if name != "channels"]

Fields = dict[str, Any]


def write(path: PathLike, model: Fields) -> None:
    """Writes the fields of a `Model`."""
    named, main = model["classifier"]._asdict(), model["vocabulary"]
    for channel, vocabulary in {MAIN: main, **(main.channels or {})}.items():
        named |= {channel_key(channel, n): getattr(vocabulary, n) for n in _ARRAYS}
    arrays = {name: np.asarray(x) for name, x in named.items() if x is not None}
    arrays["training_hashes"] = np.array(sorted(model["training_hashes"]), "S")
    header = {
        "format": FORMAT,
        "version": VERSION,
        "arrays": sorted(arrays),
        "config": model["config"].to_dict(),
        "classes": model["classes"],
        "multilabel": model["multilabel"],
        "diagnostics": model["diagnostics"],
    }
    arrays["header"] = np.array(json.dumps(header))
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def is_model(path: PathLike) -> bool:
    """Whether a file looks like a model, of any version."""
    try:
        with zipfile.ZipFile(as_path(path)) as archive:
            return "header.npy" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def read(path: PathLike) -> Fields:
    """Gives the fields of a `Model`, or an `InputError` that names the cause."""
    path = as_path(path)
    if not path.is_file():
        raise InputError(f"There is no model file {path}.")
    if not is_model(path):
        raise InputError(f"{path} is not a model file, or it is damaged or cut short.")
    try:
        with np.load(path) as stored:
            return _fields(json.loads(stored["header"].item()), stored)
    except InputError as error:
        raise InputError(f"Cannot load {path}: {error}") from error
    except Exception as error:  # zipfile, zlib, NumPy and json each have their own.
        raise InputError(f"The model file {path} is damaged: {error!r}") from error


def _fields(header: Fields, stored: Any) -> Fields:
    if header["format"] != FORMAT:
        raise InputError("it is not a model file.")
    if header["version"] != VERSION:
        raise InputError(
            f"it has format version {header['version']}, and this release reads "
            f"version {VERSION}. Upgrade bvwc_jax."
        )
    if missing := [name for name in header["arrays"] if name not in stored]:
        raise InputError(f"it is damaged: the array {missing[0]} is missing.")
    arrays = {name: stored[name] for name in header["arrays"]}
    hashes = arrays.pop("training_hashes")
    config, classes = get_config(header["config"]), tuple(header["classes"])
    _check_arrays(arrays, config, len(classes))
    vocabularies = {
        channel: Vocabulary(*(arrays.get(channel_key(channel, n)) for n in _ARRAYS))
        for channel in channel_configs(config)
    }
    main = vocabularies.pop(MAIN)
    return {
        "config": config,
        "classes": classes,
        "vocabulary": main._replace(channels=vocabularies or None),
        "classifier": Classifier(*map(arrays.get, Classifier._fields)),
        "multilabel": header["multilabel"],
        "training_hashes": frozenset(hashes.astype(str).tolist()),
        "diagnostics": header["diagnostics"],
    }


def _check_arrays(arrays: Fields, config: ConfigDict, classes: int) -> None:
    width, lengths = feature_width(config), {n: len(x) for n, x in arrays.items()}
    expected: dict[str, tuple[Any, ...]] = {
        "weights": (lengths.get("support", width), classes),
        "bias": (classes,),
        "support": (lengths["weights"], width),
        "calibration": (2,),
    }
    for name, channel in channel_configs(config).items():
        key = functools.partial(channel_key, name)
        words, dim, point = (
            lengths[key("words")],
            word_width(channel),
            point_width(channel),
        )
        described = DESCRIPTORS[channel.descriptor.kind].width
        expected |= {
            key("words"): (channel.codebook.size, dim),
            key("projection"): (point, dim),
            key("centers"): (lengths.get(key("centers")), dim),
            key("first_level"): (lengths.get(key("embedding")), point),
            key("embedding"): (lengths.get(key("first_level")), dim),
            key("variances"): (words, dim),
            key("priors"): (words,),
            key("whitening_mean"): (described,),
            key("whitening"): (described, channel.transform.whiten_dim),
        }
    for name, array in arrays.items():
        if array.shape != expected[name] or not np.isfinite(array).all():
            raise InputError(
                f"it is damaged: the array {name} has a wrong shape or value."
            )
