"""Pretrained weights: from Hugging Face's hub or a folder, checked by their hash."""

import functools
import hashlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.core.errors import InputError, require
from bvwc_jax.descriptors.dinov2 import DEFAULT_WEIGHTS, Dinov2
from bvwc_jax.descriptors.pretrained import Pretrained, Weights
from bvwc_jax.encoder.channel import Channel
from bvwc_jax.encoder.names import channel_key
from bvwc_jax.host.files import PathLike, as_path
from bvwc_jax.host.progress import log
from bvwc_jax.runtime import parallel

_CONFIG, _TENSORS = "config.json", "model.safetensors"
_MOVED = "BVWC_WEIGHTS"
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w.-]+))?", re.ASCII)


def load_dinov2(weights: PathLike = DEFAULT_WEIGHTS) -> Weights:
    """Returns the weights for `dense_dinov2`, which are downloaded on first use.

    Args:
      weights: NAME or NAME@REVISION on Hugging Face's hub, or a folder with
        config.json and model.safetensors.
    """
    return open_weights(Dinov2(weights=os.fspath(weights)))


def open_weights(descriptor: Pretrained) -> Weights:
    """The weights that a descriptor names. If it has a hash, they must match it."""
    name, wanted = descriptor.weights, descriptor.sha256
    moved = os.environ.get(_MOVED) if wanted else None
    remedy = f"set {_MOVED}=FOLDER" if wanted else "set descriptor.weights=FOLDER"
    folder = _folder(moved or name, remedy)
    stat = (folder / _TENSORS).stat()
    weights = _read(folder, descriptor.arrays_of, stat.st_size, stat.st_mtime_ns)
    require(
        wanted in ("", weights.sha256),
        f"{folder / _TENSORS} is not the weights {name} that were asked for: its "
        f"SHA-256 is {weights.sha256}, not {wanted}. If it is damaged, delete it. "
        f"Otherwise put the earlier weights in a folder and {remedy}, or train again.",
    )
    return weights


def named_weights(structure: Iterable[tuple[str, Channel]]) -> dict[str, Weights]:
    """The weights that these channels need, by the names of `named_arrays`."""
    return {
        channel_key(name, "descriptor"): open_weights(channel.descriptor)
        for name, channel in structure
        if isinstance(channel.descriptor, Pretrained)
    }


def with_weights(config: ConfigDict) -> ConfigDict:
    """The config with each network's hash and width, and any folder made absolute."""
    values = dict[str, Any]()
    for name, (channel, _) in Recipe.of(config).channels.items():
        if isinstance(own := channel.descriptor, Pretrained):
            settled = own.settled(open_weights(own))
            if (folder := as_path(own.weights)).is_dir():
                settled["descriptor.weights"] = str(folder.absolute())
            values |= {channel_key(name, key): x for key, x in settled.items()}
    return get_config(config, values) if values else config


def _folder(name: str, remedy: str) -> Path:
    advice = f"Put {_CONFIG} and {_TENSORS} in a folder, and {remedy}."
    if (folder := as_path(name)).is_dir() or not (hub := _HUB_NAME.fullmatch(name)):
        there = all((folder / file).is_file() for file in (_CONFIG, _TENSORS))
        require(there, f"There are no weights in {folder}. {advice}")
        return folder
    import huggingface_hub  # Slow to import, and seldom needed.

    repository, revision = hub.groups()
    look = functools.partial(huggingface_hub.try_to_load_from_cache, repository)
    cached = [look(file, revision=revision) for file in (_CONFIG, _TENSORS)]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[1])).parent
    log.info("Downloading the weights %s, once", name)
    try:
        for file in (_CONFIG, _TENSORS):
            path = huggingface_hub.hf_hub_download(repository, file, revision=revision)
    except Exception as error:  # Its HTTP library has changed between versions.
        raise InputError(
            f"Cannot download the weights {name} ({type(error).__name__}: "
            f"{str(error).partition(chr(10))[0]}). Check the name and the connection, "
            f"or fetch them on another machine: hf download {repository} --local-dir "
            f"FOLDER. {advice}"
        ) from error
    return Path(path).parent


@functools.lru_cache(maxsize=2)
def _read(folder: Path, arrays_of: Any, *stamp: int) -> Weights:
    import safetensors.numpy

    parallel.on_cpu()  # Fails after a fork.
    try:
        content = (folder / _TENSORS).read_bytes()
        config = json.loads((folder / _CONFIG).read_bytes())
        arrays = arrays_of(config, safetensors.numpy.load(content))
    except (KeyError, ValueError, AttributeError, safetensors.SafetensorError) as error:
        cause = error if isinstance(error, InputError) else f"damaged ({error!r})"
        advice = ""
        if isinstance(error, KeyError) and error.args == ("BF16",):
            cause = "bfloat16 is not supported: save them as float32 or float16"
        elif folder.parent.name == "snapshots" and cause is not error:  # The hub's.
            advice = f" To download them again, delete the folder {folder.parents[1]}"
        message = f"Cannot use the weights in {folder}: {cause}.{advice}"
        raise InputError(message) from error
    with jax.ensure_compile_time_eval():  # The cache must not keep a tracer.
        arrays = jax.device_put(jax.tree.map(np.ascontiguousarray, arrays))
    return Weights(arrays, hashlib.sha256(content).hexdigest())
