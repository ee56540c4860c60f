"""Exports a model or an encoder as a JAX program that runs without this package."""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bvwc_jax.core.errors import InputError
from bvwc_jax.model.encoder import Encoder
from bvwc_jax.model.model import Model, as_encoder, as_model

FORMAT = "bvwc_jax program"
_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def serialize(trained: Model | Encoder, judge: bool = False) -> bytes:
    """A program for pixels of any size. Its `fun_name` is JSON that describes it.

    With `judge`, the program returns a dict of the fields of `Model.judge`.
    """
    encoder = as_encoder(trained)
    if encoder.preprocessing.precomputed:
        raise InputError(
            "Only a model of pixels can be exported for any size. For LocalFeatures, "
            "call jax.export.export on it with their shapes."
        )
    color = encoder.needs_color
    shape = jax.export.symbolic_shape("height, width, 3" if color else "height, width")
    function = functools.partial(_judged, as_model(trained)) if judge else trained
    exported = jax.export.export(jax.jit(function), platforms=_PLATFORMS)(
        jax.ShapeDtypeStruct(shape, np.float32)
    )
    about = {"format": FORMAT, "version": 1, "color": color, "width": encoder.width}
    about |= {"jax": jax.__version__, "judge": judge}
    about |= trained.head.about() if isinstance(trained, Model) else {}
    return bytes(dataclasses.replace(exported, fun_name=json.dumps(about)).serialize())


def _judged(model: Model, pixels: Any) -> dict[str, Any]:
    return {
        key: value
        for key, value in model.judge(pixels)._asdict().items()
        if value is not None
    }


def is_exported(path: Path) -> bool:
    """Whether `serialize` wrote a file."""
    try:
        program = jax.export.deserialize(bytearray(path.read_bytes()))
        return json.loads(program.fun_name)["format"] == FORMAT
    except Exception:  # FlatBuffers reads any bytes, and fails in any way.
        return False
