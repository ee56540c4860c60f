"""Optional C++ kernels for CPUs. Each has a pure JAX reference beside its caller."""

from bvwc_jax.native.dispatch import booleans, call, floats, integers, is_tested
from bvwc_jax.native.loader import JAX, available, describe, path, using
