"""Poolings: an image's codes in, one feature out. Importing one registers it."""

from bvwc_jax.pooling import pyramid, residuals, strangeness
