"""Coders: descriptors and words in, sparse codes out. Importing one registers it."""

from bvwc_jax.coding import llc, llc_exact, posterior, soft, sparse, vq
