"""Ways to learn visual words. Importing one registers it."""

from bvwc_jax.codebooks import (
    bilevel_stages,
    dictionary,
    flat,
    mixture,
    origin,
    spreads,
)
