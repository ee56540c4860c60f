"""A model or an encoder as a `jax.export` program that needs none of this package."""

import dataclasses
import json
from pathlib import Path

import jax
import numpy as np

from bvwc_jax.errors import InputError
from bvwc_jax.models.encoder import Encoder
from bvwc_jax.models.model import Model, as_encoder
from bvwc_jax.progress import log

FORMAT = "bvwc_jax program"
_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def serialize(trained: Model | Encoder) -> bytes:
    """A program for pixels of any size. Its `fun_name` is JSON that describes it."""
    encoder = as_encoder(trained)
    if encoder.framing.precomputed:
        raise InputError(
            "Only a model of pixels can be exported for any size. For LocalFeatures, "
            "call jax.export.export on it with their shapes."
        )
    color = encoder.needs_color
    shape = jax.export.symbolic_shape("height, width, 3" if color else "height, width")
    exported = jax.export.export(jax.jit(trained), platforms=_PLATFORMS)(
        jax.ShapeDtypeStruct(shape, np.float32)
    )
    about = {"format": FORMAT, "version": 1, "color": color, "width": encoder.width}
    if isinstance(trained, Model):
        calibration = trained.classifier.calibration
        about |= {
            "classes": trained.classes,
            "multilabel": trained.multilabel,
            "calibration": None if calibration is None else calibration.tolist(),
        }
        if "offsets" in trained.diagnostics:
            about["offsets"] = trained.diagnostics["offsets"]
        if trained.normal_only:
            log.warning(
                "The program scores the patches alone. Unlike predict, it can pass an "
                "image that is strange only as a whole, such as a blank one."
            )
    return bytes(dataclasses.replace(exported, fun_name=json.dumps(about)).serialize())


def is_exported(path: Path) -> bool:
    """Whether `serialize` wrote a file."""
    try:
        program = jax.export.deserialize(bytearray(path.read_bytes()))
        return json.loads(program.fun_name)["format"] == FORMAT
    except Exception:  # FlatBuffers reads any bytes, and fails in any way.
        return False
