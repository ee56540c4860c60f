"""Local descriptors on a dense grid, and their transforms."""

from bvwc_jax.descriptors import color, curvature, hog

DESCRIPTORS = {"hog": hog.HOG, "curvature": curvature.CURVATURE, "color": color.COLOR}
