"""Reads and writes a model's file: one .npz of arrays and a JSON header, no pickle."""

import dataclasses
import io
import json
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.configs.values import from_json, nested
from bvwc_jax.core.arguments import is_known
from bvwc_jax.core.errors import InputError, require
from bvwc_jax.core.numerics import same_arrays
from bvwc_jax.descriptors.pretrained import Weights
from bvwc_jax.encoder.channel import Channel
from bvwc_jax.encoder.encoder import STACKED, PureEncoder
from bvwc_jax.encoder.names import channel_key, from_named, named_arrays
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.heads.anomaly_map import AnomalyMapHead
from bvwc_jax.heads.classifier import Classifier
from bvwc_jax.heads.detector import Detector
from bvwc_jax.heads.head import Head
from bvwc_jax.heads.novelty import Novelty
from bvwc_jax.host.files import PathLike, as_path, read_arrays, replacing
from bvwc_jax.model.pretrained_weights import named_weights
from bvwc_jax.model.record import Record
from bvwc_jax.model.upgrades import UPGRADES, Named

MODEL, ENCODER = "bvwc_jax model", "bvwc_jax encoder"
VERSION = 4
HEADS: dict[str, type[Head]] = {
    x.name: x for x in (Classifier, Detector, AnomalyMapHead)
}
_KEPT, _NOVELTY = "kept.", "novelty."


class StoredModel(NamedTuple):
    """What a file holds. Without a head, it is an encoder's.

    For a stackable model, `array_diagnostics` names the diagnostics that are leaves.
    """

    encoder: PureEncoder
    record: Record
    head: Head | None = None
    reference: Novelty | None = None
    array_diagnostics: list[str] | None = None


def to_bytes(*stored: Any) -> bytes:
    """Returns a file's content. The arguments are the fields of `StoredModel`."""
    _write(buffer := io.BytesIO(), StoredModel(*stored))
    return buffer.getvalue()


def from_bytes(data: bytes) -> StoredModel:
    """The reverse of `to_bytes`."""
    return _read(io.BytesIO(data))


def write(path: PathLike, *stored: Any) -> None:
    """Writes the file atomically, and refuses arrays that could not be read back."""
    name = _faulty_array(StoredModel(*stored))
    wrong = f"the array {name} has a wrong shape or value."
    require(not name, f"Cannot save {path}: {wrong}")
    with replacing(path) as file:
        _write(file, StoredModel(*stored))


def is_model(path: PathLike) -> bool:
    """Whether a file is a model, of any version."""
    try:
        with as_path(path).open("rb") as file, np.load(file) as stored:
            return json.loads(stored["header"].item())["format"] == MODEL
    except Exception:  # zipfile, zlib, NumPy and json each have their own.
        return False


def read(path: PathLike) -> StoredModel:
    """Reads any version, or raises an `InputError` that names the cause."""
    path = as_path(path)
    require(path.is_file(), f"There is no model file {path}.")
    try:
        with path.open("rb") as file:
            stored = _read(file)
        name = _faulty_array(stored)
        require(
            not name, f"it is damaged: the array {name} has a wrong shape or value."
        )
    except InputError as error:
        raise InputError(f"Cannot load {path}: {error}") from error
    except (PermissionError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{path} is not a model file, or it is damaged or cut short: {error!r}"
        ) from error
    return stored


def _fields(head: Head | None, static: bool) -> Named:
    fields = dataclasses.fields(head) if head else ()
    return {
        field.name: getattr(head, field.name)
        for field in fields
        if bool(field.metadata) == static
    }


def _arrays(stored: StoredModel) -> dict[str, np.ndarray]:
    encoder, _, head, reference, _ = stored
    require(is_known(encoder) and np.ndim(encoder.vocabulary.words) == 2, STACKED)
    named = named_arrays(encoder.vocabulary) | _fields(head, static=False)
    novelty = reference.arrays() if reference else {}
    named |= {_NOVELTY + name: value for name, value in novelty.items()}
    stored_here = (
        key for key, value in named.items() if not isinstance(value, Weights | None)
    )
    return {name: np.asarray(named[name]) for name in stored_here}


def _write(file: Any, stored: StoredModel) -> None:
    (encoder, given, head, *_), arrays = stored, _arrays(stored)
    record = given.with_values(encoder.hyperparameters)
    held = named_arrays(encoder.vocabulary)
    for name, weights in named_weights(encoder.channels).items():
        require(
            same_arrays(held[name], weights),
            "A file only names its pretrained weights, and these have been changed.",
        )
    arrays["training_hashes"] = np.array(sorted(record.training_hashes), "S")
    for name, content in record.provenance.items() if head else ():
        arrays[_KEPT + name] = np.frombuffer(content, np.uint8)
    header = {
        "format": MODEL if head else ENCODER,
        "version": VERSION,
        "arrays": {name: array.shape for name, array in sorted(arrays.items())},
        "image": encoder.preprocessing._asdict(),
        "channels": {name: channel.values() for name, channel in encoder.channels},
        "config": nested(record.asked),
        "settled": record.resolved,
        "diagnostics": record.diagnostics,
        "hashed_in_full": record.hashed_in_full,
    }
    if given.hyperparameters:
        header["array_diagnostics"] = sorted(given.diagnostic_arrays)
    header |= {"head": head.name} | _fields(head, static=True) if head else {}
    np.savez(file, allow_pickle=False, header=np.array(json.dumps(header)), **arrays)


