"""Image classification by visual words, in JAX.

The names in __init__.pyi, `bvwc_jax.mains` and `bvwc_jax.sklearn` are the public API:
docs/api.md.
"""

import lazy_loader

__version__ = "0.2.0"

# Imported on first use, so that `bvwc predict` loads only what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
