"""Checks the arguments of the public pure functions.

A wrong value, such as targets of 0 and 1 for an SVM, would silently give a wrong
result. So it raises an error if it is concrete. A wrong image that is traced gives NaN.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.core.definitions import notice_replacements
from bvwc_jax.core.errors import require
from bvwc_jax.core.types import AnyArray

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
Rule = tuple[Callable[[Any, dict[str, Any]], Any], str]

# Resampling can overshoot black or white, but not by this much.
OVERSHOOT = 0.4


def is_known(value: Any) -> bool:
    """Whether all leaves are concrete arrays on this host, and not tracers."""
    return all(
        not isinstance(leaf, jax.core.Tracer)
        and getattr(leaf, "is_fully_addressable", True)
        for leaf in jax.tree.leaves(value)
    )


def are_pixels(values: AnyArray) -> Any:
    """Whether all values lie between 0 and 1, give or take `OVERSHOOT`."""
    return (values.min() >= -OVERSHOOT) & (values.max() <= 1 + OVERSHOOT)


def nan_unless(valid: Array, results: T) -> T:
    """Returns `results`, with its floats set to NaN unless `valid` is true.

    This stands in for an error where values are traced.
    """

    def with_nan(path: Any, leaf: Array) -> Array:
        is_geometry = jax.tree_util.keystr(path).endswith((".positions", ".extent"))
        if is_geometry or not jnp.issubdtype(jnp.result_type(leaf), jnp.floating):
            return leaf
        return leaf * jnp.where(valid, 1, jnp.nan).astype(jnp.result_type(leaf))

    return jax.tree.map_with_path(with_nan, results)


def _real(rows: np.ndarray, given: dict[str, Any]) -> np.ndarray:
    """Returns the rows that are not padding, or no rows if that is not known."""
    mask, count = given.get("mask"), given.get("count")
    if not is_known((mask, count)):
        return rows[:0]
    return rows[:count] if mask is None else rows[np.asarray(mask, bool)]


def _are_word_indices(indices: AnyArray, given: dict[str, Any]) -> np.ndarray:
    words = given["num_words"] if "num_words" in given else len(given["words"])
    return ((rows := _real(np.asarray(indices), given)) >= 0) & (rows < words)


def _within_image(positions: np.ndarray, given: dict[str, Any]) -> Any:
    size = given["size"]
    if not is_known(size) or np.ndim(size) != 1 or positions.shape[1:] != (2,):
        return True
    return ((rows := _real(positions, given)) >= 0) & (rows <= np.add(size[:2], 1))


def _are_signs(targets: np.ndarray, _: Any) -> Any:
    return np.isin(targets, (-1, 0, 1)).all() and (np.any(targets < 0) or targets.all())


_POSITIVE = "c sigma locality support aggressiveness variances image_weights"
_POSITIVE += " power stride steps words_per_class batch_size max_words"
_NOT_NEGATIVE = "theta ridge sparsity threshold contrast_threshold tolerance"
_NOT_NEGATIVE += " priors variance_floor strength block_power iterations steps_before"
_NOT_NEGATIVE += " least_spread triplets"
_KERNELS_INPUT: Rule = (
    lambda x, given: given.get("kernel", "linear") == "linear" or x >= 0,
    "0 or more for this kernel",
)
_RULES: dict[str, Rule] = {
    **dict.fromkeys(_POSITIVE.split(), (lambda x, _: x > 0, "above 0")),
    **dict.fromkeys(_NOT_NEGATIVE.split(), (lambda x, _: x >= 0, "0 or more")),
    **dict.fromkeys(["indices", "rule"], (_are_word_indices, "indices of the words")),
    **dict.fromkeys(["left", "right"], _KERNELS_INPUT),
    "codes": (
        lambda x, given: _are_word_indices(x.indices, given),
        "codes of these words",
    ),
    "positions": (_within_image, "(row, column) within the size"),
    "targets": (_are_signs, "1 for present and -1 for absent. 0 leaves an image out"),
    "image": (lambda x, _: not x.size or are_pixels(x), "floats from 0 to 1"),
}


def checked(function: F) -> F:
    """Checks each concrete argument by the rule that `_RULES` has for its name.

    A traced `image` that breaks its rule gives NaN.
    """
    plain = getattr(function, "__wrapped__", function)

    @functools.wraps(plain)
    def checking(*values: Any, **named: Any) -> Any:
        notice_replacements()
        result = function(*values, **named)  # First, since it checks the shapes.
        given = dict(zip(plain.__code__.co_varnames, values, strict=False)) | named
        for name in given.keys() & _RULES.keys():
            if (value := given[name]) is not None and is_known(value):
                holds, wanted = _RULES[name]
                value = value if hasattr(value, "indices") else np.asarray(value)
                message = f"In {function.__name__}, {name} must be {wanted}."
                require(np.all(holds(value, given)), message)
        if not is_known(image := given.get("image")):
            return nan_unless(are_pixels(jnp.asarray(image)), result)
        return result

    for name in ("lower", "trace", "eval_shape"):  # As a jitted function has.
        if hasattr(function, name):
            setattr(checking, name, getattr(function, name))
    return checking  # type: ignore[return-value]
