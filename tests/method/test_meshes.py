"""A model runs on a user's mesh, and gives what it gives on one device."""

import pytest

from tests.helpers import run_python

FORMS = """
from bvwc_jax.core.platforms import as_accelerator
(forms := as_accelerator()).__enter__()
"""
SCRIPT = """
import jax, numpy as np, sys
from jax.sharding import NamedSharding, PartitionSpec as P
from tests.helpers import released

model, images = released(sys.argv[1]), np.random.default_rng(0).random((4, 40, 40), "f")
mesh = jax.make_mesh((2,), ("batch",))
placed = jax.device_put(images, NamedSharding(mesh, P("batch")))
each = lambda model, images: jax.vmap(model)(images)
rows = P("batch")
mapped = jax.shard_map(each, mesh=mesh, in_specs=(P(), rows), out_specs=rows)

def with_slopes(function, images):
    def loss(model, images):
        return ((scores := function(model, images)) ** 2).sum(), scores
    slopes, scores = jax.jit(jax.grad(loss, has_aux=True))(model, images)
    return scores, slopes.head.bias, slopes.vocabulary.words

# XLA rounds differently for each batch size, and the square root of a Fisher vector
# magnifies that in the gradient. So one device takes the batches that two would.
first, second = (with_slopes(each, half) for half in np.split(images, 2))
wanted = np.vstack([first[0], second[0]]), first[1] + second[1], first[2] + second[2]
for function in (each, mapped):
    scores = jax.jit(function)(model, placed)
    assert scores.sharding.spec[0] == "batch"
    np.testing.assert_allclose(scores, wanted[0], atol=1e-4)
    for ours, theirs in zip(with_slopes(function, placed), wanted):
        np.testing.assert_allclose(ours, theirs, 1e-3, 1e-3)
with jax.set_mesh(mesh):
    assert jax.jit(jax.vmap(model.encoder))(placed).sharding.spec[0] == "batch"
print("same")
"""


@pytest.mark.parametrize(
    ("name", "kernels"),
    [("bvwc", "")]
    + [
        pytest.param(name, kernels, marks=pytest.mark.slow)
        for name in ("bvwc", "fisher", "scspm", "subspaces")
        for kernels in ("jax", "accelerator")
    ],
)
def test_a_sharded_batch_and_shard_map(name, kernels):
    forms = FORMS * (kernels == "accelerator")
    settings = {"JAX_NUM_CPU_DEVICES": "2", "BVWC_KERNELS": kernels and "jax"}
    assert run_python("-c", forms + SCRIPT, name, **settings).strip() == "same"
