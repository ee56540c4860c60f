"""The map and the while loop that the learners are written with.

They behave as `lax.map` and `lax.while_loop`. Outside `jit`, `fit` uses `run_by` to
spread the same loops over threads, devices and hosts. A learner's code is the same
either way.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

import jax
from jax import lax

from bvwc_jax.core.arguments import is_known
from bvwc_jax.core.types import PyTree

F = TypeVar("F", bound=Callable[..., Any])
State = TypeVar("State")
# A function, and the names and values of its static arguments.
Call = tuple[Callable[..., Any], tuple[tuple[str, Any], ...]]


class Executor(Protocol):
    """Runs loops over arrays whose values are known."""

    def map(self, call: Call, batched: Any, shared: dict[str, Any], title: str) -> Any:
        """Stacks `apply` of each item of the `batched` arrays."""

    def while_loop(self, condition: Any, body: Any, state: Any, title: str) -> Any:
        """As `lax.while_loop`."""


_executor = contextvars.ContextVar[Executor | None]("executor", default=None)


@contextlib.contextmanager
def run_by(executor: Executor | None) -> Iterator[None]:
    """A context in which the executor runs this thread's loops."""
    token = _executor.set(executor)
    try:
        yield
    finally:
        _executor.reset(token)


def _executor_for(values: Any) -> Executor | None:
    return _executor.get() if is_known(values) else None


def jit(**options: Any) -> Callable[[PyTree], Callable[..., PyTree]]:
    """As `jax.jit`, unless an executor is to run the function's loops."""

    def decorate(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        compiled = jax.jit(run_by(None)(function), **options)

        @functools.wraps(function)
        def run(*values: Any, **named: Any) -> Any:
            chosen = function if _executor_for((values, named)) else compiled
            return chosen(*values, **named)

        for name in ("lower", "trace", "eval_shape"):
            setattr(run, name, getattr(compiled, name))
        return run

    return decorate


def map_each(
    function: Callable[..., PyTree], *batched: Any, title: str = "", **shared: Any
) -> PyTree:
    """Stacks `function(*item, **shared)` over the first axis of the `batched` arrays.

    Shared arguments that are Python integers are static. `title` labels the progress
    bar.
    """
    static = tuple(
        (name, value) for name, value in shared.items() if isinstance(value, int)
    )
    arrays = {
        name: value for name, value in shared.items() if not isinstance(value, int)
    }
    if executor := _executor_for((batched, arrays)):
        return executor.map((function, static), batched, arrays, title)
    return _map((function, static), batched, arrays)


def apply(item: PyTree, shared: dict[str, Any], call: Call) -> PyTree:
    """One step of `map_each`."""
    function, static = call
    return function(*item, **shared, **dict(static))


@jax.jit(static_argnums=0)
def _map(call: Call, batched: PyTree, shared: dict[str, Any]) -> PyTree:
    return lax.map(lambda item: apply(item, shared, call), batched)


def while_loop(
    condition: Callable[[State], PyTree],
    body: Callable[[State], State],
    state: State,
    title: str,
) -> State:
    """As `lax.while_loop`. `title` labels the progress bar."""
    if executor := _executor_for(state):
        return executor.while_loop(condition, body, state, title)
    return lax.while_loop(condition, body, state)
