"""A model's or encoder's file: one .npz of arrays and a JSON header, without pickle."""

import io
import json
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.classifiers.classifier import Classifier
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.sections import defaults
from bvwc_jax.configs.values import from_json, nested
from bvwc_jax.data.dataset import Label
from bvwc_jax.descriptors.pretrained import Weights
from bvwc_jax.encoder.channel import Channel
from bvwc_jax.encoder.encoder import PureEncoder
from bvwc_jax.encoder.framing import Framing
from bvwc_jax.encoder.names import channel_key, from_named, named_arrays
from bvwc_jax.errors import InputError
from bvwc_jax.files import PathLike, as_path, read_arrays, replacing
from bvwc_jax.models.record import Record
from bvwc_jax.models.weights import named_weights
from bvwc_jax.numerics import same_arrays
from bvwc_jax.settings import require

MODEL, ENCODER = "bvwc_jax model", "bvwc_jax encoder"
VERSION = 2
_KEPT = "kept."

Header = dict[str, Any]


class Head(NamedTuple):
    """What a model has besides its encoder."""

    classifier: Classifier
    classes: tuple[Label, ...]
    multilabel: bool
    kernel: str


class Stored(NamedTuple):
    """What a file holds."""

    encoder: PureEncoder
    record: Record
    head: Head | None = None


def to_bytes(encoder: PureEncoder, record: Record, head: Head | None = None) -> bytes:
    """The content of a file."""
    _write(buffer := io.BytesIO(), Stored(encoder, record, head))
    return buffer.getvalue()


def from_bytes(data: bytes) -> Stored:
    """The reverse of `to_bytes`."""
    return _read(io.BytesIO(data))


def write(
    path: PathLike, encoder: PureEncoder, record: Record, head: Head | None = None
) -> None:
    """Writes whole or not at all, and nothing that could not be read again."""
    stored = Stored(encoder, record, head)
    if name := _faulty_array(stored):
        raise InputError(
            f"Cannot save {path}: the array {name} has a wrong shape or value."
        )
    with replacing(path) as file:
        _write(file, stored)


def is_model(path: PathLike) -> bool:
    """Whether a file is a model, of any version."""
    try:
        with as_path(path).open("rb") as file, np.load(file) as stored:
            return json.loads(stored["header"].item())["format"] == MODEL
    except Exception:  # zipfile, zlib, NumPy and json each have their own.
        return False


