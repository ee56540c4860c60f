"""A `jit` that skips LLVM's optimisations for small inputs, to compile faster."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from bvwc_jax.core.arguments import is_known
from bvwc_jax.core.types import PyTree

# LLVM then takes a quarter of the time. Products, factorisations and kernels are calls
# into libraries, and run as fast as ever. Other operations are several times slower.
_UNOPTIMIZED = {"xla_backend_optimization_level": 0}


def quick_jit(
    most_values: float, **options: Any
) -> Callable[[PyTree], Callable[..., PyTree]]:
    """Like `jax.jit`, but small calls on a CPU are compiled without optimisation.

    A call is small if its arguments hold at most `most_values` numbers.
    """

    def decorate(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        usual = jax.jit(function, **options)
        unoptimized = jax.jit(function, compiler_options=_UNOPTIMIZED, **options)

        @functools.wraps(function)
        def run(*values: Any, **named: Any) -> PyTree:
            leaves = jax.tree.leaves((values, named))
            small = sum(getattr(leaf, "size", 0) for leaf in leaves) <= most_values
            # Only the outermost `jit` may have options for the compiler.
            outermost = is_known(leaves) and not _is_tracing()
            quick = small and outermost and jax.default_backend() == "cpu"
            return (unoptimized if quick else usual)(*values, **named)

        for name in ("lower", "trace", "eval_shape"):
            setattr(run, name, getattr(usual, name))
        return run

    return decorate


def _is_tracing() -> bool:
    return not is_known(jax.device_put(0))
