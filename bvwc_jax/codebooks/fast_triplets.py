"""Faster ways to run the passive-aggressive updates over a block of triplets.

They hold only for the paper's Eq. 17, so any other step takes the plain scan.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bvwc_jax import native
from bvwc_jax.core.numerics import TINY, Scalar, as_float, matmul, squared_norm
from bvwc_jax.core.platforms import by_platform
from bvwc_jax.core.types import PyTree

Scan = Callable[..., tuple[Array, Array]]

_KERNEL = "passive_aggressive"


def run(
    scan: Scan,
    projection: Array,
    descriptors: Array,
    words: Array,
    triplets: Array,
    margin: Scalar,
    aggressiveness: Scalar,
) -> tuple[Array, Array]:
    """Returns what `scan` would for the other arguments, faster if it is unchanged."""
    rates = as_float(margin), as_float(aggressiveness)
    inputs = projection, descriptors, words, triplets, *rates
    if not native.is_tested(_KERNEL, scan):
        return scan(*inputs)
    shapes = native.floats(*projection.shape), native.floats(len(triplets))
    return by_platform(
        *inputs,
        cpu=lambda *inputs: native.call(_KERNEL, scan, inputs, shapes),
        accelerator=functools.partial(_by_active_triplets, scan),
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _by_active_triplets(
    scan: Scan,
    projection: Array,
    descriptors: Array,
    words: Array,
    triplets: Array,
    margin: Array,
    aggressiveness: Array,
) -> tuple[Array, Array]:
    """Skips from one active triplet to the next, since GPU launches are costly.

    About one triplet in sixty is active. Updating by triplet i lowers the loss of a
    later triplet j by 4β (xᵢ·xⱼ)(dᵢ·dⱼ), where d = b⁺ - b⁻.
    """
    points = descriptors[triplets[:, 0]]
    positives, negatives = words[triplets[:, 1]], words[triplets[:, 2]]
    differences, order = positives - negatives, jnp.arange(len(triplets))
    gains = 2 * jnp.sum(matmul(points, projection) * differences, 1)
    losses = margin + squared_norm(positives) - squared_norm(negatives) - gains
    overlaps = 4 * matmul(points, points.T) * matmul(differences, differences.T)

    def first_active(losses: Array, after: Array | int) -> Array:
        return jnp.where((losses > 0) & (order > after), order, len(order)).min()

    def step_sizes(losses: Array, sizes: Array) -> Array:
        return jnp.minimum(aggressiveness, losses / (sizes + TINY))

    def update(state: tuple[Array, Array]) -> tuple[Array, Array]:
        losses, active = state
        beta = step_sizes(losses[active], overlaps[active, active])
        losses -= jnp.where(order > active, beta * overlaps[active], 0)
        return losses, first_active(losses, active)

    start = losses, first_active(losses, -1)
    losses, _ = lax.while_loop(lambda state: state[1] < len(order), update, start)
    losses = jnp.maximum(losses, 0)
    betas = step_sizes(losses, jnp.diagonal(overlaps))
    return projection + 2 * matmul(points.T, betas[:, None] * differences), losses


@_by_active_triplets.defjvp
def _derivative(scan: Scan, primals: PyTree, tangents: PyTree) -> Any:
    return jax.jvp(scan, primals, tangents)  # A while loop has no reverse mode.
