"""Exports a model to ONNX with jax2onnx, and checks the result in ONNX Runtime."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bvwc_jax import __version__, native
from bvwc_jax.core.errors import InputError, require
from bvwc_jax.core.platforms import for_export
from bvwc_jax.core.types import AnyArray
from bvwc_jax.datasets.synthetic import dead_leaves
from bvwc_jax.host.extras import onnx_libraries
from bvwc_jax.model.model import Model

PRODUCER = "bvwc_jax"

_OPSET, _ERRORS_ONLY = 23, 3
# This is relative to the scores. Where two words are nearly tied, ONNX may pick the
# other one.
_TOLERANCE = 0.01


def to_onnx(model: Model, height: int, width: int) -> tuple[bytes, float]:
    """Returns the ONNX file, and how far it is from `judge` on a trial image."""
    jax2onnx, onnxruntime = onnx_libraries()
    require(
        not model.encoder.preprocessing.precomputed,
        "Only a model of pixels can be exported.",
    )
    shape = (height, width, 3) if model.encoder.needs_color else (height, width)
    names = ["scores", "map"] if model.head.gives_maps else ["scores"]

    def answers(pixels: AnyArray) -> list[Any]:
        return [model(pixels)] if len(names) == 1 else [*model.judge(pixels)[::3]]

    try:
        with native.using(native.JAX), for_export():
            converted = jax2onnx.to_onnx(
                answers,
                [shape],
                opset=_OPSET,
                input_names=["pixels"],
                output_names=names,
            )
    except Exception as error:  # The converter raises many kinds for what it lacks.
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(f"jax2onnx cannot convert this model ({cause}).") from error
    converted.producer_name, converted.producer_version = PRODUCER, __version__
    for key, value in _metadata(model, shape).items():
        converted.metadata_props.add(key=key, value=value)
    content = converted.SerializeToString()

    trial = Image.fromarray(dead_leaves(np.random.default_rng(0))).resize(
        (width, height)
    )
    pixels = np.asarray(trial if shape[2:] else trial.convert("L"), np.float32) / 255
    (options := onnxruntime.SessionOptions()).log_severity_level = _ERRORS_ONLY
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    pairs = zip(session.run(names, {"pixels": pixels}), answers(pixels), strict=True)
    worst = np.max([np.abs(x - y).max() / max(np.abs(y).max(), 1) for x, y in pairs])
    require(
        worst <= _TOLERANCE,
        f"The ONNX file differs from the model by {worst:.2g}, so it was not written.",
    )
    return content, float(worst)


def _metadata(model: Model, shape: tuple[int, ...]) -> dict[str, str]:
    colors = "RGB" if shape[2:] else "grey (0.299 red + 0.587 green + 0.114 blue)"
    preprocessing = {
        "shape": shape,
        "layout": "height, width, channel" if shape[2:] else "height, width",
        "color": colors,
        "values": "float32 from 0 to 1",
        "range": model.encoder.preprocessing.value_range or (0, 255),
        "resizing": "Give an upright image of this size. The graph does the rest.",
    }
    about = model.head.about() | {"preprocessing": preprocessing}
    about["normal_only"] = model.normal_only
    return {key: json.dumps(value) for key, value in about.items()}


def is_onnx_export(path: Path) -> bool:
    """Whether `to_onnx` wrote a file. The producer's name is among its first fields."""
    with path.open("rb") as file:
        return PRODUCER.encode() in file.read(32)