def _read(file: Any) -> StoredModel:
    archive = read_arrays(file)
    require("header" in archive, "it is not a model file, or it is damaged.")
    header = json.loads(archive["header"].item())
    require(header["format"] in (MODEL, ENCODER), "it is not a model file.")
    require(
        header["version"] <= VERSION,
        f"it has format version {header['version']}, and this release reads up to "
        f"version {VERSION}. Upgrade bvwc_jax.",
    )
    for name in header["arrays"]:
        require(name in archive, f"it is damaged: the array {name} is missing.")
        require(  # Version 1 lists no shapes.
            header["version"] == 1 or header["arrays"][name] == [*archive[name].shape],
            f"it is damaged: the array {name} has a wrong shape.",
        )
    return from_parts(header, {name: archive[name] for name in header["arrays"]})


def from_parts(header: Named, arrays: Named) -> StoredModel:
    """Upgrades the header and arrays of any version, and builds their objects."""

    def take(prefix: str) -> Named:
        names = [name for name in arrays if name.startswith(prefix)]
        return {name.removeprefix(prefix): arrays.pop(name) for name in names}

    for version in range(header["version"], VERSION):
        UPGRADES[version](header, arrays)
    record = Record.of(
        from_json(header["config"]),
        from_json(header["settled"]),
        diagnostics=header["diagnostics"],
        training_hashes=frozenset(arrays.pop("training_hashes").astype(str).tolist()),
        hashed_in_full=header["hashed_in_full"],
        provenance={name: value.tobytes() for name, value in take(_KEPT).items()},
    )
    head, novelty = None, take(_NOVELTY)
    if "head" in header:
        kind = HEADS[header["head"]]
        names = {field.name for field in dataclasses.fields(kind)}
        static = from_json({name: header[name] for name in names & header.keys()})
        head = kind(**static, **{x: arrays.pop(x) for x in names & arrays.keys()})
    structure = tuple(
        (name, Channel.read(from_json(value)))
        for name, value in header["channels"].items()
    )
    vocabulary = from_named(arrays | named_weights(structure))
    encoder = PureEncoder(
        vocabulary, structure, Preprocessing(**from_json(header["image"]))
    )
    reference = Novelty.from_arrays(novelty) if novelty else None
    return StoredModel(
        encoder, record, head, reference, header.get("array_diagnostics")
    )


def _faulty_array(stored: StoredModel) -> str | None:
    """The name of an array that is not finite, or does not fit the others."""
    encoder, _, head, *_ = stored
    arrays, expected = _arrays(stored), dict[str, Any]()
    for name, (channel, vocabulary) in encoder.parts.items():
        (words, dim), point = vocabulary.words.shape, channel.point_width
        first = 0 if vocabulary.first_level is None else len(vocabulary.first_level)
        shapes = {
            "words": (
                words,
                dim if first or vocabulary.projection is not None else point,
            ),
            "projection": (point, dim),
            "centers": (*np.shape(vocabulary.centers)[:1], dim),
            "shortlists": np.shape(vocabulary.centers)[:1]
            + np.shape(vocabulary.shortlists)[1:2],
            "first_level": (first, point),
            "embedding": (first, dim),
            "variances": (words, dim),
            "priors": (words,),
            "extras.spreads": (words,),
            "whitening_mean": (channel.descriptor.width,),
            "whitening": (channel.descriptor.width, channel.transform.whiten_dim),
        }
        expected |= {channel_key(name, key): shape for key, shape in shapes.items()}
    if head:
        rows = len(arrays["support"]) if "support" in arrays else encoder.width
        expected |= {"weights": (rows, len(head.classes)), "bias": (len(head.classes),)}
        expected |= {"support": (rows, encoder.width), "calibration": (2,)}
        expected |= {"offsets": expected["bias"], "novelty_limit": ()}
        expected |= {"levels": (len(encoder.structure),), "mask_limit": ()}
        expected["base"] = getattr(encoder.structure[0][1].pooling, "map_shape", ())
        expected["novelty.usage_mean"] = (len(encoder.vocabulary.words),)
    for name, array in arrays.items():
        fits = array.shape == expected.get(name, array.shape)
        if not (fits and np.isfinite(array).all()):
            return name
    return None
