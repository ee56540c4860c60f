"""Loads pretrained weights from Hugging Face or a folder, and checks their hash."""

import functools
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, cast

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
_ADVICE = f"Put {_CONFIG} and {_TENSORS} in a folder, and {{}}."
_MOVED = "BVWC_WEIGHTS"
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w.-]+))?", re.ASCII)


class _DamagedError(InputError):
    """The files cannot be parsed as a checkpoint."""


def load_dinov2(weights: PathLike = DEFAULT_WEIGHTS) -> Weights:
    """Loads the weights for `dense_dinov2`, and downloads them on first use.

    Args:
      weights: NAME or NAME@REVISION on Hugging Face's hub, or a folder with
        config.json and model.safetensors.

    Returns:
      The weights, as a pytree with their `sha256`.

    Examples:
      >>> len(bv.load_dinov2().sha256)
      64
    """
    return open_weights(Dinov2(weights=os.fspath(weights)))


def open_weights(descriptor: Pretrained) -> Weights:
    """The weights that a descriptor names. If it has a hash, they must match it."""
    name, wanted = descriptor.weights, descriptor.sha256
    moved = os.environ.get(_MOVED) if wanted else None
    remedy = f"set {_MOVED}=FOLDER" if wanted else "set descriptor.weights=FOLDER"
    folder = _folder(moved or name, remedy)
    hub = (
        None if as_path(moved or name).is_dir() else _HUB_NAME.fullmatch(moved or name)
    )
    if hub and _is_damaged(folder, descriptor):
        log.warning(
            "The cached weights %s are damaged: downloading them again.", hub[0]
        )
        # A snapshot's folder is named for its commit, so these are the same weights.
        folder = _downloaded(hub[1], folder.name, remedy, force_download=True)
        _read.cache_clear()
    weights = _opened(folder, descriptor)
    require(
        wanted in ("", weights.sha256),
        f"{folder / _TENSORS} is not the weights {name} that were asked for: its "
        f"SHA-256 is {weights.sha256}, not {wanted}. "
        f"Put the earlier weights in a folder and {remedy}, or train again.",
    )
    return weights


def _opened(folder: Path, descriptor: Pretrained) -> Weights:
    stats = [(folder / name).stat() for name in (_CONFIG, _TENSORS)]
    return _read(
        folder,
        descriptor.arrays_of,
        *((stat.st_size, stat.st_mtime_ns) for stat in stats),
    )


def _is_damaged(folder: Path, descriptor: Pretrained) -> bool:
    """Whether cached weights fail to load, or differ from the hash that names them."""
    try:
        found = _opened(folder, descriptor).sha256
    except _DamagedError:
        return True
    # Hugging Face names the blob that the first link points to by its SHA-256.
    blob = (link.readlink() if (link := folder / _TENSORS).is_symlink() else link).name
    wanted = blob if re.fullmatch("[0-9a-f]{64}", blob) else descriptor.sha256
    return wanted not in ("", found)


def named_weights(structure: Iterable[tuple[str, Channel]]) -> dict[str, Weights]:
    """The weights that these channels need, by the names of `named_arrays`."""
    return {
        channel_key(name, "descriptor"): open_weights(
            cast(Pretrained, channel.descriptor)
        )
        for name, channel in structure
        if channel.descriptor.is_pretrained
    }


def with_weights(config: ConfigDict) -> ConfigDict:
    """The config with each network's hash and width, and any folder made absolute."""
    values = dict[str, Any]()
    for name, (channel, _) in Recipe.of(config).channels.items():
        if channel.descriptor.is_pretrained:
            network = cast(Pretrained, channel.descriptor)
            of_weights = network.resolved(open_weights(network))
            if (folder := as_path(network.weights)).is_dir():
                of_weights["descriptor.weights"] = str(folder.absolute())
            values |= {
                channel_key(name, key): value for key, value in of_weights.items()
            }
    return get_config(config, values) if values else config


def _folder(name: str, remedy: str) -> Path:
    if (folder := as_path(name)).is_dir() or not (hub := _HUB_NAME.fullmatch(name)):
        there = all((folder / file).is_file() for file in (_CONFIG, _TENSORS))
        require(there, f"There are no weights in {folder}. {_ADVICE.format(remedy)}")
        return folder
    import huggingface_hub  # Slow to import, and seldom needed.

    repository, revision = hub.groups()
    look = functools.partial(huggingface_hub.try_to_load_from_cache, repository)
    cached = [look(file, revision=revision) for file in (_CONFIG, _TENSORS)]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[1])).parent
    log.info("Downloading the weights %s, once", name)
    return _downloaded(repository, revision, remedy)


def _downloaded(
    repository: str, revision: str | None, remedy: str, **options: Any
) -> Path:
    import huggingface_hub

    try:
        for file in (_CONFIG, _TENSORS):
            path = huggingface_hub.hf_hub_download(
                repository, file, revision=revision, **options
            )
    except Exception as error:  # Its HTTP library has changed between versions.
        raise InputError(
            f"Cannot download the weights {repository} ({type(error).__name__}: "
            f"{str(error).partition(chr(10))[0]}). Check the name and the connection, "
            f"or fetch them on another machine: hf download {repository} --local-dir "
            f"FOLDER. {_ADVICE.format(remedy)}"
        ) from error
    return Path(path).parent


@functools.lru_cache(maxsize=2)
def _read(folder: Path, arrays_of: Callable[..., Any], *stamps: Any) -> Weights:
    import safetensors.numpy

    parallel.on_cpu()  # Fails after a fork.
    try:
        content = (folder / _TENSORS).read_bytes()
        config = json.loads((folder / _CONFIG).read_bytes())
        arrays = arrays_of(config, safetensors.numpy.load(content))
    except (KeyError, ValueError, AttributeError, safetensors.SafetensorError) as error:
        cause = error if isinstance(error, InputError) else f"damaged ({error!r})"
        if isinstance(error, KeyError) and error.args == ("BF16",):
            cause = InputError(
                "bfloat16 is not supported: save them as float32 or float16"
            )
        kind = InputError if isinstance(cause, InputError) else _DamagedError
        raise kind(f"Cannot use the weights in {folder}: {cause}.") from error
    with jax.ensure_compile_time_eval():  # The cache must not keep a tracer.
        arrays = jax.device_put(jax.tree.map(np.ascontiguousarray, arrays))
    return Weights(arrays, hashlib.sha256(content).hexdigest())