def read(path: PathLike) -> Stored:
    """Reads any version, or raises an `InputError` that names the cause."""
    path = as_path(path)
    require(path.is_file(), f"There is no model file {path}.")
    try:
        with path.open("rb") as file:
            stored = _read(file)
        if name := _faulty_array(stored):
            raise InputError(
                f"it is damaged: the array {name} has a wrong shape or value."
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


def _arrays(stored: Stored) -> dict[str, np.ndarray]:
    named = named_arrays(stored.encoder.vocabulary)
    named |= stored.head.classifier._asdict() if stored.head else {}
    return {
        name: np.asarray(x)
        for name, x in named.items()
        if x is not None and not isinstance(x, Weights)
    }


def _write(file: Any, stored: Stored) -> None:
    (encoder, record, head), arrays = stored, _arrays(stored)
    held = named_arrays(encoder.vocabulary)
    for name, weights in named_weights(encoder.structure).items():
        require(
            same_arrays(held[name], weights),
            "A file only names its pretrained weights, and these have been changed.",
        )
    arrays["training_hashes"] = np.array(sorted(record.training_hashes), "S")
    for name, content in record.kept.items() if head else ():
        arrays[_KEPT + name] = np.frombuffer(content, np.uint8)
    header = {
        "format": MODEL if head else ENCODER,
        "version": VERSION,
        "arrays": {name: array.shape for name, array in sorted(arrays.items())},
        "image": encoder.framing._asdict(),
        "channels": {name: channel.values() for name, channel in encoder.structure},
        "config": nested(record.asked),
        "settled": record.settled,
        "diagnostics": record.diagnostics,
    }
    header |= dict(zip(Head._fields[1:], head[1:], strict=True)) if head else {}
    np.savez(file, allow_pickle=False, header=np.array(json.dumps(header)), **arrays)


def _from_version_1(header: Header) -> Header:
    """There the config, with what training had put in it, was also the structure."""
    values = defaults() | from_json(header["config"])
    recipe = Recipe.of(values)
    return header | {
        "arrays": dict.fromkeys(header["arrays"]),
        "image": recipe.framing._asdict(),
        "channels": {name: each.channel.values() for name, each in recipe.used.items()},
        "settled": {},
        "kernel": recipe.classifier.kernel,
    }


_MIGRATIONS = {1: _from_version_1}


def _read(file: Any) -> Stored:
    archive = read_arrays(file)
    require("header" in archive, "it is not a model file, or it is damaged.")
    header = json.loads(archive["header"].item())
    require(header["format"] in (MODEL, ENCODER), "it is not a model file.")
    require(
        header["version"] <= VERSION,
        f"it has format version {header['version']}, and this release reads up to "
        f"version {VERSION}. Upgrade bvwc_jax.",
    )
    for version in range(header["version"], VERSION):
        header = _MIGRATIONS[version](header)
    arrays = {}
    for name, shape in header["arrays"].items():
        require(name in archive, f"it is damaged: the array {name} is missing.")
        arrays[name] = archive[name]
        require(
            shape in (None, list(arrays[name].shape)),
            f"it is damaged: the array {name} has a wrong shape.",
        )
    asked, head = from_json(header["config"]), None
    hashes = arrays.pop("training_hashes").astype(str).tolist()
    kept = {
        name.removeprefix(_KEPT): arrays.pop(name).tobytes()
        for name in list(arrays)
        if name.startswith(_KEPT)
    }
    resolved = asked | from_json(header["settled"])
    if header["format"] == MODEL:
        classifier = Classifier(
            *(arrays.pop(name, None) for name in Classifier._fields)
        )
        head = Head(
            classifier, tuple(header["classes"]), header["multilabel"], header["kernel"]
        )
    structure = tuple(
        (name, Channel.read(from_json(x))) for name, x in header["channels"].items()
    )
    vocabulary = from_named(arrays | named_weights(structure))
    encoder = PureEncoder(vocabulary, structure, Framing(**from_json(header["image"])))
    return Stored(
        encoder, Record.of(asked, resolved, header["diagnostics"], hashes, kept), head
    )


def _faulty_array(stored: Stored) -> str | None:
    """The name of an array that is not finite, or does not fit the others."""
    encoder, _, head = stored
    arrays, expected = _arrays(stored), dict[str, Any]()
    for name, (channel, own) in encoder.parts.items():
        (words, dim), point = own.words.shape, channel.point_width
        first = 0 if own.first_level is None else len(own.first_level)
        shapes = {
            "words": (words, dim if first or own.projection is not None else point),
            "projection": (point, dim),
            "centers": (*np.shape(own.centers)[:1], dim),
            "shortlists": np.shape(own.centers)[:1] + np.shape(own.shortlists)[1:2],
            "first_level": (first, point),
            "embedding": (first, dim),
            "variances": (words, dim),
            "priors": (words,),
            "whitening_mean": (channel.descriptor.width,),
            "whitening": (channel.descriptor.width, channel.transform.whiten_dim),
        }
        expected |= {channel_key(name, key): shape for key, shape in shapes.items()}
    if head:
        rows = len(arrays["support"]) if "support" in arrays else encoder.width
        expected |= {"weights": (rows, len(head.classes)), "bias": (len(head.classes),)}
        expected |= {"support": (rows, encoder.width), "calibration": (2,)}
    for name, array in arrays.items():
        if (
            array.shape != expected.get(name, array.shape)
            or not np.isfinite(array).all()
        ):
            return name
    return None
