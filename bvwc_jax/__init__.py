"""Image classification by visual words, in JAX.

The names in __init__.pyi, `bvwc_jax.mains` and `bvwc_jax.sklearn` are the public API:
docs/reference/api.md.
"""

import importlib
import sys
import types

import lazy_loader

__version__ = "0.4.0"

# Imported on first use, so that `bvwc predict` loads only what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


class _FormerModule(types.ModuleType):
    """A module that the pickles of an earlier release name."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):  # Tools that look over all modules must load nothing.
            raise AttributeError(name)
        return getattr(importlib.import_module(f"{__name__}.model.old_pickles"), name)


for _name in [
    *(f"classifiers.{name}" for name in ("classifier", "dual")),
    *(f"models.{name}" for name in ("encoder", "model")),
    *(f"pipeline.{name}" for name in ("channel", "classifier", "encode", "model")),
    *(f"search.{name}" for name in ("approximate", "neighbors")),
    *(f"storage.{name}" for name in ("encoder", "model")),
    *("classifiers", "errors", "models", "pipeline", "search", "training.classifier"),
    *("data", "data.dataset", "heads.mapper", "storage"),
]:
    sys.modules[f"{__name__}.{_name}"] = _FormerModule(f"{__name__}.{_name}")
