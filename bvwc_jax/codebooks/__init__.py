"""Ways to learn visual words. Importing one registers it."""

from bvwc_jax.codebooks import bilevel, dictionary, flat, mixture, origin, spreads
