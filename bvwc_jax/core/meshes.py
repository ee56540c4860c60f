"""Lets a function of one image run on a batch that is sharded over devices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

from bvwc_jax.core.types import PyTree

_unit = Primitive("on_one_device")
_unit.multiple_results = True


def on_one_device(function: Callable[..., PyTree], *arguments: Any) -> PyTree:
    """Calls `function`, in a way that `vmap` can shard over an explicit mesh axis.

    JAX cannot infer the sharding of loops, gathers and the native kernels. Here it need
    not, since each device runs the function on its own part of the batch.
    """
    leaves, structure = jax.tree.flatten(arguments)
    traced = (leaf for leaf in leaves if isinstance(leaf, jax.core.Tracer))
    if not any(jax.typeof(x).sharding.mesh.explicit_axes for x in traced):
        return function(*arguments)
    shapes = []

    def body(*leaves: Any) -> list[PyTree]:
        given = jax.tree.unflatten(structure, leaves)
        results, shape = jax.tree.flatten(function(*given))
        shapes.append(shape)
        return results

    results = _unit.bind(*leaves, body=body)
    return jax.tree.unflatten(shapes[0], results)


def varying(start: PyTree, *inputs: Any) -> PyTree:
    """Marks a loop's start value as varying like `inputs`, as `shard_map` requires."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return start
    always = sum(jnp.ravel(leaf)[:0].sum() for leaf in jax.tree.leaves(inputs)) == 0
    return jax.tree.map(lambda x: jnp.where(always, x, x), start)


def _batched(arrays: Any, axes: Any, *, body: Any) -> Any:
    pairs = list(zip(arrays, axes, strict=True))
    arrays = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    mapped = jax.vmap(body, tuple(None if axis is None else 0 for axis in axes))
    placed = [jax.typeof(array).sharding for array in arrays]
    split = [x for x, axis in zip(placed, axes, strict=True) if axis is not None]
    if sharded := next((x for x in split if x.spec[0] is not None), None):
        rows = PartitionSpec(sharded.spec[0])
        specs = tuple(PartitionSpec() if axis is None else rows for axis in axes)
        where: Any = {"mesh": sharded.mesh, "in_specs": specs, "out_specs": rows}
        results = jax.shard_map(mapped, check_vma=False, **where)(*arrays)
    else:
        results = _unit.bind(*arrays, body=mapped)
    return results, [0] * len(results)


def jvp_of(body: Callable[..., PyTree], primals: PyTree, tangents: PyTree) -> Any:
    """The JVP rule of a primitive, taken from a JAX function with the same result."""
    nonzero = {
        i: tangent
        for i, tangent in enumerate(tangents)
        if not isinstance(tangent, ad.Zero)
    }

    def of_nonzero(values: dict[int, PyTree]) -> list[PyTree]:
        return body(*(values.get(i, primal) for i, primal in enumerate(primals)))

    results, derivatives = jax.jvp(
        of_nonzero, [{i: primals[i] for i in nonzero}], [nonzero]
    )
    return results, [
        ad.Zero(jax.typeof(slope)) if slope.dtype == jax.dtypes.float0 else slope
        for slope in derivatives
    ]


def _run(*arrays: Any, body: Any) -> Any:
    return body(*arrays)


_unit.def_impl(_run)
_unit.def_abstract_eval(lambda *types, body: jax.make_jaxpr(body)(*types).out_avals)
mlir.register_lowering(_unit, mlir.lower_fun(_run))
ad.primitive_jvps[_unit] = lambda *arrays, body: jvp_of(body, *arrays)
batching.primitive_batchers[_unit] = _batched
