"""Poolings: an image's codes in, one feature out. Importing one registers it."""

from bvwc_jax.pooling import maps, pyramid, residuals, strangeness
