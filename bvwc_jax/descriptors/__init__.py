"""Local descriptors, and their transforms. Importing one registers it."""

from bvwc_jax.descriptors import color, curvature, dinov2, hog, precomputed
