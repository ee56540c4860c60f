"""Runs a C++ kernel on a CPU, and its pure JAX reference on other platforms.

`lax.platform_dependent` would trace both, and would put the kernel into exported
programs. This primitive chooses when it is lowered, and traces only the chosen one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from bvwc_jax.core.definitions import function_digest
from bvwc_jax.core.meshes import jvp_of, varying
from bvwc_jax.core.types import PyTree
from bvwc_jax.native import loader
from bvwc_jax.native.tested import TESTED

Body = Callable[..., list[Array]]

_TYPES = {"b": jnp.bool_, "i": jnp.int32, "u": jnp.int32}
_either = Primitive("kernel_or_reference")
_either.multiple_results = True


def floats(*shape: int) -> Any:
    """A float32 output."""
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def integers(*shape: int) -> Any:
    """An int32 output."""
    return jax.ShapeDtypeStruct(shape, jnp.int32)


def booleans(*shape: int) -> Any:
    """A boolean output."""
    return jax.ShapeDtypeStruct(shape, jnp.bool_)


def is_tested(kernel: str, reference: Callable[..., PyTree]) -> bool:
    """Whether the reference is unchanged since the kernel was tested against it."""
    if (digest := function_digest(reference)) in TESTED.get(kernel, ()):
        return True
    loader.announce_edit(kernel, digest)
    return False


def call(
    kernel: str,
    reference: Callable[..., PyTree],
    inputs: Sequence[PyTree],
    outputs: PyTree,
    *,
    suits: bool = True,
) -> PyTree:
    """Computes `reference(*inputs)`, by a kernel on a CPU. Call it under `jit`.

    Gradients, accelerators and `jax.export` use the reference. If the reference or a
    function that it calls is edited or replaced, the CPU uses it too.

    Args:
      kernel: Its name in kernels/library.cc.
      reference: Must close over no traced value.
      inputs: Arrays and scalars, in the kernel's order. They become 32-bit.
      outputs: A pytree with the shapes and types of the result.
      suits: False for a case that the kernel does not cover.
    """
    arrays = [jnp.asarray(array) for array in inputs]
    arrays = [
        array.astype(_TYPES.get(array.dtype.kind, jnp.float32)) for array in arrays
    ]
    shapes, structure = jax.tree.flatten(outputs)
    sides = [side for x in (*arrays, *shapes) for side in x.shape]
    symbolic = any(map(jax.export.is_symbolic_dim, sides))
    usable = suits and not symbolic and loader.path() != loader.JAX
    if not (usable and is_tested(kernel, reference)):
        return reference(*arrays)
    target = loader.target_of(loader.path())
    run = jax.ffi.ffi_call(target, shapes, vmap_method="sequential")
    results = _either.bind(
        *varying(arrays, arrays),
        native=lambda *arrays: varying(run(*arrays, kernel=kernel), arrays),
        reference=lambda *arrays: jax.tree.leaves(reference(*arrays)),
    )
    return jax.tree.unflatten(structure, results)


@_either.def_impl
def _without_jit(*arrays: Array, native: Body, reference: Body) -> list[Array]:
    return reference(*arrays)


@_either.def_abstract_eval
def _types(*types: Any, native: Body, reference: Body) -> PyTree:
    return jax.make_jaxpr(native)(*types).out_avals


def _lower(context: Any, *values: Any, native: Body, reference: Body) -> Any:
    module = context.module_context
    # Should JAX move this attribute, the reference is the safe choice.
    parameters = getattr(module, "lowering_parameters", None)
    exporting = getattr(parameters, "for_export", True)
    here = tuple(module.platforms) == ("cpu",) and not exporting
    return mlir.lower_fun(native if here else reference)(context, *values)


def _jvp(primals: PyTree, tangents: PyTree, *, native: Body, reference: Body) -> Any:
    return jvp_of(reference, primals, tangents)


def _batched(arrays: PyTree, axes: Any, **bodies: Body) -> Any:
    mapped = {name: jax.vmap(body, tuple(axes)) for name, body in bodies.items()}
    results = _either.bind(*arrays, **mapped)
    return results, [0] * len(results)


mlir.register_lowering(_either, _lower)
ad.primitive_jvps[_either] = _jvp
batching.primitive_batchers[_either] = _batched
