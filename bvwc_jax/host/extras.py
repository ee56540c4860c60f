"""Imports optional libraries, and says how to install one that is missing."""

import importlib
from types import ModuleType
from typing import Any

from bvwc_jax.core.errors import InputError

_SEARCH = 'pip install ".[search]"'
_ONNX = 'pip install ".[onnx]"'


def require_search() -> None:
    """Fails with the command to run unless faiss and OpenCV are installed."""
    faiss, cv2 = map(_is_there, ("faiss", "cv2"))
    if not cv2:
        missing = "OpenCV" if faiss else "faiss and OpenCV"
        raise InputError(f"This needs {missing}. In bvwc_jax's folder, run: {_SEARCH}")
    if not faiss:
        raise InputError(
            f"This needs faiss. Run: pip install faiss-cpu (not {_SEARCH}, which could "
            "replace your OpenCV)"
        )


def heif_opener() -> Any:
    """Pillow's class for HEIC files."""
    if not _is_there("pillow_heif"):
        raise InputError("HEIC needs a decoder. Run: pip install pillow-heif")
    return importlib.import_module("pillow_heif").HeifImageFile


def onnx_libraries() -> tuple[ModuleType, ModuleType]:
    """jax2onnx and onnxruntime."""
    names = "jax2onnx", "onnxruntime"
    if not all(map(_is_there, names)):
        raise InputError(
            f"Export to ONNX needs a converter. In bvwc_jax's folder, run: {_ONNX}"
        )
    try:  # The converter imports this late, and hides why that fails.
        importlib.import_module("flax.nnx")
    except ImportError as error:
        raise InputError(
            f"Export to ONNX needs flax, which does not load with this JAX ({error}). "
            f"In bvwc_jax's folder, run: {_ONNX}"
        ) from error
    return importlib.import_module(names[0]), importlib.import_module(names[1])


def _is_there(name: str) -> bool:
    try:
        importlib.import_module(name)
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError):
            return False
        raise InputError(f"{name} is installed, but does not load: {error}") from error
    return True


def opencv() -> ModuleType:
    """cv2, which is slow to import."""
    return importlib.import_module("cv2")
