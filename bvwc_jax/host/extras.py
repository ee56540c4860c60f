"""The libraries that only search and copies need."""

import importlib
import importlib.util
from typing import Any

from bvwc_jax.core.errors import require


def require_search() -> None:
    """Fails at once, with the command that helps, unless both are installed."""
    faiss, cv2 = (importlib.util.find_spec(name) for name in ("faiss", "cv2"))
    # The extra's OpenCV would overwrite one of another package's name.
    command = "pip install faiss-cpu" if cv2 else 'pip install ".[search]"'
    missing = "faiss" if cv2 else "OpenCV" if faiss else "faiss and OpenCV"
    require(faiss and cv2, f"Search and copies need {missing}. Run: {command}")


def opencv() -> Any:
    """cv2, which is slow to import."""
    return importlib.import_module("cv2")
